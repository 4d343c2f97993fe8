import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu.passes.analysis.timing import CALL, Task, memory_seconds, schedule


def test_double_buffering_hides_all_but_the_first_load():
    tasks = []
    for tile in range(4):
        buffer_is_free = [2 * tile - 3] if tile >= 2 else []
        tasks += [Task("dma", 1, buffer_is_free), Task("compute", 2, [2 * tile])]
    timed = schedule(tasks, overhead=10)
    assert timed.latency() == {"overlapped": 18, "expected": 19, "serial": 22}
    assert timed.busy == {CALL: 10, "compute": 8, "dma": 4}
    assert timed.exposed_times([task.engine == "dma" for task in tasks]) == [0, 3, 0, 2, 0, 2, 0, 2]


def test_an_engine_keeps_its_order():
    timed = schedule([Task("a", 5), Task("b", 1, [0]), Task("b", 1)])
    assert timed.starts == [0, 5, 6]


def test_engines_contend_for_a_resource():
    timed = schedule([Task(engine, 1, shares=[("dram", 3)]) for engine in "ab"])
    assert (timed.ends, timed.bound) == ([3, 6], "dram")


def test_a_resource_serves_in_order_of_time_and_not_of_the_program():
    timed = schedule([Task("a", 10), Task("a", 1, shares=[("dram", 1)]), Task("b", 1, shares=[("dram", 1)])])
    assert timed.ends == [10, 11, 1]


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="cycle"):
        schedule([Task("a", 1, [1]), Task("a", 1)])


def test_no_tasks():
    assert schedule([], 2).latency() == {"overlapped": 2, "expected": 2, "serial": 2}


def test_memory_time():
    assert memory_seconds(76.8e9, channels=4, width_bytes=2, efficiency=0.5, frequency_hz=9.6e9) == 2


@st.composite
def programs(draw):
    tasks = []
    for index in range(draw(st.integers(1, 12))):
        engine = draw(st.sampled_from("abc"))
        after = draw(st.lists(st.integers(0, index - 1), max_size=2)) if index else []
        others = st.sampled_from([name for name in ("a", "dram", "bus") if name != engine])
        shares = draw(st.dictionaries(others, st.integers(0, 9), max_size=2))
        tasks.append(Task(engine, draw(st.integers(0, 9)), after, list(shares.items())))
    return tasks


@given(programs())
@settings(deadline=None, derandomize=True)
def test_the_expected_time_lies_in_the_range_and_respects_dependencies(tasks):
    timed = schedule(tasks, 1)
    assert timed.overlapped <= timed.expected <= timed.serial
    assert 1 + sum(timed.exposed_times([task.engine == "a" for task in tasks])) == timed.expected
    assert all(timed.ends[earlier] <= timed.starts[at] for at, task in enumerate(tasks) for earlier in task.after)
