"""The files that other tools write: subtitles, Whisper's JSON, SegLST, recogs and bare lines."""

import json
from pathlib import Path

import pytest

import speecheval
from speecheval.errors import RequestError
from speecheval.scoring.formats.whisper_json import whisper_text
from tests.support.corpora import write_text
from tests.support.scoring import errors_and_words, score_files

SAID = "open the gate 42 salt & pepper"
SRT = """1
00:00:00,000 --> 00:00:01,500
{\\an8}<i>Open</i> the
gate

2
00:00:01,500 --> 00:00:02,000
42

3
00:00:02,000 --> 00:00:03,000
>> <font color="red">Salt</font> & pepper.
"""
VTT = """WEBVTT - a title
Kind: captions

STYLE
::cue { color: red }

NOTE not spoken

intro
00:00.000 --> 00:01.500 align:start
<v Ann Lee>Open the
gate

00:01.500 --> 00:03.000
42 <c.loud>salt</c> &amp; pepper.
"""
ROLLING_VTT = """WEBVTT

00:00.000 --> 00:01.000
\x20
open<00:00:00.300><c> the</c><00:00:00.600><c> gate</c>

00:01.000 --> 00:01.010
open the gate
\x20

00:01.010 --> 00:03.000
open the gate
42<00:00:01.500><c> salt &amp; pepper</c>
"""
HIGHLIGHTED = ["<u>open</u> the gate", "open the gate", "open <u>the</u> gate", "42 salt & pepper"]
SEGMENTS = [
    {"id": 0, "seek": 0, "start": 0, "end": 1.5, "text": " Open the gate"},
    {"id": 1, "seek": 0, "start": 1.5, "end": 3, "text": " 42 salt & pepper."},
]
SEGLST = [
    {"session_id": "talk", "speaker": "b", "start_time": "1.5", "end_time": 3, "words": SAID[14:]},
    {"session_id": "talk", "speaker": "a", "start_time": 0, "end_time": 1.5, "words": SAID[:13]},
]
RECORDINGS = {
    "talk.srt": SRT,
    "talk.wav.srt": "\ufeff\n" + SRT.replace("\n", " \r\n"),
    "srt.txt": SRT,
    "highlighted.srt": "".join(
        f"{n + 1}\n00:00:0{n},000 --> 00:00:0{n + 1},000\n{text}\n\n"
        for n, text in enumerate(HIGHLIGHTED)
    ),
    "talk.vtt": VTT,
    "vtt.txt": "\ufeff" + VTT.replace("\n", " \r\n"),
    "rolling.vtt": ROLLING_VTT,
    "openai.json": json.dumps({"text": SAID, "segments": SEGMENTS, "language": "en"}),
    "whisperx.json": json.dumps({"segments": SEGMENTS}, indent=2),
    "cpp.json": json.dumps({"result": {"language": "en"}, "transcription": SEGMENTS}, indent=1),
    "pipeline.json": json.dumps({"text": SAID, "chunks": SEGMENTS}),
    "service.json": json.dumps({"text": SAID}),
    "segments.json": json.dumps(SEGMENTS),
    "seglst.json": json.dumps(SEGLST, indent=2),
    "untimed.json": json.dumps([{"session_id": "talk", "words": w} for w in SAID.split()]),
    "talk.stm": f"talk 1 a 0 1.2 open the\ntalk 1 a 1.2 3 {SAID[9:]}",
    "ids.txt": f"talk\t{SAID}",
}


def counts(ref, hyp, **keys):
    if isinstance(ref, dict):
        ref = write_text("references.jsonl", *({"id": k, "text": text} for k, text in ref.items()))
    return errors_and_words(score_files(ref, hyp, **keys))


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_has_the_same_words_in_every_format(name):
    path = write_text(name, RECORDINGS[name])
    assert counts({"talk": SAID}, path) == (0, 7)
    assert counts(path, write_text("other.srt", SRT.replace("gate", "door"))) == (1, 7)


