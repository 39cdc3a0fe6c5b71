"""The store of finished runs, by identity: a hash of maths, data, starting weights and seed.

A run is kept in `ROOT/IDENTITY/NAME/`, as hard links. One identity has several runs where versions
of our code gave different results, where the user's model or the files that it read differed, or
where the runs saved other checkpoints.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from reprotrain.base.atomic import replacing_folder
from reprotrain.base.documents import digest
from reprotrain.base.errors import InputError
from reprotrain.base.written import link_or_copy
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.runs.folder import RunFolder
from reprotrain.trainers.registry import trainer_for

logger = logging.getLogger(__name__)

_IDENTITY_DIGITS = 16


class RunStore:
    """Finished runs under one folder, each stored once."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def runs(self, identity: str = "") -> list[RunFolder]:
        """The runs of this identity, or all runs, newest first."""
        folders = self.root.glob(f"{identity[:_IDENTITY_DIGITS] or '[!.]*'}/[!.]*")
        return [RunFolder(path) for path in sorted(folders, key=lambda p: p.name, reverse=True)]

    def runs_of(self, plan: RunPlan, seed: int) -> list[RunFolder]:
        """The runs of a plan and seed, and then those under an earlier release's identity."""
        return [run for each in trainer_for(plan).identities(plan, seed) for run in self.runs(each)]

    def whole_runs(self, plan: RunPlan, seed: int) -> Iterator[RunFolder]:
        """The undamaged runs of the user's present code that have all that `plan` would write.

        Damaged ones are dropped.
        """
        for run in self.runs_of(plan, seed):
            if damage := damage_in(run):
                logger.warning("a stored run is dropped, because %s", damage)
                self.remove(run)
            elif not trainer_for(plan).missing_file(run, plan) and _is_fresh(run):
                yield run

    def has_known_run(self, plan: RunPlan, seed: int, code: str) -> bool:
        """Whether a stored run of the user's present code can be taken without a replay."""
        with suppress(InputError):
            runs, needs_replay = self.runs(plan.identity(seed)), trainer_for(plan).needs_replay
            return any(not needs_replay(r.record(), plan, code) and _is_fresh(r) for r in runs)
        return False

    def place_of(self, run: RunFolder) -> RunFolder:
        """Where a finished run is, or would be, in the store."""
        record = run.record()
        identity = run.plan().identity(record.seed)[:_IDENTITY_DIGITS]
        origin = digest([record.provenance.code, record.provenance.model, record.training_seconds])
        return RunFolder(self.root / identity / f"{record.finished_at:%Y%m%d-%H%M%S}-{origin[:8]}")

    def add(self, run: RunFolder) -> RunFolder:
        """Store a finished, undamaged run. If it is here already, share its files' disk space."""
        stored, record = self.place_of(run), run.record()
        checksums = record.checksums or run.checksums()
        if _checksums_of(stored) == checksums:
            for name in checksums:
                _share(run.path / name, stored.path / name)
            return stored
        with replacing_folder(stored.path) as partial:
            link_run(run, partial)
            if not record.checksums:
                record.changed(checksums=checksums).save(RunFolder(partial).record_file)
        return stored

    def remove(self, run: RunFolder) -> None:
        """Delete one of the store's runs."""
        run.remove()
        with suppress(OSError):
            run.path.parent.rmdir()


def damage_in(run: RunFolder) -> str | None:
    """What keeps a finished run from being reused, as a clause; None if it is whole."""
    try:
        plan = run.plan()
        return trainer_for(plan).missing_file(run, plan) or run.damage(*run.record().checksums)
    except InputError as error:
        return str(error)


def link_run(run: RunFolder, target: Path) -> None:
    """Put a finished run's files into the folder `target`, as hard links where possible."""
    target.mkdir(parents=True, exist_ok=True)
    # run.json goes last, so that an interrupted copy is never taken for a run.
    for file in reversed(run.named_files()):
        if file.parent == run.path and file.is_file():
            link_or_copy(file.resolve(), target / file.name)


def _is_fresh(run: RunFolder) -> bool:
    with suppress(InputError):  # It used code that is gone or broken now.
        return not trainer_for(run.plan()).run_change(run)
    return False


def _checksums_of(run: RunFolder) -> dict[str, str] | None:
    with suppress(InputError):
        run.plan()
        return run.record().checksums
    return None


def _share(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source` again, so that the two take the space of one.

    DVC replaces an output by a link into its cache, which leaves the store's file a second copy.
    """
    if not (target.exists() and target.samefile(source)):
        link = target.with_name(f".{target.name}.link")
        link.unlink(missing_ok=True)
        with suppress(OSError):
            link.hardlink_to(source.resolve())
            link.replace(target)
