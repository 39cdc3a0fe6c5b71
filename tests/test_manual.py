"""The manual's links, and the commands of its page on a user's own data and model."""

import json
import os
import re
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

from tests.processes import ROOT
from tests.projects import verdicts
from tests.sources import image_bytes, noise, write_files

PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs").glob("*.md"),
    ROOT / "reports/reproductions/README.md",
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, _, heading in (
        link.partition("#") for link in re.findall(r"]\((.*?)\)", page.read_text())
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def installed_wheel(folder):
    """An environment with the wheel, which borrows the other packages from this one."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    python, (wheel,) = folder / "env/bin/python", folder.glob("*.whl")
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "env/bin"


@pytest.mark.slow
def test_the_page_on_your_own_model_works_from_the_wheel(tmp_path):
    tints = {"cat": [1, 0.3, 0.3], "dog": [0.3, 0.3, 1]}
    photos = {
        f"pets/{name}/{n}.jpg": image_bytes(np.uint8(noise(n, 70, 90) * tint))
        for name, tint in tints.items()
        for n in range(1, 61)
    }
    write_files(tmp_path, photos)
    path = [installed_wheel(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]]  # noqa: PTH120
    settings = os.environ | {"PATH": os.pathsep.join(map(str, path)), "PYTHONPATH": ""}

    def shell(script):
        line = ["bash", "-euc", script]
        done = subprocess.run(line, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    walk_through = (ROOT / "docs/own.md").read_text().partition("## Your model")[0]
    script = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", walk_through, re.DOTALL):
        file = block.partition("\n")[0].removeprefix("# ")
        script += block if language == "sh" else f"cat > {file} <<'END'\n{block}END\n"
    printed = shell(script)
    project = tmp_path / "study"
    assert verdicts(project)[-1] == "reproduced"
    assert re.search(r"^\.\./pets/cat/1\.jpg: cat [01]\.\d{3}, dog 0\.", printed, re.MULTILINE)

    ours = json.loads(
        shell("cd study; reprotrain predict outputs/runs/pets ../pets/cat/1.jpg --json")
    )
    barred = "import sys; sys.modules['reprotrain'] = sys.modules['nets'] = None"
    served = shell(f"cd study; python -c \"{barred}; exec(open('serve.py').read())\"")
    shares = json.loads(served.splitlines()[-1].replace("'", '"'))
    assert shares == pytest.approx(
        {c["class"]: c["probability"] for c in ours["classes"]}, abs=1e-5
    )

    assert "train@pets" not in shell("cd study; dvc status")
    shell("cd study; echo '# changed' >> nets.py; dvc repro resolve@pets")
    assert "train@pets" in shell("cd study; dvc status")
    named_as_a_stage = "reprotrain add pets --name twin --model train:build --data-dir ../pets"
    shell(f"cd study; cp nets.py train.py; {named_as_a_stage}; dvc repro resolve@twin")
    located = shell("python -c 'import reprotrain; print(reprotrain.__file__)'")
    assert located.startswith(str(tmp_path))
