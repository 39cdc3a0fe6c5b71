import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprotrain.base.errors import InputError
from reprotrain.base.machine.worker_job import WorkerJob, launched_job
from reprotrain.data.sampling.order import StreamPart
from reprotrain.optim.lr_schedules import peak_rate
from tests.training import known_options, small_plan


def tf_config(cluster, index=0):
    task = {"type": "worker", "index": index}
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})}


OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
SLURM = {
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NODELIST": "n[08-09]",
    "SLURM_STEP_TASKS_PER_NODE": "2,1",
    "SLURM_NODEID": "1",
    "SLURM_LOCALID": "0",
}


@pytest.mark.parametrize(
    ("environment", "job"),
    [
        ({"TF_CONFIG": " ", "SLURM_NTASKS": "4"}, None),
        (tf_config({"worker": ["a:1"]}), None),
        (tf_config({"chief": ["a:1"], "worker": ["b:2"]}), WorkerJob(1, (("a", 1), ("b", 2)))),
        (
            OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "REPROTRAIN_PORT": "5"},
            WorkerJob(1, (("127.0.0.1", 5), ("127.0.0.1", 6))),
        ),
        (
            {"PMI_RANK": "0", "PMI_SIZE": "2", "MPI_LOCALNRANKS": "1", "REPROTRAIN_HOSTS": "a, b"},
            WorkerJob(0, (("a", 29700), ("b", 29701))),
        ),
        (SLURM, WorkerJob(2, (("n08", 29700), ("n08", 29701), ("n09", 29702)))),
    ],
)
def test_launchers(environment, job):
    assert launched_job(environment) == job


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"TF_CONFIG": "{"}, "TF_CONFIG: Expecting"),
        ({"TF_CONFIG": '{"cluster": {}}'}, "'task' is missing"),
        (tf_config({"worker": ["a:1", "b"]}), "'b' is not of the form host:port"),
        (tf_config({"worker": ["a:1", "a:1"]}), "an address of its own"),
        (tf_config({"worker": ["a:1"], "ps": ["b:1"]}), "type 'ps' is not supported"),
        (tf_config({"worker": ["a:1", "b:1"]}, index=2), "no worker 2 among 2"),
        (OPEN_MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "1"}, "set REPROTRAIN_HOSTS"),
    ],
)
def test_a_bad_job(environment, cause):
    with pytest.raises(InputError, match=cause):
        launched_job(environment)


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 9))
def test_the_workers_shares_make_up_the_stream(workers, turn, read):
    def positions(rank):
        share = StreamPart(rank, workers, turn)
        spans = (s for start in range(0, turn * read, read) for s in share.spans(start, read))
        return [position + n for position, length in spans for n in range(length)]

    stream = range(workers * turn * read)
    for rank in range(workers):
        assert positions(rank) == [p for p in stream if p // turn % workers == rank]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"workers": 3, "replicas": 4}, "--workers 2, or --replicas 3, for another"),
        ({"workers": 2}, "--replicas 2 --micro-batch-size 16"),
        ({"workers": 2, "gradient_accumulation_count": 6}, "count 3, for the same maths"),
        ({"workers": 4, "replicas": 4, "BN_span": 2}, "replicas / BN_span = 2"),
        ({"quantization_bits": 1, "block_size": 3200}, "cannot be combined"),
        ({"quantization_bits": "3"}, "1, 2, 4, 8, 16 or 32"),
        ({"block_size": 8}, "less than one update"),
    ],
)
def test_what_cannot_be_shared(settings, cause):
    with pytest.raises(InputError, match=cause):
        known_options(**settings)


def test_one_bit_replicas_on_fewer_workers_are_a_departure(tiny):
    (departure,) = small_plan(tiny, replicas=4, workers=2, quantization_bits=1).deviations
    assert (departure.recipe, departure.actual, departure.comparable) == (4, 2, False)
    assert not small_plan(tiny, replicas=4, workers=2).deviations


def test_only_maths_makes_a_run_another_one(tiny):
    def identity(**settings):
        return small_plan(tiny, replicas=2, **settings).identity(0)

    assert identity() == identity(workers=2, worker_timeout=5)
    assert identity(block_size=16) != identity(block_size=16, workers=2)


def test_under_block_momentum_the_rate_is_that_of_one_workers_batch():
    assert peak_rate(known_options(replicas=8, workers=8, block_size=512)) == 32 * 2**-6


def test_a_block_or_warm_start_that_outlasts_the_run_is_named(tiny):
    for key, settings in {
        "block_size": {"block_size": 97},
        "quantization_bits": {"quantization_bits": 1, "warm_start_samples": 96},
    }.items():
        assert "the run ends" in small_plan(tiny, replicas=2, workers=2, **settings).unused[key]
