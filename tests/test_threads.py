"""The runtime's threads."""

import threading

import pytest

from sparse_ad.runtime import Runtime, serial_blas


def test_nested_work_finishes_in_order_on_no_more_threads_than_asked_for():
    runtime, threads = Runtime(3), set()

    def inner(item):
        threads.add(threading.get_ident())
        return item

    with serial_blas:
        rows = runtime.map(lambda row: runtime.map(inner, range(row, row + 50)), range(20))
    assert rows == [list(range(row, row + 50)) for row in range(20)]
    assert len(threads) <= 3


def test_tasks_run_at_once_and_no_thread_outlives_them():
    before, meeting = threading.active_count(), threading.Barrier(3, timeout=30)
    assert sorted(Runtime(3).map(lambda _: meeting.wait(), range(3))) == [0, 1, 2]
    assert threading.active_count() <= before


def test_the_first_error_is_raised_and_stops_the_rest():
    begun = []

    def fail(item):
        begun.append(item)
        if item >= 5:
            raise ValueError(f"item {item}.")

    with pytest.raises(ValueError, match=r"item 5\."):
        Runtime(3).map(fail, range(1000))
    assert len(begun) < 10
