"""Whether the user's code, and the files that it read, are still those that trained a run."""

from pathlib import Path

from reprotrain.base.errors import InputError
from reprotrain.recipes.plan import Plan
from reprotrain.recipes.plug_ins.user_functions import (
    function_arguments,
    plug_in_hashes,
    user_functions,
)
from reprotrain.runs.events import Event
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import RunRecord
from reprotrain.user_code.modules import forget_imports
from reprotrain.user_code.observer import observing, rooted
from reprotrain.user_code.source_hashes import is_source_of
from reprotrain.user_code.used import NamedCode


def user_code_change(run: RunFolder) -> str | None:
    """What has changed of the user's code or files since `run` used them, as a clause; or None.

    Code that cannot be found from the project's root is an `InputError`.
    """
    if (record := run.record()).user_code:
        return record.user_code.change()
    # Before format version 3, a replay could pass a run on to an edited model.
    trained = {known.model for known in record.provenances if known.role != "replayed"}
    return plan_code_change(run.plan_as(Plan), *filter(None, trained))


def plan_code_change(plan: Plan, *model_hashes: str) -> str | None:
    """What has changed of the user's code since `plan` was made, or since it had these hashes."""
    options = plan.options
    if options.model in user_functions(options):
        hashes = model_hashes or (plan.model_hash or "",)
        if not all(is_source_of(options.model, stored) for stored in hashes):
            return f"the source of {options.model} has changed"
    if plan.plug_in_hash not in plug_in_hashes(options):
        return "the code of a plug-in has changed"
    return None


def require_same_user_code(run: RunFolder) -> None:
    """Raise an `InputError` unless the run's weights would be run by the code that trained them."""
    if change := user_code_change(run):
        raise InputError(
            f"{change} since {run.path} was trained, and weights run only in the model that "
            "trained them; undo that change, or train again"
        )
    if (used := run.record().user_code) and used.observed:
        forget_imports()


class CodeRecorder:
    """Keeps what a training uses of the user's code and files in its run.json, as a listener."""

    def __init__(self, plan: Plan, folder: RunFolder, data: Path) -> None:
        """Share the open observation. The run's own `folder` and its `data` are no part of it."""
        with observing(folder.path, data) as self._observation:
            self._folder = folder
        self._code = NamedCode(user_functions(plan.options))
        self._arguments = function_arguments(plan.options)
        # The size of the observation when it was last written down; None while no run is on.
        self._size: int | None = None

    def begun(self, record: RunRecord) -> RunRecord:
        """The record with which to begin or resume the run. From then on, it is kept up to date."""
        record = self.updated(record)
        self._size = self._observation.size
        return record

    def ended(self, record: RunRecord) -> RunRecord:
        """The record with which to finish the run, after which it is left alone."""
        self._size = None
        return self.updated(record)

    def updated(self, record: RunRecord) -> RunRecord:
        """A copy of the record with all that has been used so far, here or in an earlier part."""
        if not self._code.functions:
            return record
        if earlier := record.user_code:
            self._observation.carry_on(earlier.found_modules, earlier.files, earlier.listings)
        return record.changed(user_code=self._code.used(self._observation, self._arguments))

    def __call__(self, event: Event) -> None:
        """Write run.json again if more has been used, since the run may be killed at any time."""
        if self._size not in (None, self._observation.size):
            self.begun(self._folder.record()).save(self._folder.record_file)

    def doubt_about(self, run: RunFolder) -> str | None:
        """Why a run that kept no such record may have used other files than those seen just now."""
        record = run.record()
        if record.user_code or not (used := self.updated(record).user_code):
            return None
        files = [rooted(name) for name in (*used.found_modules, *used.files)]
        # The hash of a plug-in was only of the functions that it names.
        if run.plan_as(Plan).plug_in_hash and self._code.reach().looks_up_names:
            files += [source.path for source in self._code.sources]
        last_row = run.training_csv.stat().st_mtime
        ended = record.finished_at.timestamp() + 1 if record.finished_at else last_row
        newer = (file for file in files if file.is_file() and file.stat().st_mtime > ended)
        return next((f"{file.name} was written after the run" for file in newer), None)
