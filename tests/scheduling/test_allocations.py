"""How runs divide stand-in machines, and the locks and queue that hold them to it."""

import os
from contextlib import suppress
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.engine import registry
from reprotrain.engine.placement import devices
from reprotrain.engine.placement.devices import Machine
from reprotrain.project.parallel import reservations
from reprotrain.project.parallel.queue_positions import QueuePosition, as_first_begun
from reprotrain.project.parallel.reservations import try_to_reserve
from reprotrain.scheduling.flow_phases import groups_of_like_size, queue_positions
from reprotrain.trainers.allocations import (
    Allocation,
    ResourceRequest,
    Resources,
    allocate,
    runs_at_once,
)
from reprotrain.trainers.builtin import resource_needs
from tests.training import small_plan

GIB = 2**30
SMALL, ON_A_GPU = ResourceRequest(2 * GIB), ResourceRequest(4 * GIB, fewest_gpus=1, most_gpus=1)
TWO_CORES, SIXTEEN_CORES = Resources(2, 16 * GIB), Resources(16, 64 * GIB)
ONE_GPU, EIGHT_GPUS = Resources(16, 64 * GIB, 1), Resources(64, 512 * GIB, 8)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("resources", "needs", "cores", "gpus"),
    [
        (TWO_CORES, SMALL, [2], [0]),
        (TWO_CORES, SMALL, [1, 1, 2], [0] * 3),
        (TWO_CORES, SMALL, [1, 1, 1, 1], [0] * 4),
        (TWO_CORES, ResourceRequest(4 * GIB, processes=2), [2, 2], [0] * 2),
        (Resources(2, 4 * GIB), SMALL, [2, 2, 2], [0] * 3),
        (Resources(2, GIB), SMALL, [2, 2], [0] * 2),
        (SIXTEEN_CORES, SMALL, [6, 5, 5], [0] * 3),
        (SIXTEEN_CORES, SMALL, [1] * 16 + [8, 8], [0] * 18),
        (SIXTEEN_CORES, ResourceRequest(12 * GIB), [4, 4, 4, 4, 16], [0] * 5),
        (ONE_GPU, ON_A_GPU, [16, 16, 16], [1, 1, 1]),
        (ONE_GPU, ResourceRequest(8 * GIB, 2, fewest_gpus=2, most_gpus=2), [16, 16], [1, 1]),
        (EIGHT_GPUS, ON_A_GPU, [8] * 8 + [32, 32], [1] * 10),
        (EIGHT_GPUS, ON_A_GPU._replace(most_gpus=4), [8] * 8 + [32, 32], [1] * 8 + [4, 4]),
        (EIGHT_GPUS, ResourceRequest(GIB, fewest_gpus=4, most_gpus=4), [32, 32, 64], [4, 4, 4]),
        (EIGHT_GPUS._replace(memory=12 * GIB), ON_A_GPU, [32, 32, 64], [1, 1, 1]),
    ],
)
def test_allocations_of_stand_in_machines(resources, needs, cores, gpus):
    assert allocate(resources, needs, len(cores)) == list(map(Allocation, cores, gpus))


@given(st.integers(1, 64), st.lists(st.integers(1, 80), min_size=2, max_size=9), st.integers(1, 99))
def test_any_runs_that_find_cores_together_fit_in_memory(cores, sizes, runs):
    machine, free, used = Resources(cores, 100 * GIB), cores, 0
    for size in sizes:
        allocations = allocate(machine, ResourceRequest(size * GIB), runs)
        assert (
            sum(s.cores for s in allocations[: runs_at_once(machine, ResourceRequest(size * GIB))])
            == cores
        )
        if (least := min(one.cores for one in allocations)) <= free:
            free, used = free - least, used + size
    assert used <= 80


@pytest.mark.parametrize(("on_each", "fewest"), [(GIB, 1), (8 * GIB, 2), (15 * GIB, 4)])
def test_shards_share_a_gpu_as_far_as_its_memory_goes(tiny, monkeypatch, on_each, fewest):
    described = SimpleNamespace(devices=4, facts={"memory_bytes": on_each})
    backend = SimpleNamespace(describe=lambda: described)
    monkeypatch.setattr(registry, "backend_for", lambda *_: backend)
    monkeypatch.setattr(devices, "find_machine", lambda _: Machine("GPU", 8, 16 * GIB))
    resources, needs = resource_needs.measure_demand(small_plan(tiny), cores=64)
    assert (resources.gpus, needs.fewest_gpus, needs.most_gpus) == (8, fewest, 4)


def test_no_core_or_gpu_is_reserved_twice(monkeypatch):
    monkeypatch.setattr(reservations, "core_numbers", lambda: [2, 3, 6, 7])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, GPU-ab")
    first, second = (try_to_reserve(Allocation(1, 1), gpus=2) for _ in range(2))
    assert (first.cores, first.gpus, second.cores, second.gpus) == ([2], ["5"], [3], ["GPU-ab"])
    assert try_to_reserve(Allocation(1, 1), gpus=2) is try_to_reserve(Allocation(3)) is None
    first.close()
    third = try_to_reserve(Allocation(3, 1), gpus=2)
    confined = []
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, c: confined.extend(c), raising=False)
    third.confine()
    assert (confined, os.environ["CUDA_VISIBLE_DEVICES"]) == ([2, 6, 7], "5")


def test_a_gpu_is_locked_by_its_identity_whatever_its_name(stand_in_driver, monkeypatch):
    monkeypatch.setattr(reservations, "core_numbers", lambda: range(8))
    monkeypatch.setattr(reservations, "gpu_uuids", reservations.gpu_uuids.__wrapped__)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_driver.parent))
    monkeypatch.setenv("STAND_IN_CARDS", "2")
    monkeypatch.setenv("STAND_IN_MIG", "1")

    def reserve(visible, first_card=0):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        monkeypatch.setenv("STAND_IN_FIRST", str(first_card))
        return try_to_reserve(Allocation(1, 1), gpus=1)

    by_number = reserve("0")
    assert reserve("GPU-0") is None
    other_instance, in_a_container = reserve("GPU-1"), reserve("0", first_card=2)
    assert (by_number.gpus, other_instance.gpus, in_a_container.gpus) == (["0"], ["GPU-1"], ["0"])


def test_an_interrupted_command_keeps_the_order_that_it_began_with():
    def order(command, waiting, interrupted=True):
        with suppress(KeyboardInterrupt), as_first_begun(command, waiting) as found:
            if interrupted:
                raise KeyboardInterrupt
        return found

    assert order("a", [1, 2, 3]) == order("a", [2, 3]) == [1, 2, 3]
    assert order("b", [3]) == [3]
    assert order("b", [2, 3]) == order("b", [3], interrupted=False) == [2, 3]
    assert order("b", [3]) == [3]


def test_experiments_of_like_size_start_together():
    groups = groups_of_like_size({"a": 10, "long": 500, "b": 19, "c": 12, "short": 9})
    assert list(groups) == [["a", "b", "c"], ["long"], ["short"]]
    positions = queue_positions(["a", "b", "c"], {"a": 3, "b": 2, "c": 1}, at_once=2)
    assert positions == {
        "a": QueuePosition(0, 2),
        "b": QueuePosition(3, 0),
        "c": QueuePosition(0, 0),
    }
