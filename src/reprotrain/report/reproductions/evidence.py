"""An entry of the record: a folder with an experiment's plan, CSVs, checksums and verdict."""

import csv
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from reprotrain.base.atomic import replacing_folder, write_file
from reprotrain.base.documents import StoredRecord, check_format_version
from reprotrain.errors import InputError
from reprotrain.recipes.plan import Plan
from reprotrain.report.baselines import upgraded_baseline
from reprotrain.report.claims import Claim
from reprotrain.report.outcome import FinishedRun, Outcome
from reprotrain.report.tables import VERDICT_FORMAT, verdict_json
from reprotrain.report.verdict import Verdict
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.run_json import RunRecord
from reprotrain.runs.scores import VALIDATION_CSV, Score, Scores

VERDICT = "verdict.json"
PLAN = "plan.json"
_VERDICT_KEYS = (
    *("recipe", "metric", "claim", "verdict", "reason"),
    *("values", "notes", "command", "training_seconds"),
)
# Claims that agree in these are one claim, however much more one of them says.
_FIGURE = {"metric", "lower_is_better", "value", "band", "floor", "deviation", "margin"}
_IDENTITY = _FIGURE | {"weights", "epoch", "origin"}


class RecordedStudy(StoredRecord):
    """The content of study.json: which entries of the record are a study, and how it is read."""

    FILE: ClassVar[str] = "study.json"
    PICTURE: ClassVar[str] = "seeds.svg"
    # The varied options of each entry, in the study's order.
    variants: dict[str, dict[str, Any]]
    metric: str | None = None
    margin: float | None = None
    winner: str | None = None


def write_entry(
    entry: Path, outcome: Outcome, plan_file: Path, validation_csvs: Mapping[int, Path]
) -> None:
    """Replace the folder `entry` with a finished outcome's evidence. Weights are not copied."""
    assert outcome.plan
    with replacing_folder(entry) as folder:
        shutil.copyfile(plan_file, folder / PLAN)
        write_file(folder / VERDICT, verdict_json(outcome))
        for run in outcome.runs:
            source = run.folder
            files = [source.record_file, source.training_csv, source.probes_file]
            if source.plan().init_hash != outcome.plan.init_hash:
                files.append(source.plan_file)
            (seed_folder := folder / source.path.name).mkdir()
            for file in filter(Path.exists, [*files, validation_csvs[run.record.seed]]):
                shutil.copyfile(file, seed_folder / file.name)
    for file in study_files(entry.parent):
        with suppress(InputError):  # Recording its study again must be able to mend the file.
            if entry.name in RecordedStudy.load(file).variants:  # Its picture has the old seeds.
                file.with_name(RecordedStudy.PICTURE).unlink(missing_ok=True)


def study_files(folder: Path) -> list[Path]:
    """The study.json of each study in the record, in the order of names."""
    return sorted(folder.glob(f"[!.]*/{RecordedStudy.FILE}"))


def stored_verdicts(folder: Path) -> dict[Path, dict[str, Any]]:
    """The content of each entry's verdict.json, by the entry's folder, in the order of names."""
    return {path.parent: _read(path) for path in sorted(folder.glob(f"[!.]*/{VERDICT}"))}


def judge_again(folder: Path, claims: Mapping[str, Claim]) -> dict[str, tuple[str, str]]:
    """Renew each entry's verdict.json by today's rule, from the entry's plan and CSVs.

    Returns the earlier and the new verdict of each entry whose verdict changed.
    """
    changed = {}
    for entry, stored in stored_verdicts(folder).items():
        outcome = recorded_outcome(entry, claims)
        if outcome.recorded_difference:
            continue
        write_file(entry / VERDICT, verdict_json(outcome))
        if outcome.verdict != stored["verdict"]:
            changed[entry.name] = stored["verdict"], str(outcome.verdict)
    return changed


def recorded_outcome(entry: Path, claims: Mapping[str, Claim]) -> Outcome:
    """The outcome of a folder in the record, against the claim that it was recorded with.

    Where `claims` still has that figure, what it says of it today is taken.
    """
    stored, plan = _read(entry / VERDICT), Plan.load(entry / PLAN)
    claim = (other_claim(stored, claims) or claims[stored["recipe"]]) if stored["claim"] else None
    if claim and claim.origin == "baseline":
        accepted = tuple(d.model_copy(update={"comparable": True}) for d in plan.deviations)
        claim, plan = upgraded_baseline(claim), plan.model_copy(update={"deviations": accepted})
    found = (_recorded_run(RunFolder(path)) for path in entry.glob("seed-*"))
    runs = {run.record.seed: run for run in found}
    seeds = tuple(map(int, stored["values"])) or tuple(sorted(runs))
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
    try:
        rows = tuple(map(_score, csv.DictReader(path.read_text(encoding="utf-8").splitlines())))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if all(row.is_average for row in rows):
        raise InputError(f"{path} is damaged: it has no checkpoint's row")
    return FinishedRun(folder, record, Scores(identity=record.identity, rows=rows))


def _score(row: Mapping[str, str]) -> Score:
    columns = list(row)
    metrics = columns[columns.index("epoch") + 1 : columns.index("val_time")]
    metrics += columns[columns.index("latency") + 1 :]
    return Score(
        name=row["name"],
        iteration=int(row["iteration"]),
        epoch=float(row["epoch"]),
        metrics={name: float(row[name]) for name in metrics},
        samples=int(row["val_size"]),
        seconds=float(row["val_time"]),
        details={},
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        content = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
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
