"""Weights that a run does not train are stored once, and no others can stand in for them."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import reprotrain
from reprotrain.base.errors import InputError
from reprotrain.engine.checkpointer import write_weights
from reprotrain.engine.planning import make_plan
from reprotrain.models.pretrained.architectures import published_weights
from reprotrain.project.scaffold import create_project
from reprotrain.runs.engine_files.checkpoints import read_any_weights
from reprotrain.runs.events import CheckpointSaved
from reprotrain.runs.folder import RunFolder
from reprotrain.runs.references import copy_whole, published_reference
from reprotrain.trainers.builtin.engine_options import starting_files
from reprotrain.trainers.builtin.seen_start import why_seen
from reprotrain.trainers.builtin.training import train
from tests.processes import DVC, run
from tests.projects import repro, write_params
from tests.published import write_vit
from tests.training import assert_same_run, known_options, small_plan

# The backbone takes about 3 MB.
FROZEN = {"variable_filter": ["head", "blocks/1/mlp/norm"], "micro_batch_size": 32, "epochs": 3}
FROZEN |= {"weight_avg_exp": [0.5], "weight_avg_ema": [0.5]}


def test_a_file_that_refers_to_a_published_model_opens_only_with_that_model(tmp_path):
    write_vit(folder := tmp_path / "model")
    source, path = str(folder), tmp_path / "weights.safetensors"
    own = {"head/bias": np.ones(3, np.float32), "norm/beta": np.zeros(8, np.float32)}
    weights = published_weights(source) | own
    options = known_options(init_path=source)
    write_weights(path, weights, 1, "abc", options, omit=published_reference(source))
    assert load_file(path).keys() == own.keys()
    np.testing.assert_equal(read_any_weights(path), weights)
    assert starting_files(str(path)) == [path, *starting_files(source)]
    write_vit(folder, seed=1)
    with pytest.raises(InputError, match=f"refers to {folder}, which now has other weights"):
        read_any_weights(path)
    shutil.rmtree(folder)
    with pytest.raises(InputError, match=f"refers to {folder}, and .* is missing"):
        read_any_weights(path)


@pytest.mark.slow
def test_a_probe_finds_its_models_folder_from_outside_its_home(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("REPROTRAIN_CACHE", str(tmp_path / "cache"))
    write_vit(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    settings = {"init_path": "model", "linear_probe": True, "linear_probe_c": 1.0}
    plan = make_plan(None, settings, tiny.manifest.summary)
    train(plan, tiny, folder := RunFolder(tmp_path / "probe"), 1, code="test")
    probe, weights = reprotrain.load_run(folder.path), read_any_weights(folder.weights)
    monkeypatch.chdir(folder.path)
    np.testing.assert_equal(probe.weights(), weights)


def test_a_pretrained_resnets_weights_pass_on_a_stated_preprocessing(tmp_path):
    stated = {"input_mean": (0.5, 0.5, 0.5), "keep_proportions": False, "normalise_input": True}
    options = known_options("imagenet", resnet_variant="torchvision", **stated)
    write_weights(path := tmp_path / "weights.safetensors", {}, 1, "ab", options)
    later = known_options("imagenet", init_path=str(path))
    assert {key: getattr(later, key) for key in stated} == stated


class StoppedError(Exception):
    pass


def stop_at_the_second_checkpoint(event):
    if isinstance(event, CheckpointSaved) and event.iteration == 6:
        raise StoppedError


@pytest.mark.slow
def test_frozen_weights_are_stored_once_and_a_resumed_run_is_the_same(tiny, tmp_path):
    write_vit(tmp_path / "model", width=192)
    plan = small_plan(tiny, init_path=str(tmp_path / "model"), model_size="192x2x2x576", **FROZEN)
    data = tiny.manifest.summary
    whole, resumed = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "resumed")
    train(plan, tiny, whole, 1, code="test")
    with pytest.raises(StoppedError):
        train(plan, tiny, resumed, 1, code="test", listeners=[stop_at_the_second_checkpoint])
    for folder, holder in ((whole, whole.weights), (resumed, resumed.frozen_file)):
        assert [f for f in folder.path.rglob("*") if f.stat().st_size > 200_000] == [holder]
        early = folder.checkpoint("ckpt-3")
        assert starting_files(str(early)) == [early, holder]
        assert read_any_weights(early).keys() == load_file(whole.weights).keys()
    train(plan, tiny, resumed, 1, code="test")
    assert "Restoring" in resumed.log.read_text()
    assert_same_run(resumed.path, whole.path)
    assert not resumed.scratch.exists()

    # A whole copy is still traced to its run, which trained on what a later one holds out.
    copy_whole(whole.checkpoint("ckpt-3"), copy := tmp_path / "copy.safetensors")
    later = make_plan(None, {"init_path": str(copy), "held_out": "10%"}, data, store=tiny)
    assert "were trained on" in why_seen(later, {}, [whole], tiny.folder.parent)

    shutil.rmtree(tmp_path / "model")
    np.testing.assert_equal(read_any_weights(whole.checkpoint("ckpt-9")), load_file(whole.weights))
    write_weights(whole.weights, {"norm/beta": np.zeros(192)}, 9, "ab", plan.options)
    with pytest.raises(InputError, match="which now has other weights"):
        read_any_weights(whole.checkpoint("ckpt-9"))
    whole.weights.unlink()
    with pytest.raises(InputError, match=r"weights\.safetensors, which is missing"):
        read_any_weights(whole.checkpoint("ckpt-9"))


@pytest.mark.slow
def test_a_checkpoint_starts_another_experiment_and_survives_a_push(tiny_source, tmp_path):
    create_project(project := tmp_path / "project")
    write_vit(tmp_path / "model", width=192)
    first = FROZEN | {"init_path": str(tmp_path / "model")}
    (project / "configs/recipes/mine.yml").write_text(
        f"first: {first}\nsecond: {{init_path: ckpt-3, iterations: 1, image_size: 8}}\n"
    )
    write_params(
        project,
        datasets={"tiny": {"data_dir": str(tiny_source)}},
        experiments={
            n: {"recipe": n, "dataset": "tiny", "seeds": [1]} for n in ("first", "second")
        },
        start_from={"second": "first"},
    )
    run([*DVC, "config", "cache.type", "symlink"], project)
    repro(project, "train@second")
    run([*DVC, "remote", "add", "-d", "shelf", tmp_path / "shelf"], project)
    run([*DVC, "push", "train@first", "train@second"], project)
    clone = tmp_path / "clone"
    shutil.copytree(project, clone, ignore=shutil.ignore_patterns("outputs", "cache", "tmp"))
    shutil.rmtree(tmp_path / "model")
    run([*DVC, "pull", "train@first", "train@second"], clone)
    early = read_any_weights(clone / "outputs/runs/first/seed-1/ckpt-3")
    start = load_file(clone / "outputs/runs/second/seed-1/ckpt-0.safetensors")
    assert start.pop("embedding/positions").shape == (5, 192)
    np.testing.assert_equal(start, {name: early[name] for name in start})
