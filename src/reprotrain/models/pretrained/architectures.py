"""The published image models that can be an `init_path`, told apart by their config.json."""

from types import ModuleType

from reprotrain.base.arrays import Arrays
from reprotrain.base.hub import CONFIG, read_config, unloadable
from reprotrain.models.pretrained import timm_resnet, transformers_vit
from reprotrain.recipes.settings import Settings

_READERS = dict.fromkeys(timm_resnet.DEPTHS, timm_resnet)
_READERS |= dict.fromkeys(transformers_vit.ARCHITECTURES, transformers_vit)


def published_settings(source: str) -> Settings:
    """The options that a published model implies: its family, architecture and preprocessing."""
    return dict(_reader(source).implied_settings(source))


def published_weights(source: str) -> Arrays:
    """A published model's weights, under the names of its family here."""
    return dict(_reader(source).weights(source))


def _reader(source: str) -> ModuleType:
    config = read_config(source)
    named = config.get("architecture") or config.get("architectures") or config.get("model_type")
    name = " and ".join(map(str, named)) if isinstance(named, list) else str(named)
    if name not in _READERS or (_READERS[name] is timm_resnet) == isinstance(named, list):
        problem = f"has the architecture {name}" if named else f"has no architecture in {CONFIG}"
        raise unloadable(source, f"{problem}, and not {', '.join(_READERS)}")
    return _READERS[name]
