"""What a command line selects: a recipe, overrides and data. Checking it needs no TensorFlow."""

import os
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path

from reprotrain.cli.flags import ORIGIN, written_options
from reprotrain.data.known import KNOWN
from reprotrain.data.request import DataRequest
from reprotrain.errors import InputError
from reprotrain.recipes.catalogue import Catalogue, Recipe
from reprotrain.recipes.counts import check_length
from reprotrain.recipes.plan import DataSummary, Plan
from reprotrain.recipes.schema.fields import Effect
from reprotrain.recipes.settings import Settings, check_settings, overlay
from reprotrain.runs.folder import RunFolder


@dataclass(frozen=True)
class Selection:
    recipe: Recipe | None
    overrides: Settings
    # The plan of the run that `--restore-path` names.
    restored: Plan | None = None

    @property
    def settings(self) -> Settings:
        return overlay(self.recipe.settings if self.recipe else {}, self.overrides)

    @property
    def data_request(self) -> DataRequest:
        wanted = {k: v for k, v in self.settings.items() if k in DataRequest.model_fields}
        known = KNOWN.get(wanted.get("dataset", ""))
        if not (wanted.get("data_dir") or (known and (known.embedded or known.drawn))):
            wanted["data_dir"] = os.environ.get("DATA_DIR") or None
        return DataRequest(**wanted)

    def with_workers(self, launched: int) -> "Selection":
        if self.overrides.get("workers", launched) != launched:
            raise InputError(
                f"--workers is {self.overrides['workers']}, but the job that this process was "
                f"started in has {launched}; leave it out"
            )
        return replace(self, overrides=self.overrides | {"workers": launched})

    def plan(self, data: DataSummary, download: bool = True) -> Plan:
        if self.overrides.get("dataset", data.name) != data.name:
            raise InputError(
                f"--dataset is {self.overrides['dataset']}, but "
                f"{self.data_request.path} holds {data.name} data"
            )
        check_length(self.settings, data)
        from reprotrain.engine.planning import make_plan

        plan = make_plan(self.recipe, self.overrides, data, download=download)
        if not self.restored:
            return plan
        history = {key: getattr(self.restored, key) for key in ("recipe", "deviations", "unused")}
        return plan.model_copy(update=history)


def select(arguments: Namespace) -> Selection:
    overrides = check_settings(written_options(arguments), ORIGIN)
    config_path = getattr(arguments, "config_path", None)
    recipe = None
    if config_path or arguments.config:
        catalogue = Catalogue(config_path)
        if not arguments.config:
            raise InputError(f"--config-path needs --config, one of: {', '.join(catalogue.names)}")
        recipe = catalogue.recipe(arguments.config)
    if not overrides.get("restore_path"):
        return Selection(recipe, overrides)
    if overrides.get("restart") or overrides.get("logs_path"):
        raise InputError("--restore-path cannot be combined with --restart or --logs-path")
    folder = RunFolder(Path(overrides["restore_path"]).expanduser())
    saved = folder.plan()
    settings = saved.options.model_dump(
        exclude={"global_batch_size", *saved.options.values(Effect.RUN)}
    )
    settings["seed"] = folder.record().seed
    if saved.options.epochs is None:
        del settings["epochs"]
    settings = overlay(settings, recipe.settings if recipe else {})
    return Selection(Recipe(saved.recipe or "", "", settings), overrides, saved)
