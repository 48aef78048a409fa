"""Manifests of other toolkits, times under any name, and manifests too large to parse."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import speecheval
from speecheval.corpus import paths
from speecheval.corpus.opening import open_corpus
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.readers.manifest import Manifest
from tests.support.corpora import hear, refusal, summary, write_audio, write_text


@pytest.fixture(autouse=True)
def _clips():
    for name, hertz in (("a", 300), ("b", 700), ("more/a", 500)):
        write_audio(f"data/{name}.wav", hertz)


def manifest(*lines, name="m.jsonl", limit=None, **columns):
    return Manifest(str(write_text(f"data/{name}", *lines)), columns, limit)


@pytest.mark.parametrize(
    ("header", "scale"),
    [
        ("Start (s),End (s)", 1),
        ("start_sec,end_sec", 1),
        ("startTime,endTime", 1),
        ("t_start,t_end", 1),
        ("From,To", 1),
        ("tmin,tmax", 1),
        ("segment_start,segment_end", 1),
        ("start_ms,end_ms", 1000),
        ("Begin Time - msec,End Time - msec", 1000),
        ("start [ms],Stop [ms]", 1000),
        ("startMs,endMs", 1000),
        ("start_us,end_us", 10**6),
    ],
)
def test_times_under_any_plain_name_and_unit(header, scale):
    rows = [f"a.wav,x,{start * scale},{end * scale}" for start, end in ((0, 0.25), (0.25, 1))]
    found = hear(manifest(f"audio,text,{header}", *rows, name="m.csv"))
    assert [each.seconds for each in found.values()] == [0.25, 0.75]


@pytest.mark.parametrize(
    "names", [("von", "bis"), ("orig_start", "orig_end"), ("start_sample", "end_sample")]
)
def test_other_times_are_asked_about_and_the_advice_holds(names):
    lines = [f"id,audio,text,{','.join(names)}", "u,a.wav,x,0,0.25", "v,a.wav,y,0.25,1"]
    assert f"may have times in {', '.join(names)}" in refusal(manifest(*lines, name="m.csv"))
    assert hear(manifest(*lines, name="m.csv", offset=""))["v"].seconds == 1
    named = manifest(*lines, name="m.csv", offset=names[0], end=names[1])
    if "sample" in names[0]:
        assert "counts samples or frames" in refusal(named)
    else:
        assert hear(named)["v"].seconds == 0.75


def test_nan_is_null_and_a_line_break_is_text():
    found = hear(
        manifest('{"audio": "a.wav", "text": NaN}', {"audio": "b.wav", "text": "see\nx.wav"})
    )
    assert [each.text for each in found.values()] == [None, "see\nx.wav"]


KEYS = {"text": "said", "normalized_text": "normal", "text_filepath": "data/a.txt", "offset": 0.25}


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sets(st.sampled_from(list(KEYS))), st.sampled_from(["audio_filepath", "audio_filename"]))
def test_a_row_means_what_it_means_to_nemo(keys, audio):
    from nemo.collections.common.parts.preprocessing.manifest import item_iter

    write_text("data/a.txt", "from a file")
    reader = manifest({audio: "a.wav", "duration": 0.5} | {key: KEYS[key] for key in keys})
    (theirs,), (ours,) = item_iter(reader.path), reader.read()
    assert (ours.text or "", ours.offset_s, ours.duration_s) == (
        theirs["text"],
        theirs["offset"],
        theirs["duration"],
    )
    assert ours.audio.samefile(theirs["audio_file"])


def test_nemos_text_files_and_rows_to_skip():
    write_text("data/a.txt", "from a file")
    rows = [
        {"audio": "a.wav", "text_filepath": "a.txt", "_skipme": 0},
        {"audio": "b.wav", "text": "x", "_skipme": "bad"},
    ]
    with open_corpus(manifest(*rows), CorpusOptions()) as corpus:
        assert [clip.utterance.text for clip in corpus.clips.values()] == ["from a file"]
        assert [each.reason for each in corpus.skipped] == ["its _skipme is bad"]
    assert "NeMo's tarred sets" in refusal(manifest({"audio_filepath": "x_a.wav", "shard_id": 0}))


def test_speechbrains_tables():
    wanted = [("u", "YES", 300, 1)]
    assert (
        summary(
            manifest("ID,duration,wav,spk_id,wrd", "u,1.0,$data_root/a.wav,s,YES", name="m.csv")
        )
        == wanted
    )
    document = {"u": {"wav": "{data_root}/a.wav", "length": 1.0, "words": "YES"}}
    for indent in (None, 2):
        assert summary(manifest(json.dumps(document, indent=indent), name="m.json")) == wanted
    for row in ("u,1.0,$root/lost.wav,,", "u,0.5,a.wav,0,8000"):
        assert "SpeechBrain's" in refusal(manifest("ID,duration,wav,start,stop", row, name="m.csv"))


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "b", "more/a"]), st.integers(0, 3)), min_size=1, unique=True
    ),
    st.booleans(),
)
def test_an_utterance_is_the_same_under_any_limit_or_sample(rows, as_csv):
    lines = [{"audio": f"{name}.wav", "offset": n / 4} for name, n in rows]
    if as_csv:
        lines = ["audio,offset", *(f"{name}.wav,{n / 4}" for name, n in rows)]
    whole = summary(manifest(*lines))
    for limit in (1, 3):
        assert summary(manifest(*lines, limit=limit), limit=limit) == whole[:limit]
    assert set(summary(manifest(*lines), sample_size=1)) <= set(whole)


def test_rows_beyond_a_limit_and_a_manifest_beyond_the_limit_are_not_parsed(monkeypatch):
    parsed, decode = [], json.JSONDecoder.decode
    monkeypatch.setattr(json.JSONDecoder, "decode", lambda *args: parsed.append(1) or decode(*args))
    rows = [{"audio": "a.wav"}, *({"audio": f"u{n}.wav"} for n in range(9000))]
    assert list(hear(manifest(*rows, limit=1), limit=1)) == ["a"]
    assert 0 < len(parsed) < 1010
    parsed.clear()
    monkeypatch.setattr(paths, "MAX_UTTERANCES", 9000)
    assert "beyond the limit of 9,000" in refusal(manifest(*rows))
    assert parsed == []


def test_mixing_down_is_logged_and_marked(caplog):
    write_audio("data/b.wav", [300, 700])
    with open_corpus(manifest({"audio": "a.wav"}, {"audio": "b.wav"}), CorpusOptions()) as corpus:
        assert [clip.is_mixed for clip in corpus.clips.values()] == [False, True]
    assert "are mixed down to one" in caplog.text


def test_audio_that_is_replaced_after_its_check_is_named():
    with open_corpus(manifest({"audio": "a.wav"}), CorpusOptions()) as corpus:
        Path("data/a.wav").touch()
        assert len(corpus.clips["a"].load(16000, 0, 100)) == 100
        write_audio("data/a.wav", 900, 1.5)
        with pytest.raises(speecheval.SpeechevalError, match=r"a\.wav .* has changed since"):
            corpus.clips["a"].load(16000, 0, 100)


@pytest.mark.parametrize(
    "times",
    [
        lambda a, b: {"timestamp": [a, b]},
        lambda a, b: {"segment": {"start": a, "end": b}},
        lambda a, b: {"timestamps": f"{a}-{b}"},
        lambda a, b: {"t_start": f"{a}s", "t_end": f"{b}s"},
        lambda a, b: {"start": a, "fin": b},
        lambda a, b: {"channel": 0, "inicio": a, "fin": b},
        lambda a, b: {"tc_in": f"00:00:0{a}", "tc_out": f"00:00:0{b}"},
    ],
)
def test_segments_of_one_file_never_lose_their_times_in_silence(times):
    rows = [{"id": n, "audio": "a.wav", **times(n / 2, n / 2 + 0.5)} for n in (0, 1)]
    assert "may have times in" in refusal(manifest(*rows))


def test_cut_clips_with_their_sources_times_and_repeated_audio_are_still_read(caplog):
    row = {"audio": "a.wav", "duration": 1, "segment_start": 100, "segment_end": 101}
    assert hear(manifest(row))["a"].seconds == 1
    assert "taken as already cut" in caplog.text
    rows = [{"id": n, "audio": "a.wav", "text": f"t{n}", "annotator": n} for n in (1, 2)]
    assert len(hear(manifest(*rows))) == 2
    assert "the very same audio and different references" in caplog.text
