import csv
import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.corpus.readers.manifest import Manifest, Sample
from speecheval.io import tables
from speecheval.io.files import packaged
from tests.support.corpora import hear, refusal, summary, write_audio, write_text

EXPECTED = [("a", "café, yes", 300, 1), ("b", 'say "no"', 700, 0.5)]
ROWS = [
    {"audio_filepath": "clips/a.wav", "text": "café, yes"},
    {"audio_filepath": "clips/b.wav", "text": 'say "no"'},
]
LINES = "\n".join(map(json.dumps, ROWS))
CSV = 'audio_filepath,text\nclips/a.wav,"café, yes"\nclips/b.wav,"say ""no"""\n'
TSV = 'path\tsentence\nclips/a.wav\tcafé, yes\nclips/b.wav\tsay "no"\n'
FORMS = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "windows.jsonl": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n").replace("/", "\\\\"),
    "array.json": json.dumps(ROWS, indent=2),
    "plain.csv": CSV,
    "excel.csv": "\ufeffsep=,\r\n" + CSV.replace("\n", "\r\n") + ",\r\n",
    "mac.csv": CSV.replace("\n", "\r"),
    "titled.csv": "Calls, March\n\n" + CSV.replace("audio_filepath,text", "Audio File, TEXT "),
    "german.csv": 'wav;transcript\nclips/a.wav;café, yes\nclips/b.wav;say "no"\n',
    "joined.csv": CSV.replace("clips/b", "audio_filepath,text\nclips/b"),
    "pandas.csv": ',file,text\n0,clips/a.wav,"café, yes"\n1,clips/b.wav,"say ""no"""\n',
    "plain.tsv": TSV,
    "tabs.csv": TSV,
    "trimmed.tsv": TSV.replace("sentence", "sentence\tnotes"),
    "quoted.tsv": TSV.replace('say "no"', '"say ""no"""'),
    "bars.txt": TSV.replace("\t", "|"),
}


@pytest.fixture(autouse=True)
def _clips():
    write_audio("data/clips/a.wav", 300)
    write_audio("data/clips/b.wav", 700, 0.5)


def manifest(*lines, name="m.jsonl", **columns):
    return Manifest(str(write_text(f"data/{name}", *lines)), columns)


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(name):
    assert summary(manifest(FORMS[name], name=name)) == EXPECTED


def test_a_folder_stands_for_its_only_manifest_even_gzipped():
    Path("data/m.jsonl.gz").write_bytes(gzip.compress(LINES.encode()))
    assert summary(Manifest("data")) == EXPECTED
    write_text("data/other.csv", CSV)
    assert "m.jsonl.gz, other.csv" in refusal(Manifest("data"))
    assert "does not exist" in refusal(Manifest("nowhere"))


def test_audio_beside_the_manifest_comes_before_that_in_the_launch_folder():
    write_audio("clips/a.wav", 900)
    write_audio("clips/c.wav", 500)
    found = hear(manifest({"audio": "clips/a.wav"}, {"audio": "clips/c.wav"}))
    assert [each.pitch for each in found.values()] == [300, 500]


def test_every_bad_line_is_listed():
    message = refusal(
        manifest(
            ROWS[0],
            "{broken",
            "",
            [1],
            {"text": "x"},
            ROWS[1] | {"duration": "long"},
            ROWS[0] | {"text": ["x"]},
            ROWS[1] | {"offset": -1},
            ROWS[0] | {"channel": "both"},
            ROWS[1] | {"offset": 1e308},
            ROWS[1] | {"start": 2, "end": 1},
        )
    )
    reasons = {
        2: "not valid JSON",
        4: "not a JSON object",
        5: "it names no audio",
        6: "its duration must",
        7: "its transcript must",
        8: "its offset must",
        9: "its channel must",
        10: "its offset must",
        11: "it ends at 1 s, before",
    }
    for line, reason in reasons.items():
        assert f"m.jsonl:{line}: {reason}" in message


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (["clips/a.wav,yes, please"], "needs quotation marks"),
        (['clips/a.wav,"Wait here', 'clips/b.wav,go on" then'], "quotation mark is out of place"),
        (['clips/a.wav,"Wait here', 'clips/b.wav,go on"'], "swallows the rows"),
        (['clips/a.wav,"Wait here', "clips/b.wav,go on"], "never closed"),
    ],
)
def test_an_ambiguous_csv_row_is_reported(rows, reason):
    message = refusal(manifest("file,text", *rows, name="m.csv"))
    assert "m.csv:2: " in message
    assert reason in message


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_with_a_hint(encoding):
    Path("data/m.csv").write_bytes(CSV.encode(encoding))
    assert "Save it as UTF-8" in refusal(Manifest("data/m.csv"))


