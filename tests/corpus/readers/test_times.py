"""A row is refused if one of its times is blank or contradicts another."""

import pytest

from speecheval.corpus.readers.manifest import Manifest
from tests.support.corpora import hear, refusal, write_audio, write_text


@pytest.fixture(autouse=True)
def _audio():
    for name in "ab":
        write_audio(f"{name}.wav", seconds=4)


def table(*lines, **columns):
    return Manifest(str(write_text("m.txt", *lines)), columns)


def lengths(reader, **options):
    return {name: each.seconds for name, each in hear(reader, **options).items()}


@pytest.mark.parametrize(
    ("header", "cells", "blank"),
    [
        ("start,end", ",3", "start"),
        ("start,end", " ,3", "start"),
        ("start,end", ",", "start"),
        ("start,end", "2,", "end"),
        ("offset,duration", ",1", "start"),
        ("offset,duration", "2,", "end"),
        ("Start (s),End (s)", ",3", "start"),
        ("start_ms,end_ms", "2,", "end"),
    ],
)
def test_a_blank_cell_is_a_bad_row(header, cells, blank):
    reader = table(f"id,audio,text,{header}", "u,a.wav,one,0,1", f"v,a.wav,two,{cells}")
    assert f"m.txt:3: its {blank} is blank" in refusal(reader)
    assert list(hear(reader, on_error="skip")) == ["u"]


@pytest.mark.parametrize(
    ("times", "blank"),
    [
        ({"start": None, "end": 3}, "start"),
        ({"start": float("nan"), "end": 3}, "start"),
        ({"end": 3}, "start"),
        ({}, "start"),
        ({"start": 2}, "end"),
        ({"start": 2, "end": None}, "end"),
    ],
)
def test_a_time_that_json_leaves_out_is_a_bad_row(times, blank):
    first = {"id": "u", "audio": "a.wav", "start": 0, "end": 1}
    message = refusal(table(first, {"id": "v", "audio": "a.wav"} | times))
    assert f"m.txt:2: its {blank} is blank" in message


def test_blank_times_that_can_only_mean_one_thing_are_read():
    lines = ["id,audio,start,end,duration", "u,a.wav,0,1,", "v,a.wav,1,,2", "w,b.wav,,,"]
    assert lengths(table(*lines)) == {"u": 1, "v": 2, "w": 4}
    nemo = [{"id": "u", "duration": 1}, {"id": "v", "offset": 1, "duration": 0}]
    assert lengths(table(*(row | {"audio": "a.wav"} for row in nemo))) == {"u": 1, "v": 3}


@pytest.mark.parametrize(
    ("header", "cells", "advice", "columns", "seconds"),
    [
        ("start,end,duration", "1,2,3", "data.columns.duration=", {"duration": ""}, 1),
        ("start,end,duration", "1,2,3", "data.columns.end=", {"end": ""}, 3),
        ("offset,start,end", "0,1,3", "data.columns.offset", {"offset": "start"}, 2),
        ("offset,start,duration", ",1,2", "data.columns.offset", {"offset": "start"}, 2),
        ("start,end,stop", "1,2,3", "data.columns.end", {"end": "stop"}, 2),
        ("start,start_ms,end", "0,1000,3", "data.columns.offset", {"offset": "start_ms"}, 2),
    ],
)
def test_times_that_disagree_are_refused_and_the_advice_holds(
    header, cells, advice, columns, seconds
):
    lines = [f"audio,{header}", f"a.wav,{cells}"]
    assert advice in refusal(table(*lines))
    assert lengths(table(*lines, **columns)) == {"a": seconds}


def test_times_that_agree_but_for_rounding_are_read():
    assert lengths(table("audio,start,start_ms,end,duration,from", "a.wav,1,1004,2,1.1,555")) == {
        "a": 1
    }


def test_a_key_given_twice_is_refused():
    for again in ("start", "Start"):
        line = f'{{"audio": "a.wav", "start": 1, "end": 3, "{again}": 2}}'
        assert "'start' twice" in refusal(table(line))
        assert "m.txt:2: it gives the key 'start' twice" in refusal(table({"audio": "b.wav"}, line))


@pytest.mark.parametrize(
    ("column", "role", "seconds"), [("start", "end", [3, 2]), ("end", "offset", [4, 4])]
)
def test_segments_need_both_of_their_ends(column, role, seconds):
    lines = [f"id,audio,text,{column}", "u,a.wav,one,1", "v,a.wav,two,2"]
    assert f"data.columns.{role}=" in refusal(table(*lines))
    assert list(lengths(table(*lines, **{role: ""})).values()) == seconds


def test_one_late_segment_does_not_make_the_others_lose_their_times():
    reader = table("audio,segment_start,segment_end", "a.wav,1,2", "b.wav,10,11")
    assert "m.txt:3: it starts at 10 s, past the end" in refusal(reader)
