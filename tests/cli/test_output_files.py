"""Commands that write where the user says replace their own earlier output, and nothing else."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image

from reprotrain import InputError, Run
from reprotrain.base.documents import digest
from reprotrain.base.written import RECORD_NAME
from tests.processes import ROOT
from tests.sources import write_classes
from tests.training import small_run

TRAIN = "train --model tests.nets:small --micro-batch-size 8 --iterations 2 --logs-path run"


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def refuses(cli, line, file, *arguments):
    """The command must name `file` and leave everything as it is."""
    before = contents(".")
    assert file in cli(line, *arguments, status=2)
    assert contents(".") == before


@pytest.mark.parametrize("name", ["plan.json", "training.csv", "log.txt", "arguments.json"])
def test_train_writes_over_no_file_of_the_users(cli, tiny_source, name):
    Path("run").mkdir()
    Path("run", name).write_text("{}")
    for line in (TRAIN, f"{TRAIN} --restart"):
        refuses(cli, line, f"run/{name} would be lost", "--data-dir", tiny_source)


@pytest.mark.slow
def test_restart_keeps_what_the_user_added_or_edited(cli, tiny_source):
    cli(TRAIN, "--data-dir", tiny_source)
    shutil.copyfile("run/ckpt-0.safetensors", "run/ckpt-best.safetensors")
    cli(TRAIN, "--restart --data-dir", tiny_source)
    assert not [*Path("run").glob("*.edited-*")]
    Path("run/training.csv").write_text("mine")
    refuses(cli, f"{TRAIN} --restart", "training.csv would be lost", "--data-dir", tiny_source)
    Path("run/training.csv").unlink()
    for name in ("validation.csv", "weights.safetensors"):
        Path("run", name).write_text("mine")
    cli(TRAIN, "--restart --data-dir", tiny_source)
    assert [file.read_text() for file in Path("run").glob("*.edited-*")] == ["mine", "mine"]
    assert Path("run/ckpt-best.safetensors").is_file()


def test_a_table_replaces_only_our_own(cli, finished):
    Image.new("L", (8, 8)).save("a.png")
    Path("labels.csv").write_text("file,class\n")
    refuses(cli, "predict --csv labels.csv", "labels.csv would be lost", finished, "a.png")
    Path("new.csv").touch()
    for top in (1, 2):
        cli(f"predict --top {top} --csv new.csv", finished, "a.png")
    assert "class_2" in Path("new.csv").read_text()
    assert {path.name for path in Path().iterdir()} == {"a.png", "labels.csv", "new.csv"}
    Path("new.csv").write_text("corrected")
    refuses(cli, "predict --csv new.csv", "new.csv would be lost", finished, "a.png")


def test_an_export_replaces_only_an_unchanged_export(cli, finished):
    refuses(cli, "export --output m.onnx", "not a .onnx file", finished)
    cli("export", finished)
    # As an earlier release left it.
    Path("saved_model", RECORD_NAME).unlink()
    seal = f"<!-- An export replaces this card only while it is unedited: {digest('a')[:16]} -->"
    Path("saved_model/README.md").write_text(f"a\n{seal}\n")
    cli("export", finished)
    cli("export", finished)
    for name in ("assets/vocabulary.txt", "README.md"):
        Path("saved_model", name).write_text("mine")
        refuses(cli, "export", f"also holds {name}", finished)
        Path("saved_model", name).unlink()
    Path("theirs").mkdir()
    Path("theirs/saved_model.pb").write_text("a model that Keras exported")
    refuses(cli, "export --output theirs", "also holds saved_model.pb", finished)


@pytest.mark.slow
def test_weights_are_served_only_by_the_model_that_trained_them(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Path(shutil.copyfile(ROOT / "tests/nets.py", "served_nets.py"))
    run = Run(small_run(tiny, tmp_path / "run", model="served_nets:small").path)
    images = tiny.split("validation").images
    run.predict(images)
    model.write_text(model.read_text().replace('"relu"', '"tanh"'))
    for use in (
        run.predict,
        run.preprocess,
        lambda _: run.keras_model(),
        lambda _: run.export("m"),
    ):
        with pytest.raises(InputError, match="only in the model that trained them"):
            use(images)
    assert not Path("m").exists()


@pytest.mark.slow
def test_an_export_classifies_a_turned_photo_and_a_deep_scan_as_predict_does(cli):
    write_classes(Path("photos"), {"cat": 10, "dog": 10})
    values = np.random.default_rng(0).integers(0, 3000, (12, 20), np.uint16)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    files = [Path("photos/cat/turned.png"), Path("photos/cat/scan.png")]
    Image.fromarray((values // 12).astype(np.uint8)).save(files[0], exif=exif)
    Image.fromarray(values).save(files[1])
    cli(TRAIN, "--image-size 8 --data-dir photos")
    cli("export run")
    model = tf.saved_model.load("saved_model")
    result = model.classify([file.read_bytes() for file in files])
    np.testing.assert_allclose(result["probabilities"], Run("run").probabilities(files), atol=1e-5)


def test_a_contact_sheet_replaces_only_our_own(cli, tiny_source):
    for _ in range(2):
        cli("inspect --sheet sheet.png", tiny_source)
    Image.new("L", (8, 8)).save("sheet.png")
    refuses(cli, "inspect --sheet sheet.png", "sheet.png would be lost", tiny_source)


def test_benchmarks_replace_only_their_own_results(cli):
    Path("spec.yml").write_text("quick: {cmd: echo hello}")
    cli(line := "benchmark --spec spec.yml --log-dir out")
    Path("out", RECORD_NAME).unlink()  # As an earlier release left it.
    cli(line)
    cli(line)
    for name in ("benchmark_results.csv", "1-quick.log"):
        Path("out", name).write_text("mine")
        refuses(cli, line, f"{name} would be lost")
        Path("out", name).unlink()
