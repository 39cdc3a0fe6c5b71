import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from reprotrain.project.creating import create_project
from tests.processes import CLI, run
from tests.projects import repro, write_params


@pytest.mark.slow
def test_more_frames_tell_the_direction_of_motion(tmp_path):
    """The shipped curriculum, at about half of its length."""
    create_project(tmp_path)
    write_params(tmp_path, datasets={}, experiments={})
    for line in (
        "shapes_1f --name one --epochs 4",
        "shapes_2f --name two --start-from one --epochs 8",
        "shapes_4f --name four --start-from two --epochs 3",
    ):
        run([*CLI, "add", *line.split()], tmp_path)
    repro(tmp_path)
    recall = pd.read_csv(tmp_path / "reports/summary.csv", index_col=0).measured
    assert 10 * 100 / 128 <= recall["one"] < recall["four"]
    runs = tmp_path / "outputs/runs"
    last, first = (
        load_file(runs / f"{n}.safetensors") for n in ("two/seed-0/weights", "four/seed-0/ckpt-0")
    )
    assert (first["video/0/time/qkv/kernel"] == last["video/0/time/qkv/kernel"]).all()
    np.testing.assert_allclose(
        first["video/embedding/times"][[0, 3]], last["video/embedding/times"]
    )
    assert "val_v2t_median_rank" in (tmp_path / "reports/report.html").read_text()
