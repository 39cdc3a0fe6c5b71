"""An entry of the record: a folder with an experiment's plan, CSVs, checksums and verdict."""

import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from reprotrain.base.atomic import write_file
from reprotrain.base.documents import StoredDocument, check_format_version, read_json
from reprotrain.base.errors import InputError
from reprotrain.base.written import WrittenFiles
from reprotrain.recipes.run_plan import RunPlan
from reprotrain.report.baselines import upgraded_baseline
from reprotrain.report.claims import Claim, read_claims
from reprotrain.report.outcome import FinishedRun, Outcome
from reprotrain.report.reproductions.claim_changes import Terms, terms_of
from reprotrain.report.reproductions.entry_checks import PLAN, VERDICT, edits_in, entry_files
from reprotrain.report.tables import EARLIER_CLAIMS, VERDICT_FORMAT, verdict_json
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.scores import VALIDATION_CSV, VALIDATION_JSON, Scores, read_validation_csv

_VERDICT_KEYS = (
    *("recipe", "metric", "claim", "verdict", "reason"),
    *("values", "notes", "command", "training_seconds"),
)
# A run's output is kept with an entry up to this size, since Git holds the record.
_MOST_OUTPUT_BYTES = 200_000
# Claims that agree in these are one claim, however much more one of them says.
_FIGURE = {"metric", "value", "band", "floor", "deviation", "margin"}
_IDENTITY = _FIGURE | {"weights", "epoch", "origin"}


class RecordedStudy(StoredDocument):
    """The content of study.json: which entries of the record are a study, and how it is read."""

    FILE: ClassVar[str] = "study.json"
    PICTURE: ClassVar[str] = "seeds.svg"
    format_version: int = 2
    # The varied options of each entry, in the study's order.
    variants: dict[str, dict[str, Any]]
    metric: str | None = None
    margin: float | None = None
    winner: str | None = None
    # Why a variant's values must not be used, by its name.
    ruled_out: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def files(cls, folder: Path) -> WrittenFiles:
        """The files that reprotrain wrote into a study's folder."""
        is_study = (folder / cls.FILE).is_file()
        return WrittenFiles(folder, [folder / cls.FILE, folder / cls.PICTURE] if is_study else [])


def write_entry(
    entry: Path,
    outcome: Outcome,
    plan_file: Path,
    validation_csvs: Mapping[int, Path],
    earlier_claims: Iterable[Terms] = (),
) -> None:
    """Replace our files in `entry` with a finished outcome's evidence. Weights are not copied.

    `earlier_claims` has what the claim said when the runs were trained, if it has changed.
    """
    assert outcome.plan
    with suppress(InputError):  # An entry of the same maths tells of earlier claims too.
        if RunPlan.load(entry / PLAN).maths_hash() == outcome.plan.maths_hash():
            earlier_claims = [*earlier_claims, *_claims_so_far(read_verdict(entry))]
    with entry_files(entry).replacing() as folder:
        shutil.copyfile(plan_file, folder / PLAN)
        write_file(folder / VERDICT, _verdict_text(outcome, earlier_claims))
        for run in outcome.runs:
            source = run.folder
            files = [source.record_file, source.training_csv, source.probes_file]
            if source.plan().init_hash != outcome.plan.init_hash:
                files.append(source.plan_file)
            if outcome.readings:  # Only this file has their lines, and the hash of their history.
                files.append(validation_csvs[run.record.seed].with_name(VALIDATION_JSON))
            output = [source.path / name for name in run.record.files]
            if sum(file.stat().st_size for file in output if file.exists()) <= _MOST_OUTPUT_BYTES:
                files += output
            (seed_folder := folder / source.path.name).mkdir()
            for file in filter(Path.exists, [*files, validation_csvs[run.record.seed]]):
                shutil.copyfile(file, seed_folder / file.name)
            # An earlier release counted them only in the log, which an entry does not hold.
            skipped = outcome.skipped_updates.get(run.record.seed, 0)
            if skipped > run.record.skipped_updates:
                run.record.changed(skipped_updates=skipped).save(RunFolder(seed_folder).record_file)
    for file in study_files(entry.parent):
        with suppress(InputError):  # Recording its study again must be able to mend the file.
            if entry.name in RecordedStudy.load(file).variants:  # Its picture has the old seeds.
                RecordedStudy.files(file.parent).remove(file.with_name(RecordedStudy.PICTURE))


def _claims_so_far(stored: Mapping[str, Any]) -> list[Terms]:
    claim = Claim(**stored["claim"]) if stored["claim"] else None
    if claim and "format_version" not in stored and not other_claim(stored, read_claims()):
        return []  # Claims of release 0.1.0 could not state all that today's do.
    return [*stored.get(EARLIER_CLAIMS, ()), terms_of(claim)]


def _verdict_text(outcome: Outcome, earlier_claims: Iterable[Terms]) -> str:
    now, others = terms_of(outcome.claim), []
    for terms in earlier_claims:
        # A baseline comes after its runs by nature, and the page calls it one.
        is_first_baseline = not terms and now.get("origin") == "baseline"
        if terms != now and terms not in others and not is_first_baseline:
            others.append(terms)
    return verdict_json(outcome, others)


