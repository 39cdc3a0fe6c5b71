"""ResNets as timm publishes them: the options that one implies, and its weights under our names."""

from reprotrain.base.arrays import Arrays
from reprotrain.base.errors import InputError
from reprotrain.base.hub import PretrainedTensors, read_config, require_values
from reprotrain.recipes.datasets import IMAGENET_DEVIATION, IMAGENET_MEAN
from reprotrain.recipes.settings import Settings, check_settings

DEPTHS = {f"resnet{depth}": depth for depth in (18, 26, 34, 50, 101, 152)}
# The options that `implied_settings` gives or takes for granted, and that a run passes on.
IMPLIED_OPTIONS = (
    "model_size",
    "resnet_variant",
    "batch_norm",
    "group_norm",
    "image_size",
    "normalise_input",
    "input_mean",
    "input_deviation",
    "keep_proportions",
    "resize_method",
    "validation_crop_share",
)


def implied_settings(source: str) -> Settings:
    """The options that give a timm ResNet's architecture and preprocessing, from its config.json.

    `source` is the model's name on Hugging Face, or a folder with its files.
    """
    config = read_config(source)
    require_values(source, config, {"model_args": {}, "global_pool": "avg"})
    try:
        inputs = config["pretrained_cfg"]
        require_values(source, dict(inputs), {"crop_mode": "center"})
        scaling = tuple(inputs["mean"]), tuple(inputs["std"])
        preprocessing = {
            "image_size": inputs["input_size"][-1],
            "resize_method": inputs["interpolation"],
            "validation_crop_share": inputs["crop_pct"],
        }
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{source} does not say how images are prepared: no {error}") from None
    if scaling != (IMAGENET_MEAN, IMAGENET_DEVIATION):
        raise InputError(
            f"{source} scales its input by {scaling}; only ImageNet's scaling is known"
        )
    return check_settings(preprocessing, source) | {
        "model": "resnet",
        "model_size": DEPTHS[config["architecture"]],
        "resnet_variant": "torchvision",
        "batch_norm": True,
        "group_norm": False,
        "normalise_input": True,
    }


def weights(source: str) -> Arrays:
    """The weights of the ResNet at `source`, a name on Hugging Face or a folder."""
    theirs = PretrainedTensors(source)

    def conv_norm(conv: str, norm: str, ours: str) -> Arrays:
        return theirs.norm(norm, f"{ours}/norm") | {
            f"{ours}/kernel": theirs.kernel(conv),
            f"{ours}/norm/moving_mean": theirs[f"{norm}.running_mean"],
            f"{ours}/norm/moving_variance": theirs[f"{norm}.running_var"],
        }

    arrays = conv_norm("conv1", "bn1", "b0/conv") | theirs.dense("fc", "fc1")
    for stage in range(1, 5):
        index = 0
        while f"{(block := f'layer{stage}.{index}')}.conv1.weight" in theirs:
            parts = {f"conv{n}": (f"{block}.conv{n}", f"{block}.bn{n}") for n in (1, 2, 3)}
            parts["shortcut"] = (f"{block}.downsample.0", f"{block}.downsample.1")
            for part, (conv, norm) in parts.items():
                if f"{conv}.weight" in theirs:
                    arrays |= conv_norm(conv, norm, f"b{stage}/{index}/{part}")
            index += 1
    return arrays
