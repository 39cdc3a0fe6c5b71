"""`add --vary` and `remove`: what they write into params.yaml, and what they refuse."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from reprotrain import InputError
from reprotrain.cli.main import main
from reprotrain.project.params import check_name, read_params
from reprotrain.project.paths import HERE
from reprotrain.project.stored_runs import STORE
from reprotrain.project.studies.grid import as_word, parse_varied, variant_names
from reprotrain.runs.folder import RunFolder
from tests.processes import run
from tests.projects import append, write_params
from tests.studies.made_up import pretend_to_run

GRID = "--name g --vary momentum=0.9,0.5,0 --vary batch_norm=false,true"
scalars = st.text("ab01.:,-_ '\"[]{}#é", max_size=5)
plain_data = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(scalars, inner, max_size=2)
)


def add(line):
    main(["add", "fashion_resnet8", *shlex.split(line)])
    return read_params()


def overrides(params):
    return [tuple(entry.overrides.values()) for entry in params.experiments.values()]


def test_a_grid_is_plain_experiments_in_the_order_given(project, capsys):
    append(HERE.params, "# My own note\n")
    params = add(f"{GRID} --epochs 2")
    assert overrides(params) == [(m, n, 2) for m in (0.9, 0.5, 0) for n in (False, True)]
    assert list(params.experiments)[1] == "g-momentum_0p9-batch_norm_true"
    assert params.study("g").experiments == tuple(params.experiments) == tuple(params.chosen(["g"]))
    assert {entry.seeds for entry in params.experiments.values()} == {(1, 2, 3)}
    assert "# My own note" in HERE.params.read_text()
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert first == "6 variants x 3 seeds = 18 runs."
    assert second.startswith("Cost: 360,000 images, or 36 passes over the data.")


def test_one_at_a_time_changes_one_option_from_the_first_values(project):
    params = add(f"{GRID} --one-at-a-time")
    assert overrides(params) == [(0.9, False), (0.5, False), (0, False), (0.9, True)]


def test_a_dry_run_writes_nothing_and_no_heavy_library_is_loaded(project):
    before = HERE.params.read_bytes()
    script = (
        "import sys; from reprotrain.cli.main import main; main(sys.argv[1:]); "
        "print({'tensorflow', 'pandas', 'matplotlib', 'dvc'} & {*sys.modules})"
    )
    line = ["add", "fashion_resnet8", *GRID.split(), "--dry-run"]
    assert run([sys.executable, "-c", script, *line], project.root).endswith("=true\nset()\n")
    assert HERE.params.read_bytes() == before


def test_lists_old_names_and_numpys_numbers_can_be_varied(project):
    vary = {"learning-rate-schedule": [[0.5, 0.75], []], "batch_size": np.array([8, 16])}
    added = project.add_study("fashion_resnet8", vary, one_at_a_time=True, lr_schedule="stepped")
    assert added.experiments[1] == "fashion_resnet8-learning_rate_schedule_none-micro_batch_size_8"
    assert [variant.options for variant in project.study(added.name).variants] == [
        {"learning_rate_schedule": steps, "micro_batch_size": size}
        for steps, size in [([0.5, 0.75], 8), ([], 8), ([0.5, 0.75], 16)]
    ]


def test_values_are_read_as_yaml():
    steps = "steps=[{pad: {pixels: 4}}, mirror], [], null,nets:small"
    assert parse_varied([steps, "--rate = 1e-4, 0.10,"]) == {
        "steps": [[{"pad": {"pixels": "4"}}, "mirror"], [], None, "nets:small"],
        "rate": ["1e-4", "0.10"],
    }


@given(st.lists(plain_data, min_size=2, max_size=4, unique_by=json.dumps))
def test_any_plain_values_are_read_back_and_get_distinct_legal_names(values):
    assert parse_varied([f"key={json.dumps(values)[1:-1]}"]) == {"key": values}
    names = variant_names("study", [{"key": value} for value in values])
    assert len({name.casefold() for name in names}) == len(values)
    for name in names:
        check_name(name, "a test")


def test_values_make_readable_names():
    texts = ["0.1", "-0.5", "2.0", "10.05", "1e-05", "nets:small", '[{"pad": 4}, "mirror"]']
    words = ["0p1", "m0p5", "2", "10p05", "1e-05", "nets_small", "pad_4_mirror"]
    assert list(map(as_word, texts)) == words
    with pytest.raises(InputError, match="ls_0p1 would do"):
        check_name("ls_0.1", "--name")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--vary momentum", "expected KEY=A,B,C"),
        ("--vary momentum=0.9", "two values or more"),
        ("--vary momentum=0.9,0.90", "value '0.90' twice"),
        ("--vary momentum=0.9,fast", "momentum = 'fast'"),
        ("--vary momentum=0.9,,0.5", "not valid YAML"),
        ("--vary 'momentum=&a 0.9,*a'", "value '0.9' twice"),
        (f"--vary momentum={'[' * 999}", "32 levels"),
        ("--vary momentun=0,0.9", "nearest known one is 'momentum'"),
        ("--vary max_steps=1,2", "iterations"),
        ("--vary lr=0.1,0.2 --abs-learning-rate 1", "abs_learning_rate is given twice"),
        ("--vary seed=1,2", "goes under seeds"),
        ("--vary dataset=mnist,cifar-10", "goes under datasets"),
        ("--vary epochs=1,2 --epochs 3", "epochs is given twice"),
        ("--vary batch_size=4,8 --vary micro_batch_size=4,8", "given twice"),
        ("--vary lars_eeta=0.1,0.2", "would change nothing, because optimiser is momentum"),
        ("--vary epochs=1,0.00001", "adding fashion_resnet8-epochs_1e-05: .*too few updates"),
        (" ".join(f"--vary k{n}=1,2,3,4,5,6,7,8,9,10" for n in range(9)), "1,000,000,000 variants"),
        (f"--vary epochs=1,2 --seeds {' '.join(map(str, range(501)))}", "1,002 runs"),
        ("--one-at-a-time", "needs --vary"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_studies_are_refused_and_nothing_is_written(project, capsys, line, message):
    before = HERE.params.read_bytes()
    with pytest.raises(SystemExit, match="2"):
        add(line)
    assert re.search(message, capsys.readouterr().err)
    assert HERE.params.read_bytes() == before


def test_more_values_extend_a_study_and_other_settings_do_not_replace_it(project):
    add("--name s --vary epochs=1,2")
    assert add("--name s --vary epochs=2,3").study("s").experiments == tuple(
        f"s-epochs_{n}" for n in (1, 2, 3)
    )
    with pytest.raises(InputError, match="already has another 's-epochs_1'"):
        project.add_study("fashion_resnet8", {"epochs": [1, 4]}, name="s", momentum=0.5)
    with pytest.raises(InputError, match="already has a study 's'"):
        project.add("fashion_resnet8", name="s")


def test_finished_runs_are_counted_and_give_the_cost_a_duration(project, capsys):
    plain = {"recipe": "fashion_resnet8", "dataset": "fashion-mnist-sample", "seeds": [1, 2]}
    write_params(project.root, datasets={"fashion-mnist-sample": {}}, experiments={"plain": plain})
    pretend_to_run("plain", [85, 86])
    for folder in map(RunFolder, HERE.runs.glob("plain/*")):
        folder.record().changed(training_seconds=30).save(folder.record_file)
        STORE.add(folder)
    add("--vary label_smoothing=0,0.1")
    printed = capsys.readouterr().out
    assert "6 runs. Finished already: 2. To train: 4." in printed
    assert "about 3 min in all" in printed
    assert "training itself takes about 2 min" in printed


def test_removing_a_study_keeps_what_another_has(project):
    add("--name s --vary epochs=1,2,3")
    studies = yaml.safe_load(HERE.params.read_text())["studies"]
    write_params(
        project.root, studies=studies | {"t": {"experiments": ["s-epochs_2", "s-epochs_3"]}}
    )
    pretend_to_run("s-epochs_1", [1, 2, 3])
    assert project.remove("s") == ["s-epochs_1"]
    assert not Path("outputs/runs/s-epochs_1").exists()
    assert list(read_params().studies) == ["t"]
    project.remove("s-epochs_2")  # One variant is no study.
    assert (project.experiments, read_params().studies) == (["s-epochs_3"], {})


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"experiments": ["s-epochs_1"]}, "at least 2"),
        ({"experiments": ["s-epochs_1", "s-epochs_1"]}, "listed twice"),
        ({"experiments": ["s-epochs_1", "s-epoch_2"]}, "unknown experiment 's-epoch_2'"),
        ({"experiment": []}, "unknown key 'experiment'"),
    ],
)
def test_a_bad_entry_is_named_and_can_be_removed(project, study, message):
    add("--name s --vary epochs=1,2")
    write_params(project.root, studies={"s": study})
    with pytest.raises(InputError, match=f"studies.s: .*{message}"):
        read_params()
    project.remove("s")
    assert read_params().studies == {}
