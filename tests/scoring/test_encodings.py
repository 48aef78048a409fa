"""`basic` unifies different encodings of the same text, and keeps different texts apart."""

import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import speecheval
from speecheval.scoring.normalizers import basic
from tests.support.runs import save_run

SAME = {
    "Thai": ("สีด\u0e33 น\u0e49\u0e33 \u0e41ม", "สีด\u0e4d\u0e32 น\u0e4d\u0e49\u0e32 \u0e40\u0e40ม"),
    "Lao": ("ນ\u0eb3 \u0edcາ", "ນ\u0ecd\u0eb2 \u0eab\u0e99າ"),
    "Khmer": ("\u17a4", "\u17a2\u17b6"),
    "Malayalam": ("അവ\u0d7b", "അവ\u0d28\u0d4d\u200d"),
    "Bengali": ("হঠা\u09ce \u0986ম", "হঠা\u09a4\u09cd\u200d \u0985\u09beম"),
    "Devanagari": ("\u0906म \u0958", "\u0905\u093eम \u0915\u093c"),
    "Tamil": ("\u0bb6\u0bcdரீ", "\u0bb8\u0bcdரீ"),
    "Persian": ("\u06a9تاب\u06cc \u06f1 خان\u06c0\u200c", "\u0643تاب\u064a \u0661 خان\u0647\u0654"),
    "Romanian": ("\u0218i \u021bara", "\u015fi \u0163ara"),
    "Dutch": ("\u0132s", "ijs"),
    "Croatian": ("\u01c9eto", "ljeto"),
    "Vietnamese": ("hòa thủy", "hoà thuỷ"),
    "Japanese": ("が ｶﾞ", "か\u309b ガ"),
    "Chinese": ("\u2f08", "人"),
    "Yiddish": ("\u05f0אס", "וואס"),
    "contractions": (
        "it 's what we 've done and i don 't do n't",
        "It’s what we've done and I don't don't",
    ),
    "loose apostrophes": ("i don ' t know it ' s ten o 'clock", "i don't know it's ten o'clock"),
    "Thai order": ("ท\u0e35\u0e48 น\u0e49\u0e33", "ท\u0e48\u0e35 น\u0e33\u0e49"),
    "Gurmukhi, Gujarati, Sinhala": (
        "\u0a07 \u0a8f \u0d86",
        "\u0a72\u0a3f \u0a85\u0ac7 \u0d85\u0dcf",
    ),
    "Italian": ("dell' arte jusqu' à", "dell'arte jusqu'à"),
    "elisions": ("l' eau qu' il a", "l'eau qu'il a"),
    "tags": ("wh[UNK]at <unk> now[noise]then", "what now then"),
}


@pytest.mark.parametrize(("one", "other"), SAME.values(), ids=SAME)
def test_two_ways_to_write_one_text(one, other):
    assert one != other
    assert basic(one) == basic(other) == basic(basic(one))


@pytest.mark.parametrize(
    ("one", "other", "language"),
    [
        ("quý", "qúy", None),
        ("hoàn", "hòan", None),
        ("می\u200cروم", "میروم", None),
        ("the letter 's' is", "the letter's is", None),
        ("سړ\u06cc", "سړ\u064a", "ps"),
        ("kom 's morgens", "kom's morgens", "nl"),
        ("SIK", "sik", "tr"),
    ],
)
def test_two_texts_stay_two(one, other, language):
    assert basic(one, language) != basic(other, language)


@given(st.text(st.characters(min_codepoint=0x20, max_codepoint=0x30FF, codec="utf-8"), max_size=8))
def test_no_unicode_form_makes_a_difference(text):
    assert basic(unicodedata.normalize("NFC", text)) == basic(unicodedata.normalize("NFD", text))


def test_an_unknown_token_inside_a_word_is_one_error():
    assert speecheval.score({"u": "a naïve plan"}, {"u": "a na[UNK]ve plan"}).wer == 1 / 3


@pytest.mark.parametrize(
    ("language", "wer", "label"), [(None, 0.5, "basic@3"), ("tr-TR", 0, "basic@3:tr")]
)
def test_turkish_folds_its_own_way_and_the_label_says_so(language, wer, label):
    found = speecheval.score({"u": "ILIK İyi"}, {"u": "ılık iyi"}, language=language)
    assert (found.wer, found.normalizer) == (wer, label)


def test_a_run_of_the_first_rules_is_scored_again_beside_a_new_one(cli):
    texts = ["it's late"] * 2, ["it 's late"] * 2
    old, new = save_run(*texts, normalizer="none"), save_run(*texts, runtime="onnx")
    record = json.loads((old.folder / "run.json").read_text())
    (old.folder / "run.json").write_text(
        json.dumps(record | {"row": record["row"] | {"normalizer": "basic"}})
    )
    done = cli("compare", f"baseline={old.id}", "format=json")
    (found,) = json.loads(done.out)
    assert (old.row["wer"], new.row["wer"]) == (2 / 3, 0)
    assert (found["baseline_wer"], found["wer_diff"]) == (0, 0)
    assert "again from its raw texts" in done.err
