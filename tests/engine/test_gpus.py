"""Finding, hiding and describing GPUs, on stand-in cards."""

import pytest
import tensorflow as tf

from reprotrain.base.errors import InputError
from reprotrain.base.machine.nvidia import NvidiaDriver
from reprotrain.base.machine.worker_job import WorkerJob
from reprotrain.engine.placement import devices, gpus
from reprotrain.engine.placement.device_use import using_devices
from reprotrain.engine.placement.devices import (
    Machine,
    configure_devices,
    find_machine,
    first_gpu_number,
    hide_others_gpus,
    open_devices,
    restart_on_own_gpus,
)
from tests.processes import CLI, ROOT, run
from tests.stand_in_gpus import GIB, HAS_CUDA_LIBRARIES, install_cards, opened_cards
from tests.training import known_options
from tests.workers import command


def job(rank, size):
    return WorkerJob(rank, tuple(("node", 1000 + n) for n in range(size)))


@pytest.mark.parametrize(("capability", "fast"), [((7, 5), False), ((8, 0), True)])
def test_a_machine_is_described_without_opening_a_card(monkeypatch, capability, fast):
    install_cards(monkeypatch, 8, capability)
    machine = find_machine("auto")
    assert (machine.kind, machine.capacity, machine.bfloat16_is_fast) == ("GPU", 8, fast)
    assert 38 * GIB < machine.memory < 39 * GIB
    assert not devices.runtime_has_started()


@pytest.mark.parametrize(
    ("cards", "expected", "sharers"),
    [
        (4, [[0], [1], [2], [3]], [1] * 4),
        (4, [[0, 1], [2, 3]], [1, 1]),
        (2, [[0], [1], [0]], [2, 1, 2]),
    ],
)
def test_each_worker_opens_only_its_own_cards(monkeypatch, cards, expected, sharers):
    for rank, own in enumerate(expected):
        with monkeypatch.context() as patch:
            install_cards(patch, cards)
            whole, position = find_machine("auto"), job(rank, len(expected))
            hide_others_gpus("auto", len(expected), position if rank else None)
            assert opened_cards() == own
            machine = find_machine("auto", position)
            restart_on_own_gpus(machine)
            assert (opened_cards(), first_gpu_number(machine)) == (own, 0)
            assert machine.memory == whole.memory // sharers[rank]


@pytest.mark.parametrize(("rank", "opened"), [(0, [0]), (2, [0, 1, 2, 3])])
def test_a_card_in_use_is_never_renumbered(monkeypatch, rank, opened):
    install_cards(monkeypatch, 4)
    monkeypatch.setattr(devices, "runtime_has_started", lambda: True)
    restart_on_own_gpus(machine := find_machine("auto", job(rank, 4)))
    assert (opened_cards(), first_gpu_number(machine)) == (opened, rank)


def test_a_run_on_the_cpu_opens_no_card(monkeypatch):
    install_cards(monkeypatch, 2)
    assert opened_cards() == [0, 1]
    with using_devices(known_options(device="cpu")):
        assert opened_cards() == []
    with pytest.raises(InputError, match="has hidden its GPUs"):
        find_machine("gpu")


def test_configuring_a_cpu_hides_the_cards(monkeypatch):
    install_cards(monkeypatch, 2)
    configure_devices(find_machine("cpu"), 1, 1)
    assert opened_cards() == []


def test_devices_that_came_too_late_are_warned_of(warned):
    assert len(set(open_devices(Machine("CPU", 6, 0), 6, 6))) == 4
    assert "4 devices stand for the 6" in warned.text


def test_an_unusable_card_is_warned_of_unless_the_user_chose_the_cpu(monkeypatch, warned):
    install_cards(monkeypatch, 1, usable=False)
    monkeypatch.setattr(gpus, "_logged_problems", lambda: "")
    with pytest.raises(InputError, match=r"cannot use this machine's A100.*`gpu` extra"):
        find_machine("gpu")
    find_machine("cpu")
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        find_machine("auto")
    assert not warned.text
    assert find_machine("auto").kind == "CPU"
    assert "cannot use this machine's A100" in warned.text


def test_a_broken_driver_is_named_only_where_there_is_a_card(monkeypatch, tmp_path):
    install_cards(monkeypatch, 0)
    monkeypatch.setattr(gpus, "nvidia_driver", lambda: NvidiaDriver(failure="it is old"))
    monkeypatch.setattr(gpus, "_DEVICE_FOLDER", tmp_path)
    assert gpus.why_cards_are_unused() is None
    (tmp_path / "nvidia0").touch()
    assert "has an NVIDIA card, but it is old" in gpus.why_cards_are_unused()


@pytest.mark.parametrize(
    ("capability", "strict", "tf32"),
    [((8, 0), False, "on"), ((8, 0), True, "off"), ((7, 0), False, "off")],
)
def test_the_setup_names_the_cards_and_tf32(monkeypatch, capability, strict, tf32):
    install_cards(monkeypatch, 4, capability)
    monkeypatch.setattr(gpus, "library_versions", lambda: ("12.9", "9.10.2"))
    monkeypatch.setattr(gpus, "ptxas_version", lambda: "12.9.86")
    with using_devices(known_options(precision="32.32", strict_precision=strict)):
        setup = gpus.gpu_setup(["GPU:0", "GPU:0", "GPU:1"])
    versions = "driver 570.86, CUDA 12.9, cuDNN 9.10.2, ptxas 12.9.86"
    assert str(setup) == f"2 x A100 ({versions}, TF32 {tf32})"
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    assert gpus.gpu_setup(["CPU:0"]) is None


@pytest.fixture
def two_cards(stand_in_driver, monkeypatch):
    """New processes, with an unchanged TensorFlow, meet cards that fail when they are opened."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_driver.parent))
    monkeypatch.setenv("STAND_IN_CARDS", "2")


@pytest.mark.slow
@pytest.mark.usefixtures("two_cards")
def test_a_plan_takes_the_cards_with_the_extra_and_warns_without_it(tmp_path):
    output = run([*CLI, "plan", "--config", "fashion_resnet8"], tmp_path)
    warning = "warning: TensorFlow cannot use this machine's Stand-in A100 (it logs: Could not load"
    assert ("GPU:0" in output) == HAS_CUDA_LIBRARIES
    assert output.count(warning) == (0 if HAS_CUDA_LIBRARIES else 1)


@pytest.mark.slow
@pytest.mark.usefixtures("two_cards")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_training_on_the_cpu_leaves_the_cards_alone(tiny_source, tmp_path, workers):
    keras_model = {"model": "tests.nets:small", "model_size": None}
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    line = command(tiny_source, device="cpu", replicas=2, workers=workers, **keras_model)
    assert "Stand-in" not in run(line, tmp_path)
