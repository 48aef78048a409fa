"""Joining the texts of chunks that have no word times."""

import pytest

from speecheval.architectures.text_seams import join_in_order, trim_overlap


@pytest.mark.parametrize(
    ("left", "right", "joined"),
    [
        ("one two three four five", "four five six seven", "one two three four five six seven"),
        ("go on down the long ro", "own the long road home", "go on down the long road home"),
        ("She left. It was late.", "it was late, and dark", "She left. It was late, and dark"),
        ("we saw the sea", "sea and sky above", "we saw the sea and sky above"),
        ("we saw the sea", "and the sky above", "we saw the sea and the sky above"),
        ("今天天气很好我们", "很好我们去公园", "今天天气很好我们去公园"),
        ("", "only here", "only here"),
        ("only here", "", "only here"),
    ],
)
def test_shared_words_appear_once(left, right, joined):
    end, start = trim_overlap(left, right, 0.4, 0.4)
    assert join_in_order([left[:end].strip(), right[start:]]) == joined


def test_a_phrase_that_recurs_outside_the_overlap_is_no_seam():
    left = "at the end of the day a b c d e f g h"
    right = "g h i j k l m n at the end of the day"
    end, start = trim_overlap(left, right, 0.15, 0.15)
    assert left[:end] + right[start:] == left + right.removeprefix("g h")


def test_segments_are_parted_by_a_space_where_the_script_has_spaces():
    assert join_in_order(["one", "", "two"]) == "one two"
    assert join_in_order(["你好。", "再见", "OK"]) == "你好。再见 OK"
    assert join_in_order(["안녕", "하세요"]) == "안녕 하세요"
