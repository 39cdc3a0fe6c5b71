"""The `survey` stage: checking the project, and writing down what DVC cannot see for itself."""

import json
import os
import shutil

from reprotrain.base.atomic import remove_abandoned_partials, replacing_folder, write_file
from reprotrain.project.environment import UNDER_A_FLOW
from reprotrain.project.ownership.own_outputs import OwnOutputs
from reprotrain.project.params import Params, read_params
from reprotrain.project.paths import HERE
from reprotrain.project.prepared_data import keep_earlier_data, source_stamp
from reprotrain.project.stages.process import stage
from reprotrain.project.stored_runs import keep_finished_runs
from reprotrain.report import BENCHMARK_HISTORY
from reprotrain.report.claims import read_claims
from reprotrain.user_code.fingerprint import script_fingerprint


def main() -> None:
    """Survey the project in the current folder."""
    with stage(surveyed=False):
        read_claims()  # A broken claim should not come to light after the training.
        params = read_params()
        params.warn_of_unused_baselines()
        survey(params)


def survey(params: Params) -> None:
    """Save the finished work that later stages may delete, and fingerprint code and sources.

    It raises an `InputError` if those stages would delete a file of the user's.
    """
    outputs = OwnOutputs()
    outputs.make_room(params.experiments, params.datasets)
    for folder in (HERE.reports, *HERE.outputs.glob("*"), *HERE.store.glob("*")):
        remove_abandoned_partials(folder)
    shutil.rmtree(HERE.early_plans, ignore_errors=True)  # The machine may have changed since.
    keep_finished_runs()
    for name in params.datasets:
        keep_earlier_data(name)
    stamps = {
        f"code/{script.stem}": script_fingerprint(script)
        for script in HERE.stages.glob("[!._]*.py")
    }
    for name, request in params.datasets.items():
        stamps[f"datasets/{name}"] = source_stamp(name, request)
    for name, entry_hash in params.entry_hashes(params.experiments).items():
        stamps[f"experiments/{name}"] = entry_hash
    if params.studies:  # The report depends on this folder, and `params` takes no optional key.
        studies = [[name, entry.model_dump()] for name, entry in params.studies.items()]
        stamps["experiments/studies.json"] = json.dumps(studies)
    if params.tracking:  # So the report stage, which sends the runs, runs until they have arrived.
        unsent = HERE.unsent.read_text() if HERE.unsent.is_file() else ""
        stamps["experiments/tracking.json"] = json.dumps([params.tracking.model_dump(), unsent])
    with replacing_folder(HERE.fingerprints) as folder:
        for name, stamp in stamps.items():
            write_file(folder / name, stamp + "\n")
    if UNDER_A_FLOW not in os.environ:  # A flow clears those of the experiments that it runs.
        for note in list(HERE.failures.glob("[!.]*")):
            outputs.delete(note)
    # Stages depend on these folders, whose content is optional; DVC needs them to exist.
    for folder in (
        HERE.fingerprints / "experiments",
        HERE.entries,
        HERE.plans,
        HERE.runs,
        HERE.validation,
        HERE.failures,
        BENCHMARK_HISTORY,
    ):
        folder.mkdir(parents=True, exist_ok=True)
    for folder in (HERE.failures, BENCHMARK_HISTORY):
        (folder / ".keep").touch()  # DVC warns of an empty one.
    for name in params.experiments:
        write_file(HERE.starts / name / "from.txt", params.start_from.get(name, "") + "\n")
