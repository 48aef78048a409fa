"""A CTM file's words reach the right utterances, at the right times."""

from pathlib import Path

import pytest

from speecheval import RequestError
from speecheval.config.components import load_corpus
from speecheval.evaluation.scenarios.streaming.word_times import read_ctm_times
from tests.support.corpora import write_audio, write_text
from tests.support.jobs import job_of

FILES = ("data=files", "data.path=u.wav")
CALL = ("data=stm", "data.path=call.stm")


@pytest.fixture(autouse=True)
def _corpora():
    write_audio("u.wav", seconds=2)
    write_audio("call.wav", hertz=[300, 500], seconds=6)
    write_text("call.stm", "call A x 0 2 one", "call A x 3 5 two", "call B y 1 4 three")


def read(content, *overrides):
    Path("t.ctm").write_bytes(content.encode())
    with load_corpus(job_of(*overrides)) as (corpus, _):
        return read_ctm_times(Path("t.ctm"), corpus)


def spans(times):
    return [[(w.word, w.start, w.end) for w in words] for words in times.words.values()]


@pytest.mark.parametrize("sides", ["AB", "ab", "12", "01"])
def test_a_recordings_words_go_to_its_segments_by_channel_and_time(sides):
    a, b = sides
    lines = f"call {a} 3.5 1 two\ncall {b} 1.5 2 three\ncall {a} 0.5 1 one\ncall {a} 2.25 .5 gap"
    assert spans(read(lines, *CALL)) == [
        [("one", 0.5, 1.5)],
        [("two", 0.5, 1.5)],
        [("three", 0.5, 2.5)],
    ]


def test_one_channels_words_are_not_given_to_the_other():
    assert spans(read("call A 1.25 0.5 one", *CALL)) == [[("one", 1.25, 1.75)], [], []]


def test_a_segment_that_is_named_by_its_id_counts_from_its_own_start():
    assert spans(read("call-B-y-0001000-0004000 1 0.5 1 three", *CALL))[2] == [("three", 0.5, 1.5)]


def test_the_times_follow_the_speed_of_perturbed_audio():
    plain, fast = (read("u 1 0.5 1 hi", *FILES, *keys) for keys in ([], ["perturb.speed=2"]))
    assert (spans(plain), spans(fast)) == ([[("hi", 0.5, 1.5)]], [[("hi", 0.25, 0.75)]])


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffu 1 0.25 0.5 a\r\nu 1 1 0.5 b\r\n",
        ";; comment\n\nu\tA\t1.00\t0.50\tb\t0.9\nu\tA\t0,25\t0,5\ta\t0.8",
        "u 1 0.25 0.5 a\nu 1 1 0.5 b\nother 1 99 1 c",
    ],
)
def test_the_same_times_written_otherwise_have_the_same_hash(content):
    clean = read("u 1 0.25 0.5 a\nu 1 1 0.5 b\n", *FILES)
    assert read(content, *FILES) == clean
    assert read("u 1 0.25 0.5 a\nu 1 1 0.6 b\n", *FILES).digest != clean.digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no words for this corpus. It is empty"),
        ("u.wav 1 0 1 a", "names such as u.wav, .* names such as u\\."),
        ("u 1 0 1 a\nu 1 1 a", "t.ctm:2: not `file channel start duration word`"),
        ("u 1 -1 1 a", "t.ctm:1: its start must be a number of seconds"),
        ("u 1 250 500 a", "ends at 750 s, but the audio lasts 2.00 s"),
        ("u 1 0.3 0.5 a\nu 1 0.5 0.9 b", "ends at 0.8 s, .* starts at 0.5 s. The fourth column"),
        ("u 1 1 0.5 a\nu 1 1.5 0.2 b\nu 1 1 0.5 a", "'a' of u at 1 s is listed twice"),
    ],
)
def test_a_wrong_file_is_refused(content, message):
    with pytest.raises(RequestError, match=message):
        read(content, *FILES)


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("u 1 0.25 0.25 a\nu 1 0.5 0.75 b", [("a", 0.25, 0.5), ("b", 0.5, 1.25)]),
        ("u 1 0.25 1 a\nu 1 1 0.5 b", [("a", 0.25, 1.25), ("b", 1, 1.5)]),
    ],
)
def test_long_first_words_and_overlapping_speech_are_not_taken_for_end_times(content, wanted):
    assert spans(read(content, *FILES)) == [wanted]
