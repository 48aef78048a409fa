"""Each layout's further columns reach the utterance, and change nothing else."""

import pytest

import speecheval
from speecheval.corpus.readers.commonvoice import CommonVoice
from speecheval.corpus.readers.kaldi import Kaldi
from speecheval.corpus.readers.lhotse import Lhotse
from speecheval.corpus.readers.librispeech import LibriSpeech
from speecheval.corpus.readers.manifest import Manifest
from speecheval.corpus.readers.memory import InMemory
from speecheval.corpus.readers.stm import Stm
from tests.support.corpora import data_hash, write_audio, write_text

RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
SUPERVISION = {"id": "u", "start": 0, "duration": 1, "gender": "f", "custom": {"domain": "bank"}}
LAYOUTS = {
    Manifest: {"m.csv": ["audio,text,Gender,domain,age", "a.wav,hi,f,bank,"]},
    CommonVoice: {
        "test.tsv": ["client_id\tpath\tsentence\tgender\tdomain", "s\ta.wav\thi\tf\tbank"]
    },
    Kaldi: {
        "wav.scp": ["u a.wav"],
        "utt2spk": ["u s"],
        "spk2utt": ["s u"],
        "utt2dur": ["u 1"],
        "spk2gender": ["s f"],
        "utt2domain": ["u bank"],
    },
    Stm: {
        "a.stm": [
            ';; CATEGORY "0" "Domain" ""',
            ';; CATEGORY "1" "Gender" ""',
            "a 1 s 0 1 <bank,f> hi",
        ]
    },
    Lhotse: {
        "cuts.jsonl": [
            {
                "id": "c",
                "start": 0,
                "duration": 1,
                "recording": RECORDING,
                "supervisions": [SUPERVISION],
            }
        ]
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layouts_columns(layout):
    write_audio("a.wav")
    for name, lines in LAYOUTS[layout].items():
        write_text(name, *lines)
    (utterance,) = layout(".").read()
    assert utterance.meta == {"gender": "f", "domain": "bank"}


def test_librispeechs_list_of_speakers():
    write_audio("test-clean/61/7/61-7-0.flac")
    write_text("test-clean/61/7/61-7.trans.txt", "61-7-0 HI")
    write_text("SPEAKERS.TXT", ";ID |SEX| SUBSET", "61  | M | test-clean | 8.08 | |a|b|")
    assert [each.meta for each in LibriSpeech(".").read()] == [{"gender": "M"}]


def test_a_class_label_is_stored_by_its_name():
    datasets = pytest.importorskip("datasets")
    columns = {"audio": [str(write_audio(f"{n}.wav")) for n in (0, 1)], "gender": [1, -1]}
    table = datasets.Dataset.from_dict(columns | {"text": ["a", "b"], "words_s": [[0.1], [0.2]]})
    table = table.cast_column("gender", datasets.ClassLabel(names=["male", "female"]))
    assert [each.meta for each in InMemory(table, {}).read()] == [{"gender": "female"}, {}]


def test_a_further_column_changes_no_hash_and_may_hold_any_text():
    write_audio("a.wav")
    row = {"audio": "a.wav", "text": "hi"}
    write_text("plain.jsonl", row)
    write_text("m.jsonl", row | {"accent": "\ud800\u2028", "gender": "female"})
    result = speecheval.evaluate(
        ["data=manifest", "data.path=m.jsonl"], model=lambda audio: [""] * len(audio)
    )
    assert result.row["data_hash"] == data_hash(Manifest("plain.jsonl"))
    frame = speecheval.load_results()[-1].to_pandas()
    assert (list(frame["accent"]), list(frame["gender"])) == (["\\ud800\u2028"], ["female"])


def test_an_stm_label_goes_to_the_category_that_declares_it():
    write_audio("a.wav")
    header = [';; CATEGORY "0" "Noise" ""', ';; CATEGORY "1" "Sex" ""', ';; LABEL "F" "Female" ""']
    write_text("a.stm", *header, "a 1 s 0 1 <f> hi", "a 1 s 0 0.5 <loud,f,x> hi")
    found = [each.meta for each in Stm(".").read()]
    assert found == [{"sex": "f"}, {"noise": "loud", "sex": "f", "label_2": "x"}]
