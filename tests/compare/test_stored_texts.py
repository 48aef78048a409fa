"""Scoring a grouped or a streaming run again gives what a new run would give."""

import json

import pytest

import speecheval
from speecheval import RequestError, StreamingModel
from speecheval.api.results import as_run
from speecheval.results.schema import STREAMING_COLUMNS
from tests.support.corpora import RATE, write_audio, write_text
from tests.support.rescoring import rescored

# The words of the audio that lasts 1, 2, ... seconds. Each takes one second.
SPOKEN = ["one", "two too", "three free tree", "for four fore fur"]
IGNORED = "IGNORE_TIME_SEGMENT_IN_SCORING"
STREAMING = [
    "scenario=streaming",
    "scenario.clock=ideal",
    "scenario.chunk_seconds=1",
    "scenario.word_times=words.ctm",
]
SCORES = ("wer", "ref_words", "deletions", "insertions", *STREAMING_COLUMNS[6:])


def transcribe(waveforms):
    return [SPOKEN[len(each) // RATE - 1] for each in waveforms]


class Revising:
    """Shows the first words of the longest utterance, and changes their case with each chunk."""

    seconds = 0

    def accept(self, samples):
        self.seconds += 1
        text = " ".join(SPOKEN[-1].split()[: self.seconds])
        return text.upper() if self.seconds % 2 else text

    def finish(self):
        return SPOKEN[self.seconds - 1]


def evaluate(*overrides, changes=None, ids="abcd", calls="xxyy"):
    """Evaluate a perfect model on two calls. `changes` has other fields for some rows, by id."""
    rows, times = [], []
    for seconds, (name, call, text) in enumerate(zip(ids, calls, SPOKEN, strict=True), 1):
        audio = write_audio(f"{seconds}.wav", seconds=seconds).name
        row = {"id": name, "audio": audio, "text": text, "call": call}
        rows.append(row | (changes or {}).get(name, {}))
        times += [f"{name} 1 {start}.1 0.{seconds} {w}" for start, w in enumerate(text.split())]
    write_text("calls.jsonl", *rows)
    write_text("words.ctm", *times)
    model = StreamingModel(Revising) if STREAMING[0] in overrides else transcribe
    keys = ["data=manifest", "data.path=calls.jsonl", "warmup=0", *overrides]
    return as_run(speecheval.evaluate(keys, model=model))


def scores(run):
    return {name: run.column(name) for name in SCORES}


@pytest.mark.parametrize("fault", [{"_skipme": True}, {"audio": "absent.wav"}])
def test_a_groups_reference_does_not_count_a_skipped_segment_as_deleted(fault, caplog):
    write_text("whole.txt", "x one two too", "y three free tree for four fore far")
    keys = ["data.group_by=call", "data.on_error=skip"]
    (run,) = rescored([evaluate(*keys, changes={"b": fault})], "whole.txt")
    assert run.row["wer"] == 1 / 7
    assert "leave out 1 group of calls.jsonl, such as x" in caplog.text
    fresh = evaluate(*keys, "data.group_refs=whole.txt", changes={"b": fault})
    assert scores(run) == scores(fresh)


def test_a_skipped_row_of_no_known_group_may_be_missing_from_any():
    write_text("whole.txt", "x one two too", "y three free tree for four fore fur")
    run = evaluate("data.group_by=call", "data.on_error=skip", changes={"b": {"call": None}})
    with pytest.raises(RequestError, match="may be missing a segment that was skipped"):
        rescored([run], "whole.txt")


def test_a_segment_that_the_corpus_ignores_is_not_missing_from_its_group():
    write_text("whole.txt", "x one", "y three free tree for four fore far")
    run = evaluate("data.group_by=call", changes={"b": {"text": IGNORED}})
    assert rescored([run], "whole.txt")[0].row["wer"] == 1 / 8


@pytest.mark.parametrize("scenario", [[], STREAMING])
@pytest.mark.parametrize("line", [f"b {IGNORED}", ""])
def test_a_group_is_scored_on_the_segments_that_have_a_reference(line, scenario):
    write_text("parts.txt", "a won", line, f"c {SPOKEN[2]}", f"d {SPOKEN[3]}")
    keys = ["data.group_by=call", *scenario]
    (run,) = rescored([evaluate(*keys)], "parts.txt", on_mismatch="score")
    assert run.row["wer"] == 1 / 8
    fresh = evaluate(*keys, changes={"a": {"text": "won"}, "b": {"text": IGNORED}})
    assert scores(run) == scores(fresh)
    assert run.utterances() == [row | {"sclite": False} for row in fresh.utterances()]


def test_ids_that_name_both_groups_and_segments():
    run = evaluate("data.group_by=call", ids="1234", calls="1122")
    parts = [f"{number} {text}" for number, text in enumerate(SPOKEN, 1)]
    write_text("parts.txt", *parts)
    write_text("whole.txt", "1 one two too", "2 three free tree for four fore fur")
    for file in ("parts.txt", "whole.txt"):
        row = rescored([run], file)[0].row
        assert (row["wer"], row["ref_words"]) == (0, 10)
    write_text("either.txt", *parts, "5 five")
    with pytest.raises(RequestError, match=r"either.txt has ids of both groups and segments"):
        rescored([run], "either.txt")


def test_a_sample_does_not_take_another_segments_reference_for_a_groups():
    run = evaluate("data.group_by=call", "data.limit=1", ids="1234", calls="3344")
    write_text("parts.txt", *(f"{number} {text}" for number, text in enumerate(SPOKEN, 1)))
    with pytest.raises(RequestError, match="the group 3 and the segment 1"):
        rescored([run], "parts.txt")


def test_a_missing_segment_is_refused_if_its_group_had_a_reference():
    write_text("whole.txt", "x one two too", "y three free tree for four fore fur")
    write_text("part.txt", "s1 one")
    run = evaluate("data.group_by=call", "data.group_refs=whole.txt", ids=["s1", "s2", "s3", "s4"])
    with pytest.raises(RequestError, match="no reference for 3 of the 4 ids"):
        rescored([run], "part.txt")


@pytest.mark.parametrize("ref", [[], ["ref=whole.txt"]])
def test_an_incomplete_group_is_not_compared_with_a_transcript_file(cli, ref):
    write_text("whole.txt", "x one two too", "y three free tree for four fore fur")
    write_text("theirs.txt", "x one two too", "y three free tree for four fore far")
    run = evaluate("data.group_by=call", changes={"b": {"_skipme": True}})
    done = cli("compare", f"baseline={run.id}", "candidate=theirs.txt", "format=json", *ref)
    (found,) = json.loads(done.out)
    assert (found["baseline_wer"], found["candidate_wer"]) == (0, 1 / 7)


@pytest.mark.parametrize("grouping", [[], ["data.group_by=call"]])
def test_latencies_follow_the_new_normaliser(grouping):
    stored, fresh = (evaluate(*STREAMING, *grouping, f"normalizer={n}") for n in ("none", "basic"))
    assert stored.row["instability"] > fresh.row["instability"]
    assert stored.row["emission_delay_p50_ms"] != fresh.row["emission_delay_p50_ms"]
    assert scores(rescored([stored], name="basic")[0]) == scores(fresh)


def test_latencies_follow_the_new_references():
    write_text("fixed.txt", f"a {IGNORED}", "b two", f"c {SPOKEN[2]}", "d four fore far")
    stored = evaluate(*STREAMING)
    changes = {"a": {"text": IGNORED}, "b": {"text": "two"}, "d": {"text": "four fore far"}}
    fresh = evaluate(*STREAMING, changes=changes)
    assert (stored.row["emission_coverage"], fresh.row["emission_coverage"]) == (1, 6 / 7)
    assert scores(rescored([stored], "fixed.txt")[0]) == scores(fresh)


def test_latencies_follow_new_references_for_whole_groups():
    write_text("whole.txt", "x one two too", "y three free tree for four fore fur")
    keys, changes = [*STREAMING, "data.group_by=call"], {"d": {"text": "far"}}
    stored = evaluate(*keys, changes=changes)
    fresh = evaluate(*keys, "data.group_refs=whole.txt", changes=changes)
    assert stored.row["emission_coverage"] < fresh.row["emission_coverage"]
    assert scores(rescored([stored], "whole.txt")[0]) == scores(fresh)
