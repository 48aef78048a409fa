import pytest

from speecheval.batching.plan import Batch, Chunk
from speecheval.batching.prefetch import prefetch


def batches(asked):
    for index in range(10):
        asked.append(index)
        yield Batch((Chunk("a", index, 1), Chunk("b", -index, 1)), 2, 1)


def test_audio_comes_in_order_and_a_bounded_distance_ahead():
    asked = []
    for index, loaded in enumerate(prefetch(batches(asked), lambda chunk: chunk.start, 2)):
        assert loaded == [index, -index]
        assert len(asked) == min(10, index + 3)
    assert index == 9


def test_many_workers_are_all_given_audio_to_decode():
    asked = []
    next(prefetch(batches(asked), lambda chunk: chunk.start, 6))
    assert len(asked) == 1 + 6


def test_a_failure_to_load_reaches_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(prefetch(batches([]), lambda chunk: 1 / (chunk.start - 5), 2))