def test_the_commands_read_them(cli):
    for name in ("talk.srt", "talk.vtt"):
        write_text(name, RECORDINGS[name])
    write_text("wrong.json", {"text": SAID.replace("gate", "door")})
    assert "WER   14.29%" in cli("score", "ref=talk.srt", "hyp=wrong.json").out
    done = cli("compare", "ref=talk.srt", "baseline=talk.vtt", "candidate=wrong.json")
    assert "0.00% -> 14.29%" in done.out


def test_the_python_function_reads_them():
    found = speecheval.score({"talk": SAID}, write_text("h.txt", SRT), hyp_format="srt")
    assert errors_and_words(found) == (0, 7)


def test_words_that_are_really_repeated_stay():
    cues = [f"{n}\n00:00:0{n},000 --> 00:00:0{n},500\n{{0}}\n" for n in (1, 2)]
    for text in ("no", "<u>no</u>"):
        hyp = write_text("h.srt", *(cue.format(text) for cue in cues))
        assert counts({"u": "no no"}, hyp) == (0, 2)


def test_a_folder_has_a_file_for_each_recording(cli):
    write_text("ref.txt", f"talk {SAID}", "silence")
    write_text("out/talk.wav.srt", SRT)
    write_text("out/silence.srt")
    assert counts("ref.txt", "out") == (0, 7)
    write_text("out/talk.txt", "open the gate", "42 salt")
    write_text("out/silence.txt")
    cli("score", "ref=ref.txt", "hyp=out").refused("hyp_format=srt", "hyp_format=lines")
    assert counts("ref.txt", "out", hyp_format="lines") == (2, 7)
    done = cli("compare", "ref=ref.txt", "baseline=ref.txt", "candidate=out", "hyp_format=text")
    done.refused("out is a folder")


def test_one_recording_is_not_taken_for_several(cli):
    write_text("ref.txt", "u1 open the gate", "u2 42")
    cli("score", "ref=ref.txt", f"hyp={write_text('h.srt', SRT)}").refused("do not match")


def test_seglst_is_matched_by_segment_where_the_times_agree():
    moved = [SEGLST[0] | {"words": f"gate {SAID[14:]}"}, SEGLST[1] | {"words": "open the"}]
    ref = write_text("ref.json", SEGLST)
    assert counts(ref, write_text("hyp.json", moved)) == (2, 7)
    assert counts(ref, write_text("hyp.json", [moved[0] | {"start_time": 1}, moved[1]])) == (0, 7)


RECOGS = [
    "u-1:\tref=['OPEN', 'THE', 'GATE']",
    "u-1:\thyp=['OPEN', 'A', 'GATE']",
    "u-1:\ttimestamp_hyp=[0.100, 0.500, 0.900]",
    "u-2:\tref=['RED', \"FOX'S\", 'DEN']",
    "u-2:\thyp=[]",
]


def test_recogs_are_read_from_one_file_or_two(cli):
    both = write_text("recogs.txt", *RECOGS)
    ref, hyp = (write_text(k, *(x for x in RECOGS if f"{k}=" in x)) for k in ("ref", "hyp"))
    assert counts(both, both) == counts(ref, hyp) == (4, 6)
    assert "WER   66.67%" in cli("score", "hyp=recogs.txt").out
    write_text("better.txt", *RECOGS[:-1], "u-2:\thyp=RED FOX'S DEN")
    assert "66.67% -> 16.67%" in cli("compare", "baseline=recogs.txt", "candidate=better.txt").out
    assert speecheval.compare(both, "better.txt").candidate_wer == 1 / 6
    cli("score", "ref=hyp", "hyp=hyp").refused("none of icefall's `id:  ref=")


@pytest.mark.parametrize(
    "lines",
    [
        ["i own a boat", "is it far"],
        ["the cat sat", "the dog ran"],
        ["one sentence alone"],
        ["yes", "no"],
        ["i own one", "a cat sat"],
        ["O P E N", "R E A D"],
        ["17", "42"],
        ["Hello, world", "Well, yes"],
        ["今天是3号", "明天是4号"],
        ["आज बारिश है", "हम घर पर हैं"],
        ["5 cats sat", "dogs ran off"],
    ],
)
def test_first_words_are_never_taken_for_ids_in_silence(lines):
    with pytest.raises(RequestError, match="ref_format=lines"):
        counts(write_text("r.txt", *lines), write_text("h.txt", *lines))
    words = len(" ".join(lines).split())
    assert counts("r.txt", "h.txt", ref_format="lines", hyp_format="lines") == (0, words)


