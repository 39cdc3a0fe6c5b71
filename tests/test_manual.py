"""The manual's size and links, and the commands of its guides."""

import json
import os
import re
import runpy
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

import reprotrain
from tests.processes import ROOT, run
from tests.projects import verdicts
from tests.sources import image_bytes, noise, write_files

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "tests/README.md",
    *(ROOT / "docs").glob("*.md"),
    ROOT / "reports/reproductions/README.md",
]


def test_the_manual_stays_short():
    words = [len(page.read_text().split()) for page in (ROOT / "docs").glob("*.md")]
    assert 0 < len(words) <= 24
    assert sum(words) <= 36_000


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text())
    assert set(linked) == {page.name for page in (ROOT / "docs").glob("*.md")}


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


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_reference_has_every_public_name_as_it_is():
    written = "\n\n".join(runpy.run_path(ROOT / "docs/write_api.py")["paragraphs"]())
    assert written + "\n" == (ROOT / "docs/api.md").read_text(), "run `make docs`"
    assert set(reprotrain.__all__) <= set(re.findall(r"^###? (\w+)$", written, re.MULTILINE))
    assert all(f"`{name}" in written for name in reprotrain.layers.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_modules_that_a_page_names_exist(page):
    for module in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text()):
        theirs = "migration" in page.name and not (ROOT / "src/reprotrain" / module).parent.exists()
        assert theirs or any((top / module).exists() for top in (ROOT, ROOT / "src/reprotrain"))


@pytest.mark.slow
def test_the_examples_on_the_python_page_run(tmp_path):
    ending = "assert rates and [len(curve) > 0 for curve in curves] == [True, True]"
    (tmp_path / "examples.py").write_text("\n".join([*python_blocks("python.md"), ending]))
    assert "no claim. Measured val_acc" in run([sys.executable, "examples.py"], tmp_path)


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


def write_pets(folder, numbers):
    tints = {"cat": [1, 0.3, 0.3], "dog": [0.3, 0.3, 1]}
    photos = {
        f"{name}/{n}.jpg": image_bytes(np.uint8(noise(n, 70, 90) * tint))
        for name, tint in tints.items()
        for n in numbers
    }
    write_files(folder, photos)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return installed_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def shell(wheel, tmp_path):
    """Runs a script in an empty folder, with the wheel installed, and returns what it prints."""
    path = [wheel, os.path.dirname(sys.executable), os.environ["PATH"]]  # noqa: PTH120
    settings = os.environ | {"PATH": os.pathsep.join(map(str, path)), "PYTHONPATH": ""}

    def call(script):
        line = ["bash", "-euc", script]
        done = subprocess.run(line, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return call


def script_of(page, until="\0"):
    """A page's commands. A block of Python or YAML goes to the file that its first line names."""
    script, text = "", (ROOT / "docs" / page).read_text().partition(until)[0]
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", text, re.DOTALL):
        file = block.partition("\n")[0].removeprefix("# ")
        script += block if language == "sh" else f"cat > {file} <<'END'\n{block}END\n"
    return script


def shortened(script):
    """The guides' commands, with their recipe on the sample that ships and for one epoch."""
    script = script.replace("dataset: fashion-mnist\n", "dataset: fashion-mnist-sample\n")
    return script.replace("epochs: 44", "epochs: 1").replace("--seeds 1 2 3", "--seeds 1 2")


@pytest.mark.slow
@pytest.mark.every_commit
def test_the_guide_to_a_new_paper_works_from_the_wheel(shell, tmp_path):
    printed = shell(shortened(script_of("new-paper.md")))
    assert "79,510 parameters" in printed
    assert "xiao_mlp: not reproduced" in printed  # One epoch, on a sixth of the images.
    page = (tmp_path / "fashion/reports/reproductions/README.md").read_text()
    assert "Xiao, Rasul and Vollgraf" in page
    assert "he_resnet20" not in page


@pytest.mark.slow
def test_the_guide_to_changing_a_recipe_works_from_the_wheel(shell, tmp_path):
    shell(shortened(script_of("new-paper.md")))
    printed = shell("cd fashion\n" + shortened(script_of("studies.md", "## Adding a study")))
    assert "Seed 2 was trained before, and is taken from the store" in printed
    assert re.search(r"lr_schedule=cosine: val_acc .* against the first", printed)
    assert "On the test set, the winner" in printed
    assert (tmp_path / "fashion/reports/results/schedule/table.tex").is_file()
    assert "### schedule" in (tmp_path / "fashion/reports/reproductions/README.md").read_text()


@pytest.mark.slow
def test_the_guide_to_fine_tuning_works_from_the_wheel(shell, tmp_path):
    write_pets(tmp_path / "pets", range(20))
    write_pets(tmp_path / "more_pets", range(20, 25))
    (tmp_path / "more_pets/dog/20.jpg").rename(tmp_path / "more_pets/cat/mislabelled.jpg")
    script = script_of("fine-tuning.md")
    brief = script.replace("--name pets", "--name pets --image-size 56")
    printed = shell(brief)
    assert re.search(r"Accuracy +90.00 +on 10 images", printed)
    assert "cat/mislabelled.jpg: cat, taken for dog" in printed
    assert "early layers" in printed
    made = ["sheet.png", "tuning/predictions.csv", "tuning/saved_model/saved_model.pb"]
    assert all((tmp_path / name).is_file() for name in made)
    assert len((tmp_path / "tuning/guesses.csv").read_text().splitlines()) == 11
    assert "validate@" not in shell("cd tuning; dvc status")


@pytest.mark.slow
def test_the_page_on_your_own_model_works_from_the_wheel(shell, wheel, tmp_path):
    write_pets(tmp_path / "pets", range(1, 61))
    printed = shell(script_of("own.md", "## Your model"))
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
    shell("cd study; reprotrain export pets --format onnx --output pets.onnx")
    from_pixels = re.search(r"\[\[(.*)]]", shell("cd study; python serve_onnx.py"))[1].split()
    # Pillow decodes a JPEG file a little differently.
    assert list(map(float, from_pixels)) == pytest.approx(list(shares.values()), abs=0.02)

    assert "train@pets" not in shell("cd study; dvc status")
    shell("cd study; sed -i.old s/=0.8/=0.7/ nets.py; dvc repro resolve@pets")
    assert "train@pets" in shell("cd study; dvc status")
    named_as_a_stage = "reprotrain add pets --name twin --model train:build --data-dir ../pets"
    shell(f"cd study; cp nets.py train.py; {named_as_a_stage}; dvc repro resolve@twin")
    located = shell("python -c 'import reprotrain; print(reprotrain.__file__)'")
    assert located.startswith(str(wheel.parent))


@pytest.mark.slow
def test_the_readme_and_the_guide_to_scripts_work_from_the_wheel(shell, tmp_path):
    printed = shell(script_of("scripts.md"))
    shown = re.findall(r"```text\n(.*?)```", (ROOT / "docs/scripts.md").read_text(), re.DOTALL)
    # Another machine's figures may differ in their last digits.
    for text in "...".join(shown).split("..."):
        assert re.sub(r"[\d\s]", "", text) in re.sub(r"[\d\s]", "", printed)
    assert "the winner width=100 scores test_acc" in printed
    assert (tmp_path / "study/reports/reproductions/spirals/verdict.json").is_file()
    assert "my_train: reproduced" in shell("cd spirals\n" + script_of("../README.md", "make run"))
    assert [file.name for file in (tmp_path / "spirals").iterdir()] == ["train.py"]
