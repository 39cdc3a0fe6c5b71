"""The engine's options as a project meets them: in entries, in their hashes and in studies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reprotrain.base.errors import InputError, concerning
from reprotrain.base.hub import is_hub_name, is_pretrained, local_files
from reprotrain.base.machine.startup import load_tensorflow
from reprotrain.data.request import NO_DATA, DataRequest
from reprotrain.models.pretrained.architectures import published_settings
from reprotrain.recipes.catalogue import EngineRecipes, project_defaults
from reprotrain.recipes.counts import check_length
from reprotrain.recipes.datasets import DataKind, DataSummary
from reprotrain.recipes.departures import as_written
from reprotrain.recipes.nested import is_path, option_of, path_parts
from reprotrain.recipes.options import OPTION_INFO, Options
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.plug_in import PlugIn, is_plug_in
from reprotrain.recipes.plug_ins.user_functions import (
    metric_functions,
    plug_in_hash,
    user_functions,
)
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.schema.parts import OWN_VALIDATION
from reprotrain.recipes.schema.plug_in_options import PLUG_IN_OPTIONS
from reprotrain.recipes.settings import OTHER_NAMES, check_settings, overlay
from reprotrain.runs.engine_files.checkpoints import weights_file
from reprotrain.runs.folder import file_checksum
from reprotrain.runs.references import referred_files
from reprotrain.trainers.option_rules import CodeHash, OptionRules, Settings
from reprotrain.user_code.modules import is_own_model
from reprotrain.user_code.source_hashes import source_hash

# Options that are no overrides, each with the key of params.yaml under which it belongs.
_BELONGS_UNDER = {"seed": "seeds"} | dict.fromkeys(DataRequest.model_fields, "datasets")
# Runs that agree in these train about as many samples in a second.
_SIZE_OPTIONS = ("model", "model_size", "image_size")
_OF_THE_SPLIT = ("held_out", "held_out_from", "score_test_set")
_HELD_OUT_SHARE = "10%"


def starting_files(source: str) -> list[Path]:
    """The local files that a value of `init_path`, or of a like option, has a run read."""
    if is_hub_name(source):
        return []
    path = weights_file(Path(source))
    files = local_files(source) if is_pretrained(source) else [path, *referred_files(path)]
    return [file for file in files if file.is_file()]


def check_data(settings: Settings, data: DataSummary) -> None:
    """Refuse data that the settings cannot train on, as far as that shows without a model."""
    if data.name == NO_DATA.dataset:
        raise InputError(f"the dataset {data.name} holds nothing, and this recipe trains on data")
    check_length(settings, data)
    if (
        data.kind is DataKind.IMAGES
        and (source := settings.get("init_path"))
        and is_pretrained(source)
    ):
        published_settings(source)


def _check_arguments(key: str, variants: Iterable[Settings]) -> None:
    """Refuse arguments that the function which the option `key` names would not take."""
    for settings in variants:
        if not is_plug_in(settings.get(key)):
            raise InputError(f"{key} names no function of your own")
        load_tensorflow()  # The function's module may import it, without our settings.
        PlugIn.of(key, settings)


class EngineOptions(EngineRecipes, OptionRules):
    """The rules of the options in `Options`."""

    start_key = "init_path"

    def check_overrides(self, written: Mapping[str, Any], origin: str) -> Settings:
        overrides = check_settings(written, origin)
        for key in map(option_of, overrides):
            if key in _BELONGS_UNDER:
                problem = f"is not an override; it goes under {_BELONGS_UNDER[key]}"
            elif key == "ipu_python":
                problem = "belongs to a machine; set $REPROTRAIN_IPU_PYTHON"
            elif OPTION_INFO[key].effect is Effect.RUN:
                problem = "is for `reprotrain train`; the DAG chooses folders"
            else:
                continue
            raise InputError(f"{origin}: {key} {problem}")
        return overrides

    def plain(self, settings: Settings) -> dict[str, Any]:
        dumped = Options.model_construct(**settings).model_dump(mode="json", include=set(settings))
        return {key: value if is_path(key) else dumped[key] for key, value in settings.items()}

    def is_maths(self, key: str) -> bool:
        return OPTION_INFO[key].effect in (Effect.MATHS, Effect.ROUNDING)

    def entry_parts(
        self, settings: Settings, has_start: bool, code_hash: CodeHash, observed: Callable[[], str]
    ) -> list[Any]:
        parts: list[Any] = []
        for key in ("init_path", "text_model", "video_model"):
            if (source := settings.get(key)) and not (has_start and key == "init_path"):
                parts += map(file_checksum, starting_files(source))
        if is_own_model(model := settings.get("model", "")):
            parts.append(code_hash(model, "model"))
            parts += filter(None, [project_defaults().hashed()])
        parts += filter(None, [plug_in_hash(settings, code_hash)])
        metrics = metric_functions(settings)
        parts += [source_hash(function, key) for function, key in metrics.items()]
        if metrics or user_functions(settings):
            parts += filter(None, [observed()])
        return parts

    def start_file(self, settings: Settings, earlier: Settings, run: Path) -> Path:
        named = settings.get("init_path") or ""
        # A pretrained model is what the earlier experiment itself started from.
        inherited = named == earlier.get("init_path") and is_pretrained(named)
        return weights_file(run if inherited else run / named)

    def varied_key(self, name: str, origin: str) -> str:
        option, *below = path_parts(name)
        spelt = option.replace("-", "_").casefold().removeprefix("no_")
        keys = {key.casefold(): key for key in OPTION_INFO}
        key = OTHER_NAMES[spelt].key if spelt in OTHER_NAMES else keys[spelt]
        if reason := OPTION_INFO[key].ignored_because:
            raise InputError(f"{origin}: {name} would change nothing, because {reason}")
        return ".".join([key, *below])

    def check_varied(self, keys: Iterable[str], variants: Sequence[Settings], origin: str) -> None:
        for name in keys:
            function = (key := option_of(name)).removesuffix("_arguments")
            if is_path(name) and function in PLUG_IN_OPTIONS:
                with concerning(f"{origin}: {name}"):
                    _check_arguments(function, variants)
            if key.startswith("weight_avg_"):
                raise InputError(
                    f"{origin}: {key} would change nothing in the final weights, which a study "
                    "scores. List all its values in one experiment, whose validation.csv scores "
                    "each average"
                )
            for other, wanted in OPTION_INFO[key].needs:
                if all(other in stated and stated[other] not in wanted for stated in variants):
                    raise InputError(
                        f"{origin}: {key} would change nothing, because {other} is "
                        f"{as_written(variants[0][other])}"
                    )

    def rough_cost(
        self, settings: Settings, data: DataSummary, timed: Iterable[tuple[RunPlan, float]]
    ) -> tuple[float | None, float | None]:
        if settings.get("iterations"):
            batch = settings.get("global_batch_size") or (
                settings.get("micro_batch_size", 0)
                * settings.get("gradient_accumulation_count", 1)
                * settings.get("replicas", 1)
            )
            if not (samples := settings["iterations"] * batch):
                return None, None
        elif settings.get("epochs") is not None:
            samples = settings["epochs"] * (settings.get("epoch_size") or data.train_samples)
        else:
            return None, None
        size = {key: settings[key] for key in _SIZE_OPTIONS if key in settings}
        for plan, seconds in timed:
            is_like = isinstance(plan, Plan) and plan.data.name == data.name
            if is_like and plan.samples and size and size.items() <= plan.settings().items():
                return samples, samples * seconds / plan.samples
        return samples, None

    def for_picking(self, stated: Settings, varied: Iterable[str], data: DataSummary) -> Settings:
        if both := [key for key in varied if key in _OF_THE_SPLIT]:
            raise InputError(f"--pick needs one held-out split, so {both[0]} cannot be varied")
        if data.kind is not DataKind.IMAGES:
            raise InputError(f"--pick holds images out, and {data.name} is {data.kind}")
        part = OWN_VALIDATION if data.test_samples else _HELD_OUT_SHARE
        return {"score_test_set": False} | ({} if stated.get("held_out") else {"held_out": part})

    def require_unseen_start(self, settings: Settings, earlier: Mapping[str, Settings]) -> None:
        # What only the plans and the data can tell is left to `seen_examples`.
        part = settings["held_out"]
        for name, theirs in earlier.items():
            trains = 0 not in (theirs.get("epochs"), theirs.get("iterations"))
            holds_nothing_out = theirs.get("held_out") in (None, OWN_VALIDATION)
            if trains and holds_nothing_out and part != OWN_VALIDATION:
                raise InputError(
                    f"--pick would choose on examples that {name} trains on, which favours the "
                    "variant that changes least; start from an experiment that has "
                    f"--held-out {part} too"
                )

    def for_winner(self, recipe: Settings, overrides: Settings, plan: RunPlan) -> Settings:
        resolved = plan.settings()
        overrides = {key: value for key, value in overrides.items() if key not in _OF_THE_SPLIT}
        if resolved["held_out"] == OWN_VALIDATION:  # It is what has the test split scored.
            overrides["held_out"] = OWN_VALIDATION
        if "score_test_set" in recipe:
            overrides["score_test_set"] = True
        if not (resolved["weight_avg_exp"] or resolved["weight_avg_N"]):
            overrides = overlay(overrides, {"ckpts_per_epoch": 0})  # Each would be scored.
        return overrides