def test_ids_that_are_words_are_settled_by_a_key_or_by_the_other_side():
    hyp = write_text("h.txt", "monday open it", "tuesday yes")
    assert counts(hyp, hyp, ref_format="text") == (0, 3)
    found = speecheval.score({"monday": "open it", "tuesday": "no"}, hyp)
    assert errors_and_words(found) == (1, 3)


def test_lines_pair_in_order_and_a_blank_one_is_an_empty_transcript():
    keys = {"ref_format": "lines", "hyp_format": "lines"}
    ref = write_text("r.txt", "a b", "c", "d e", "", "")
    assert counts(ref, write_text("h.txt", "a b", "", "d e"), **keys) == (1, 5)
    assert counts(ref, write_text("h.txt", "a b", "c", ""), **keys) == (2, 5)
    with pytest.raises(RequestError, match=r"h\.txt has 2 lines"):
        counts(ref, write_text("h.txt", "a b", "d e"), on_mismatch="score", **keys)
    with pytest.raises(RequestError, match="have no ids"):
        speecheval.score(ref, {"1": "a b", "2": "c", "3": "d e"}, ref_format="lines")


def test_lines_beside_one_recording_are_its_whole_text():
    ref = write_text("r.txt", "Open the gate.", "", "42 salt & pepper")
    assert counts(ref, write_text("h.srt", SRT), ref_format="lines") == (0, 7)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("h.srt", "stray words\n\n" + SRT, "h.srt:1: this is not SRT"),
        ("h.srt", SRT.replace("00:00:01,500 --> 00:00:02", "00:01,500 --> 00:02"), "times"),
        ("h.vtt", VTT + "\nstray words", "text outside a cue"),
        ("h.vtt", VTT.replace("00:01.500 -->", "00:01,500 -->"), "whose times"),
        ("h.vtt", SRT, "first line must be WEBVTT"),
        ("h.json", json.dumps({"segments": [{"start": 0}]}), "not Whisper's JSON"),
        ("h.json", json.dumps([SEGLST[0], {"session_id": "talk"}]), "item 2: it has no text"),
        ("h.txt", "u-1:\thyp=['OPEN', 'A", "not a complete list"),
    ],
)
def test_a_damaged_file_is_refused(name, content, message):
    with pytest.raises(RequestError, match=message):
        counts({"talk": SAID}, write_text(name, content))


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("h.ass", "", "SubStation Alpha"),
        ("h.txt", "[Script Info]\nTitle: talk", "SubStation Alpha"),
        ("h.xml", '<?xml version="1.0"?>\n<tt xmlns="x">', "TTML"),
        ("h.txt", "0:00:00.000,0:00:01.500\nopen the gate", "SubViewer"),
        ("h.TextGrid", 'File type = "ooTextFile"', "TextGrid"),
        ("h.txt", "SPEAKER talk 1 0.0 1.5 <NA> <NA> a <NA> <NA>", "RTTM"),
        ("h.txt", '#!MLF!#\n"*/u1.lab"', "HTK"),
        ("h.xlsx", "PK\0", "Excel"),
        ("h.tsv", "start\tend\ttext\n0\t1500\topen", "Whisper's TSV"),
        ("h.txt", "[00:00.000 --> 00:01.500]  open", "Whisper's console"),
        ("errs.txt", "%WER = 33.33\nErrors: 0 insertions", "error report of icefall"),
        ("h.json", '{"jobName": "a", "results": {"transcripts": [], "items": []}}', "Amazon"),
        ("h.json", '{"results": [{"alternatives": [{"transcript": "a"}]}]}', "Google"),
        ("h.json", '{"metadata": {}, "results": {"channels": []}}', "Deepgram"),
    ],
)
def test_a_known_format_that_is_not_read_is_refused_by_its_name(name, content, format_name):
    with pytest.raises(RequestError, match=f"{format_name}.*does not read"):
        counts({"talk": SAID}, write_text(name, content))


