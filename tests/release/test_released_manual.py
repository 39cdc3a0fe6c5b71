"""The last release's manual, read from Git's history, still describes this product."""

import doctest
import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
from contextlib import chdir
from functools import partial, partialmethod
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from PIL import Image

import reprotrain
from reprotrain.benchmarks.spec import select
from reprotrain.cli.main import build_parsers
from reprotrain.project.cluster.cluster_file import read_cluster_file
from reprotrain.project.dvc_commands import Dvc
from reprotrain.project.params import read_params
from reprotrain.recipes.catalogue import Catalogue
from reprotrain.recipes.settings import check_settings
from reprotrain.report.claims import Claim
from tests.imports import imported_names, resolves
from tests.processes import ROOT
from tests.project.in_process import repro_in_process
from tests.projects import write_params

RELEASE = "67e7b4a"
# The changelog has the step for each of these.
MOVED = {"reprotrain.project.bind_claims"}


@pytest.fixture(scope="module")
def pages():
    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout

    if not (files := git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").split()):
        pytest.skip(f"this copy of the repository lacks the commit {RELEASE}")
    return {file: git("show", f"{RELEASE}:{file}") for file in files if file.endswith(".md")}


def blocks(language, *texts):
    return re.findall(rf"```{language}\n(.*?)```", "\n".join(texts), re.DOTALL)


def test_its_commands_parse_and_name_recipes_that_exist(pages):
    script = "".join(blocks("sh", *pages.values())).replace("\\\n", " ")
    commands = re.findall(r"(?:^|&& |bin/)reprotrain ([^&#\n]*)", script, re.MULTILINE)
    assert len(commands) > 60
    parser, recipes = build_parsers()[0], Catalogue().names
    written = "".join(blocks("yaml", *pages.values()))
    for command in commands:
        parsed = parser.parse_args(shlex.split(command))
        for name in filter(None, (getattr(parsed, "config", None) or "").split("+")):
            assert name in recipes or f"{name}:" in written or parsed.config_path, command


def test_its_imports_and_dotted_names_resolve(pages):
    text = "\n".join(pages.values())
    imported = set(imported_names(text))
    assert ("reprotrain.tasks.classification", "Classification") in imported
    assert [each for each in imported if not resolves(*each)] == []
    for name in set(re.findall(r"(?<![\w./])reprotrain(?:[.:]\w+)+", text)) - MOVED:
        assert pkgutil.resolve_name(name)


def test_the_members_of_its_reference_exist(pages):
    page = pages["docs/api.md"].partition("\n## layers")[0]
    sections = re.findall(r"^### (\w+)\n(.*?)(?=^##+ [^`]|\Z)", page, re.MULTILINE | re.DOTALL)
    assert len(sections) > 15
    for name, text in sections:
        if inspect.isclass(thing := getattr(reprotrain, name)):
            known = {
                *dir(thing),
                *(key for c in thing.__mro__ for key in inspect.get_annotations(c)),
            }
            listed = re.findall(r"^- `(\w+)`", text.partition("\n####")[0], re.MULTILINE)
            members = re.findall(r"`(\w+)`", "".join(re.findall("Its members are.*", text)))
            assert {*listed, *members} <= known, name
    constants = re.findall(
        r"`(\w+)`", re.search("they stand(?s:.*)## events", pages["docs/api.md"])[0]
    )
    assert set(constants) <= set(reprotrain.layers.__all__)
    events = re.findall(r"^\| `([A-Z]\w+)` \|.*\|(.*)\|$", pages["docs/python.md"], re.MULTILINE)
    assert events
    for name, listed in events:
        known = getattr(reprotrain.events, name).model_fields.keys()
        assert set(re.findall(r"`(\w+)`", listed)) <= known, name


def test_the_calls_of_its_reference_are_still_taken(pages):
    page = pages["docs/api.md"]
    calls = [*blocks("text", page), *re.findall(r"^#### `(.*)`", page, re.MULTILINE)]
    for module in ("layers", "events"):
        listed = page.partition(f"\n## {module}")[2].partition("\n## ")[0]
        calls += [f"{module}.{call}" for call in re.findall(r"^- `(\w+\(.*?\))`:", listed, re.M)]
    assert len(calls) > 60
    for call in calls:
        name, _, parameters = call.partition("(")
        then = inspect.signature(
            eval(f"(lambda {parameters.rpartition(')')[0]}: None)", {"tf": tf})
        ).parameters
        now = dict(inspect.signature(pkgutil.resolve_name(f"reprotrain:{name}")).parameters)
        now.pop("self", None)
        for place, old in enumerate(then.values()):
            new = now[old.name]
            assert new.kind == old.kind, call
            assert old.kind != old.POSITIONAL_OR_KEYWORD or list(now)[place] == old.name, call
            assert old.default in (old.empty, ..., new.default), call
        added = [new for key, new in now.items() if key not in then]
        assert all(new.default is not new.empty or new.kind == new.VAR_KEYWORD for new in added), (
            call
        )


def test_its_recipes_claims_and_benchmarks_load(pages, tmp_path):
    file = tmp_path / "example.yml"
    guides = ("fine-tuning", "new-paper", "own", "paper", "plug-ins", "recipes", "verdicts")
    examples = blocks("yaml", *(pages[f"docs/{guide}.md"] for guide in guides))
    assert len(examples) == 14
    for example in examples:
        (name, entry), *_ = (content := yaml.safe_load(example)).items()
        if not isinstance(entry, dict):
            assert check_settings(content, name)
        elif entry.keys() & {"value", "floor"}:
            assert Claim.parse(entry, name)
        else:
            file.write_text(example)
            assert Catalogue(file).recipe(name).settings
    file.write_text(*blocks("yaml", pages["docs/benchmarks.md"]))
    assert len(select([file], [], include_convergence=False)) == 2


@pytest.fixture
def project(tmp_path):
    with chdir(tmp_path):
        yield reprotrain.Project.init(".")


def test_its_params_and_cluster_files_load(pages, project, monkeypatch):
    whole, datasets, studies, cluster = (
        example
        for page in ("reproducing", "data", "studies", "clusters")
        for example in blocks("yaml", pages[f"docs/{page}.md"])
    )
    Path("params.yaml").write_text(whole)
    params = read_params()
    assert params.lineage("tuned") == ["tuned", "b0"]
    assert params.settings("tuned")["epochs"] == 2
    assert params.settings("b0")["epochs"] == 30

    names = ["small", "ls-winner", *yaml.safe_load(studies)["studies"]["ls"]["experiments"]]
    experiments = {name: {"dataset": "scans"} for name in names}
    others = yaml.safe_dump({"start_from": {}, "experiments": experiments})
    Path("params.yaml").write_text(datasets + studies + others)
    params = read_params()
    assert params.datasets["scans"].format_arguments == {"held_out": ["p07", "p12"]}
    assert params.study("ls").winner == "ls-winner"

    pytest.importorskip("dask_jobqueue")
    monkeypatch.setattr(shutil, "which", str)  # This machine need not have Slurm.
    Path("cluster.yaml").write_text(cluster)
    settings = read_cluster_file(params)
    assert (settings.slurm.time, settings.slurm.listen) == ("08:00:00", "login-1.cluster")
    assert settings.stated_for(params, "small") == {"cores": 2, "memory": 32 * 10**9, "gpus": 0}


@pytest.mark.slow
def test_its_python_examples_run(pages, project, monkeypatch):
    """Each training is cut to two updates, and all stages and runs stay in this process."""
    short, whole_train = {"iterations": 2}, partial(reprotrain.train, in_process=True)

    def train(recipe=None, **options):
        return whole_train(
            recipe, **options | ({} if isinstance(recipe, reprotrain.Plan) else short)
        )

    def repro(*_):
        assert not re.search("(?m)^error: ", output := repro_in_process()), output

    monkeypatch.setattr(reprotrain, "train", train)
    monkeypatch.setattr(reprotrain, "make_plan", partial(reprotrain.make_plan, **short))
    for name in ("add", "add_study"):
        shortened = partialmethod(getattr(reprotrain.Project, name), **short)
        monkeypatch.setattr(reprotrain.Project, name, shortened)
    monkeypatch.setattr(Dvc, "run", repro)

    # The files and variables that the examples take for granted.
    images = np.random.default_rng(0).integers(256, size=(64, 8, 8), dtype="u1")
    labels = [0, 1] * 32
    for file in ("shoe.png", "coat.png", "more_pets/0/a.png", "more_pets/1/b.png"):
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[len(file)]).save(file)
    monkeypatch.setenv("HOME", str(project.root))
    Path("study").symlink_to(".")
    quickstart = yaml.safe_load(Path("params.yaml").read_text())["experiments"]["quickstart"]
    write_params(project.root, experiments={"quickstart": quickstart | {"overrides": short}})
    project.reproduce("quickstart")
    shutil.copytree(train(data=(images, labels), logs_path="pets").path, "logs/my-run")
    given = {name: getattr(reprotrain, name) for name in reprotrain.__all__}
    given |= {"reprotrain": reprotrain, "keras": keras, "images": images, "labels": labels}
    given |= {"test_images": 255 - images, "test_labels": labels}

    examples = doctest.DocTestParser().get_examples(
        "\n".join(blocks("pycon", pages["docs/api.md"]))
    )
    exec("".join(example.source for example in examples), names := dict(given))
    assert names["outcome"].finished
    project.remove(names["study"].name)  # Another page adds a study of that name.
    for page in ("README", "docs/data", "docs/formats", "docs/python", "docs/studies"):
        exec("".join(blocks("python", pages[f"{page}.md"])), names)
    assert names["rates"]
    assert all(variant.mean for variant in names["study"].variants)
