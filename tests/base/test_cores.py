import os
from itertools import count, islice
from threading import Event

import pytest

from reprotrain.base.cores import parallel_map, usable_cores


def test_results_keep_their_order_and_the_input_is_read_only_so_far_ahead():
    second_is_done, numbers = Event(), count()

    def square(number):
        if number == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return number**2

    results = parallel_map(square, numbers, threads=2, read_ahead=3)
    assert list(islice(results, 4)) == [0, 1, 4, 9]
    assert next(numbers) == 4 + 3


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_cores_that_the_process_may_not_use_do_not_count():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)