TABLE = ["id,text,speaker", "u1,yes,ann"]


@pytest.mark.parametrize(
    ("name", "lines", "key"),
    [
        ("speakers.csv", TABLE, "ref"),
        ("confusions.csv", TABLE, "hyp"),
        ("worst.txt", ["yes"], "keywords"),
        ("keywords_missed.csv", ["yes"], "keywords"),
        ("worst.txt", ["yes => no"], "normalizer.replacements"),
    ],
)
@pytest.mark.parametrize("is_linked", [False, True])
def test_score_never_overwrites_an_input(cli, name, lines, key, is_linked):
    path = write_text("input.txt" if is_linked else name, *lines)
    if is_linked:
        Path(name).symlink_to(path)
    table, before = write_text("table.csv", *TABLE), path.read_bytes()
    keys = {"ref": table, "hyp": table, key: path, "to": "."}
    cli("score", *(f"{k}={value}" for k, value in keys.items())).refused(
        "would overwrite the input"
    )
    assert path.read_bytes() == before
    assert not Path("lengths.csv").exists()


def test_score_never_overwrites_a_file_that_a_folder_or_a_manifest_holds(cli):
    text = write_text("texts/worst.txt", "yes")
    write_text("ref.jsonl", {"id": "worst", "text_filepath": "texts/worst.txt"})
    write_text("hyp.jsonl", {"id": "worst", "text": "no"})
    for ref in (["ref=texts", "ref_format=lines"], ["ref=ref.jsonl"]):
        cli("score", *ref, "hyp=hyp.jsonl", "to=texts").refused("would overwrite the input")
    assert text.read_text() == "yes\n"


def pieces(*texts, **fields):
    return [{"text": text, **fields} for text in texts]


PRICE = [" Qu", "il", "ter", "'s", " 1", ",000"]


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"transcription": pieces("", *PRICE)}, "Quilter's 1,000"),
        ({"transcription": pieces("今天", "1", "0", "号")}, "今天10号"),
        ({"transcription": pieces("open", "it")}, "open it"),
        ({"text": "".join(PRICE), "chunks": pieces(*PRICE)}, "Quilter's 1,000"),
        ({"chunks": pieces(*PRICE)}, "Quilter's 1,000"),
        (pieces(*PRICE, timestamp=[0, 1]), "Quilter's 1,000"),
        (pieces("OPEN", "IT", timestamp=[0, 1]), "OPEN IT"),
        ({"text": "".join(PRICE), "segments": pieces(*PRICE)}, "Quilter's 1,000"),
        ({"segments": pieces(" Open it", "Shut it")}, "Open it Shut it"),
        ({"text": " before an edit", "segments": pieces(" after", " it")}, "after it"),
    ],
)
def test_whispers_pieces_keep_their_word_boundaries(document, said):
    assert whisper_text(write_text("h.json", document)) == said


@pytest.mark.parametrize(
    "further", [{"channels": 1, "metadata": {}}, {"format": "wav", "job": 1, "results": 2}]
)
def test_rows_with_ids_are_a_table_whatever_further_columns_they_have(further):
    hyp = write_text("h.jsonl", {"id": "u1", "text": "open it", **further})
    assert counts({"u1": "open that"}, hyp) == (1, 2)


def test_seglst_words_with_the_same_times_are_joined_in_file_order():
    segment = {"session_id": "talk", "speaker": "a", "start_time": 1, "end_time": 1}
    words = [segment | {"words": "the"}, segment | {"words": "gate"}]
    hyp = write_text("h.json", [*words, segment | {"start_time": 0, "words": "open"}])
    assert counts({"talk": "open the gate"}, hyp) == (0, 3)
    assert counts(hyp, hyp) == (0, 3)
