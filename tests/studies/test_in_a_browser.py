"""A study from an empty project to its report, and that report's layout in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

from reprotrain import Project
from reprotrain.project.scaffold import create_project
from tests.processes import CLI, run
from tests.projects import repro, seeds_trained, stages_run, write_params
from tests.sources import write_idx
from tests.studies.sample_report import write_sample_report

pytestmark = pytest.mark.slow

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
# The width of A4 inside the page's margins, in CSS pixels.
PRINTED_WIDTH = 688
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --dump-dom"
)
# A window cannot be as narrow as a phone, but a frame can.
_MEASURE = """<!doctype html><pre id="result"></pre>
<script>
function measure(frame) {
  const page = frame.contentDocument, faults = [];
  page.querySelectorAll("details").forEach(details => details.open = true);
  for (const element of page.querySelectorAll("html, body *")) {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element);
    const limit = element.parentElement?.closest("section")?.getBoundingClientRect().right;
    const spills = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
    if (box.right > (limit ?? frame.clientWidth) + 1 || box.left < -1
        || (spills && style.textOverflow != "ellipsis")
        || (element.tagName == "IMG" && !element.naturalWidth))
      faults.push(element.outerHTML.slice(0, 100));
  }
  document.getElementById("result").textContent = JSON.stringify([page.images.length, faults]);
}
</script>
<iframe style="border: 0; width: WIDTHpx" onload="measure(this)" srcdoc="PAGE"></iframe>
"""


def overflows(page, width, folder):
    """The elements of the page that do not fit at this width, with every fold open."""
    if not BROWSER:
        pytest.skip("there is no Chromium or Chrome on the path")
    if width == PRINTED_WIDTH:
        page = page.replace("@media screen", "@media speech").replace("@media print", "@media all")
    harness = folder / "harness.html"
    harness.write_text(_MEASURE.replace("WIDTH", str(width)).replace("PAGE", html.escape(page)))
    command = [BROWSER, *_FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []  # It does not start as root otherwise.
    done = subprocess.run([*command, harness.as_uri()], capture_output=True, text=True, timeout=120)
    result = re.search(r'<pre id="result">(.+?)</pre>', done.stdout, re.DOTALL)
    assert result, done.stderr
    images, faults = json.loads(html.unescape(result[1]))
    assert images == page.count("<img ")
    return faults


@pytest.fixture(scope="module")
def sample_page(tmp_path_factory):
    return write_sample_report(tmp_path_factory.mktemp("report")).read_text()


@pytest.mark.parametrize("width", [400, PRINTED_WIDTH, 861, 1280])
def test_nothing_overflows(sample_page, width, tmp_path):
    assert overflows(sample_page, width, tmp_path) == []


def test_the_browser_would_notice_an_overflow(sample_page, tmp_path):
    assert overflows(sample_page.replace("overflow-wrap: anywhere", ""), 400, tmp_path)


def test_one_add_and_dvc_repro_give_a_studys_table_and_plot(tmp_path):
    create_project(root := tmp_path / "project")
    write_params(root, datasets={}, experiments={})
    write_idx(root / "source")
    (root / "configs/recipes/tiny.yml").write_text(
        "tiny: {model_size: 8, micro_batch_size: 8, gradient_accumulation_count: 2, epochs: 2,"
        " warmup_epochs: 0, executor: pipeline, shards: 2, pipeline_splits: [b2/0]}"
    )
    line = "add tiny --name s --data-dir source --seeds 1 2 --vary label_smoothing=0,0.1"
    run([*CLI, *line.split()], root)
    output = repro(root)
    assert len(seeds_trained(output)) == 4
    assert f"\ns: {Project(root).study('s').answer}\n" in output
    scores = [
        [pd.read_csv(file).val_acc.iloc[-1] for file in folder.glob("*/validation.csv")]
        for folder in sorted(root.glob("outputs/validation/s-*"))
    ]
    table = pd.read_csv(root / "reports/results/s/table.csv")
    assert table.label_smoothing.tolist() == [0, 0.1]
    assert table["mean"].tolist() == pytest.approx([sum(each) / 2 for each in scores])
    assert (root / "reports/results/s/seeds.svg").is_file()
    page = (root / "reports/report.html").read_text()
    commit = run(["git", "rev-parse", "--short=12", "HEAD"], root).strip()
    assert f"commit {commit}, with uncommitted changes" in page
    assert "<h3>Pipeline</h3>" in page

    write_params(root, studies={"s": {"experiments": table.experiment.tolist(), "margin": 0.25}})
    assert stages_run(repro(root)) == {"report"}
    assert "within ±0.25" in (root / "reports/results/s/table.md").read_text()
    assert overflows(page, 400, tmp_path) == []