def study_files(folder: Path) -> list[Path]:
    """The study.json of each study in the record, in the order of names."""
    return sorted(folder.glob(f"[!.]*/{RecordedStudy.FILE}"))


def stored_verdicts(folder: Path) -> dict[Path, dict[str, Any]]:
    """The content of each entry's verdict.json, by the entry's folder, in the order of names."""
    return {
        path.parent: read_verdict(path.parent) for path in sorted(folder.glob(f"[!.]*/{VERDICT}"))
    }


def judge_again(folder: Path, claims: Mapping[str, Claim]) -> dict[str, tuple[str, str]]:
    """Renew each entry's verdict.json by today's rule, from the entry's plan and CSVs.

    Returns the earlier and the new verdict of each entry whose verdict changed. If any entry was
    edited, it raises an `InputError` and changes none.
    """
    changed, verdicts = {}, stored_verdicts(folder)
    outcomes = {entry: recorded_outcome(entry, claims) for entry in verdicts}
    for entry, stored in verdicts.items():
        outcome, file = outcomes[entry], entry / VERDICT
        if outcome.recorded_difference:
            entry_files(entry).write(file, file.read_bytes())
            continue
        entry_files(entry).write(file, _verdict_text(outcome, _claims_so_far(stored)))
        if outcome.verdict != stored["verdict"]:
            changed[entry.name] = stored["verdict"], str(outcome.verdict)
    return changed


def recorded_outcome(entry: Path, claims: Mapping[str, Claim]) -> Outcome:
    """The outcome of a folder in the record, against the claim that it was recorded with.

    Where `claims` still has that figure, what it says of it today is taken. An entry whose files
    have been changed is refused.
    """
    stored = read_verdict(entry)
    outcome = _unchecked_outcome(entry, stored, claims)
    if edit := next(edits_in(entry, stored, outcome), None):
        raise InputError(f"{edit}. Restore it from Git, or delete it and record {entry.name} again")
    return outcome


def _unchecked_outcome(
    entry: Path, stored: Mapping[str, Any], claims: Mapping[str, Claim]
) -> Outcome:
    plan = RunPlan.load(entry / PLAN)
    claim = (other_claim(stored, claims) or claims[stored["recipe"]]) if stored["claim"] else None
    if claim and claim.origin == "baseline":
        accepted = tuple(d.as_comparable() for d in plan.deviations)
        claim, plan = upgraded_baseline(claim), plan.model_copy(update={"deviations": accepted})
    folders = (path for path in entry.glob("seed-*/") if path.name.removeprefix("seed-").isdigit())
    found = (_recorded_run(RunFolder(path)) for path in folders)
    runs = {run.record.seed: run for run in found}
    # A seed that is not finite has no value, and the others must not be judged without it.
    seeds = tuple(dict.fromkeys([*map(int, stored["values"]), *sorted(runs)]))
    scored = {seed for seed, run in runs.items() if run.scores}
    if lost := [seed for seed in stored["values"] if int(seed) not in scored]:
        raise InputError(f"{entry / f'seed-{lost[0]}' / VALIDATION_CSV} is missing")
    ordered = tuple(runs[seed] for seed in seeds)
    outcome = Outcome(entry.name, plan, claim, seeds, ordered, stored["command"], recorded=True)
    outcome = replace(outcome, recorded_leakage=stored.get("leaked_images", 0))
    # An entry does not hold all that can make it so, such as a baseline's plan.
    if stored["verdict"] == Verdict.NOT_COMPARABLE != outcome.verdict:
        difference = stored["reason"].removeprefix("It differs: ").removesuffix(".")
        return replace(outcome, recorded_difference=difference)
    return outcome


def _recorded_run(folder: RunFolder) -> FinishedRun:
    record, path = RunRecord.load(folder.record_file), folder.path / VALIDATION_CSV
    if not path.is_file():
        return FinishedRun(folder, record, None)
    if (whole := path.with_name(VALIDATION_JSON)).is_file():
        return FinishedRun(folder, record, Scores.load(whole))
    rows = read_validation_csv(path)
    return FinishedRun(folder, record, Scores(identity=record.identity, rows=rows))


def read_verdict(entry: Path) -> dict[str, Any]:
    """The content of an entry's verdict.json."""
    content = read_json(path := entry / VERDICT)
    check_format_version(path, content.get("format_version", 1), VERDICT_FORMAT)
    if missing := [key for key in _VERDICT_KEYS if key not in content]:
        raise InputError(f"{path} is damaged: it has no {missing[0]}")
    if content["claim"]:
        try:
            Claim(**content["claim"])
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged: its claim cannot be read") from None
    return content


def other_claim(stored: Mapping[str, Any], claims: Mapping[str, Claim]) -> Claim | None:
    """The claim that a stored verdict is on, if it is a baseline or has changed since."""
    if not stored.get("claim"):
        return None
    judged, current = Claim(**stored["claim"]), claims.get(stored["recipe"])
    current = current and current.at(judged.epoch)
    if current and judged.model_dump(include=_IDENTITY) == current.model_dump(include=_IDENTITY):
        return None
    return judged