@pytest.mark.parametrize("name", ["m.jsonl", "m.jsonl.gz"])
def test_too_much_text_is_refused(name, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TEXT_BYTES", 1000)
    content = b" " * 2000
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    assert "limit" in refusal(Manifest(name))


@pytest.mark.parametrize("content", ["", "[]", "file,text"])
def test_an_empty_manifest_is_an_error(content):
    assert "no utterances" in refusal(manifest(content))


def test_other_columns_are_named_by_the_user(caplog):
    lines = ["Clip,Said,Duration", "clips/a.wav,yes,1000"]
    assert "data.columns.audio" in refusal(manifest(*lines))
    assert "data.columns.text" in refusal(manifest(*lines, audio="clip", text="sad"))
    assert hear(manifest(*lines, audio="clip", duration=""))["a"].text is None
    assert "If it is one of said" in caplog.text
    named = manifest(*lines, audio="Clip", text="Said", duration="")
    assert summary(named) == [("a", "yes", 300, 1)]


@pytest.mark.parametrize(
    "times",
    [
        {"offset": 0.25, "duration": 0.75},
        {"offset": "0,25"},
        {"offset": 0.25, "duration": 0},
        {"start": "0:00.25", "stop": "0:00:01"},
        {"Start Time": 0.25, "End Time": 1},
    ],
)
def test_a_segment_can_be_given_in_several_ways(times):
    assert hear(manifest(ROWS[0] | times))["a"].seconds == 0.75


def test_ids_grow_only_where_they_would_clash():
    write_audio("data/more/a.wav")
    rows = [ROWS[0] | {"offset": 0}, ROWS[0] | {"offset": 0.5}, ROWS[1]]
    rows += [{"audio": "more/a.wav", "text": 7}, ROWS[1] | {"id": "007", "speaker": 3}]
    found = hear(manifest(*rows))
    assert list(found) == ["clips/a.wav-0000000", "clips/a.wav-0000500", "b", "more/a.wav", "007"]
    assert (found["more/a.wav"].text, found["007"].speaker) == ("7", "3")


def test_lj_speech_gives_the_text_with_its_numbers_spelt_out():
    write_audio("lj/wavs/LJ1.wav", 300, rate=22050)
    write_audio("lj/wavs/LJ2.wav", 700, rate=22050)
    write_text("lj/metadata.csv", 'LJ1|"Page 2|"Page two', 'LJ2|so," he said')
    assert summary(Manifest("lj")) == [
        ("LJ1", '"Page two', 300, 1),
        ("LJ2", 'so," he said', 700, 1),
    ]


TEXTS = st.lists(
    st.text("ab é今,;|\"'\\{[\u2028", max_size=12).map(str.strip), min_size=1, max_size=5
)


@given(
    TEXTS,
    st.sampled_from([",", ";", "\t", "json", "array"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_whatever_a_standard_writer_saves_is_read_back(texts, form, line_end, bom):
    rows = [{"id": f"u{i}", "audio": "clips/a.wav", "text": t} for i, t in enumerate(texts)]
    if form in ("json", "array"):
        parts = rows if form == "json" else [rows]
        content = "\n".join(json.dumps(part, ensure_ascii=False) for part in parts)
    else:
        stream = io.StringIO()
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=form, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        content = stream.getvalue()
    content = bom + content.replace("\n", line_end)
    found = [(each.id, each.text) for each in manifest(content).read()]
    assert found == [(row["id"], row["text"]) for row in rows]


def test_the_sample_is_small_and_whole():
    found = hear(Sample())
    assert len(found) == 24
    assert all(each.text and each.speaker and each.seconds > 0.5 for each in found.values())
    assert sum(file.stat().st_size for file in (packaged("data") / "sample").iterdir()) < 1.5e6
