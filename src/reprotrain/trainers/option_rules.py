"""What a project asks of a trainer while it reads and writes params.yaml."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reprotrain.base.errors import InputError
from reprotrain.data.request import DataRequest
from reprotrain.recipes.catalogue import RecipeRules
from reprotrain.recipes.datasets import DataSummary
from reprotrain.recipes.run_plan import RunPlan

# An option's key -> its checked value, for just the options that were stated.
Settings = dict[str, Any]
# From a user's `module:function` and the option that names it, the hash of its code.
CodeHash = Callable[[str, str], str]


class OptionRules(RecipeRules):
    """How a trainer's options are checked, layered, hashed and varied.

    The defaults suit plain parameters. In errors, `origin` says where the options were written.
    """

    # The option that names the file which a run starts from, if it can start from one.
    start_key: str | None = None
    # The options that choose a dataset, and so are kept in its entry.
    data_keys: Collection[str] = frozenset(DataRequest.model_fields)

    def flags(self, settings: Settings) -> Settings | None:
        """What a command line may override, with the present values. None for the engine's."""
        return None

    def check_overrides(self, written: Mapping[str, Any], origin: str) -> Settings:
        """Like `check`, but it also refuses what no experiment may override."""
        return self.check(written, origin)

    def plain(self, settings: Settings) -> dict[str, Any]:
        """Checked settings as the lists, mappings and scalars that YAML and JSON have."""
        return settings

    def is_maths(self, key: str) -> bool:
        """Whether an option can change a run's result."""
        return True

    def entry_parts(
        self, settings: Settings, has_start: bool, code_hash: CodeHash, observed: Callable[[], str]
    ) -> list[Any]:
        """Hashes of the code and files that `settings` name, which a plan is made from too.

        `observed` gives a stamp of the files that the user's functions were seen to read.
        """
        return []

    def start_file(self, settings: Settings, earlier: Settings, run: Path) -> Path:
        """The file to start from in `run`, of an experiment that has the settings `earlier`."""
        raise InputError("its trainer cannot start from another experiment")

    def varied_key(self, name: str, origin: str) -> str:
        """The key of the option that a study varies under `name`, which `check` has passed."""
        return name

    def check_varied(self, keys: Iterable[str], variants: Sequence[Settings], origin: str) -> None:
        """Refuse to vary an option that the variants' settings leave with nothing to act on."""
        return

    def rough_cost(
        self, settings: Settings, data: DataSummary, timed: Iterable[tuple[RunPlan, float]]
    ) -> tuple[float | None, float | None]:
        """A run's samples and seconds, where known. `timed` has stored runs' plans and seconds."""
        return None, None

    def for_picking(self, stated: Settings, varied: Iterable[str], data: DataSummary) -> Settings:
        """The options that keep a study's variants off the test set, given their `stated` ones."""
        raise InputError("--pick needs a held-out split, and this recipe's trainer makes none")

    def require_unseen_start(self, settings: Settings, earlier: Mapping[str, Settings]) -> None:
        """Refuse to pick on what one of the `earlier` experiments, on the same data, trains on."""
        return

    def for_winner(self, recipe: Settings, overrides: Settings, plan: RunPlan) -> Settings:
        """The overrides that run a study's best variant again, to be scored on the test set."""
        return overrides
