"""The DAG's first step: check the project, and write down what DVC cannot see for itself."""

import os
import shutil
from pathlib import Path

from reprotrain.atomic import replacing_folder, write_file
from reprotrain.data.stamp import files_stamp
from reprotrain.errors import concerning
from reprotrain.fingerprint import script_fingerprint
from reprotrain.hub import is_hub_name, is_pretrained, local_files
from reprotrain.own_code import is_own_model, source_hash
from reprotrain.project import paths
from reprotrain.project.environment import UNDER_A_FLOW
from reprotrain.project.params import Params
from reprotrain.project.sources import source_stamp
from reprotrain.runs.checkpoints import weights_file


def survey(params: Params) -> None:
    stamps = {
        f"code/{script.stem}": script_fingerprint(script)
        for script in paths.STAGES.glob("[!._]*.py")
    }
    for name, request in params.datasets.items():
        stamps[f"datasets/{name}"] = source_stamp(name, request)
    for name in params.experiments:
        stamps[f"experiments/{name}"] = _experiment_stamp(params, name)
    with replacing_folder(paths.FINGERPRINTS) as folder:
        for name, stamp in stamps.items():
            write_file(folder / name, stamp + "\n")
    if UNDER_A_FLOW not in os.environ:  # A flow clears those of the experiments that it runs.
        shutil.rmtree(paths.FAILURES, ignore_errors=True)
    # Stages depend on these folders, whose content is optional; DVC needs them to exist.
    for folder in (
        paths.ENTRIES,
        paths.PLANS,
        paths.RUNS,
        paths.VALIDATION,
        paths.FAILURES,
        paths.BENCHMARK_HISTORY,
    ):
        folder.mkdir(parents=True, exist_ok=True)
    for folder in (paths.FAILURES, paths.BENCHMARK_HISTORY):
        (folder / ".keep").touch()  # DVC warns of an empty one.
    for name in params.experiments:
        write_file(paths.STARTS / name / "from.txt", params.start_from.get(name, "") + "\n")


def _experiment_stamp(params: Params, name: str) -> str:
    """Of the files outside the DAG that it reads."""
    settings, stamps = params.settings(name), []
    for key in ("init_path", "text_model", "video_model"):
        if not (source := settings.get(key)):
            continue
        if is_hub_name(source) or (key == "init_path" and name in params.start_from):
            stamps.append(source)
        else:
            files = local_files(source) if is_pretrained(source) else [weights_file(Path(source))]
            stamps.append(files_stamp(files))
    if is_own_model(model := settings.get("model", "")):
        with concerning(f"{paths.PARAMS}: experiments.{name}"):
            stamps.append(source_hash(model))
    return " ".join(stamps)
