import numpy as np
import pytest
from safetensors.numpy import load_file

from reprotrain.project.scaffold import create_project
from tests.processes import CLI, run
from tests.projects import repro, verdicts, write_params
from tests.video_sources import write_webvid


@pytest.mark.slow
def test_a_step_of_the_curriculum_starts_from_the_one_before(tmp_path):
    create_project(tmp_path)
    write_params(tmp_path, datasets={}, experiments={})
    write_webvid(tmp_path / "clips")
    for line in ("shapes_1f --name one --data-dir clips", "shapes_2f --name two --start-from one"):
        run([*CLI, "add", *line.split(), "--micro-batch-size", 4, "--epochs", 1], tmp_path)
    repro(tmp_path)
    assert verdicts(tmp_path) == ["no claim"] * 2
    assert "val_v2t_median_rank" in (tmp_path / "reports/report.html").read_text()
    last = load_file(tmp_path / "outputs/runs/one/seed-0/weights.safetensors")
    first = load_file(tmp_path / "outputs/runs/two/seed-0/ckpt-0.safetensors")
    assert (first["video/0/time/qkv/kernel"] == last["video/0/time/qkv/kernel"]).all()
    assert (table := last["video/embedding/times"]).any()
    assert (first["video/embedding/times"] == np.pad(table, [(0, 1), (0, 0)])).all()
