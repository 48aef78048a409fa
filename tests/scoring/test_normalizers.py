import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speecheval.errors import RequestError, SpeechevalError
from speecheval.scoring.normalizers import basic, make_normalizer, whisper, whisper_rules
from tests.support.corpora import write_text

BASIC = "speecheval.scoring.normalizers.basic"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Cafe\u0301 CAF\u00c9", "café café"),
        ("It’s\tit's\u00a0it`s", "it's it's it's"),
        ("Oh no! Ten thirty; the dog's bowl.", "oh no ten thirty the dog's bowl"),
        ("He said, 'it's well-known' (twice)...", "he said it's well known twice"),
        ("'Tis the dogs", "'tis the dogs"),
        ("3.5% of $1,000 at 10:30, AT&T.", "3.5% of $1,000 at 10:30 at&t"),
        ("[noise] yes <unk> no[door slams]", "yes no"),
        ("a < b and c > d", "a < b and c > d"),
        ("„STRASSE“ Straße", "strasse strasse"),
        ("¿Qué? ¡AÑO!", "qué año"),
        ("ΟΔΟΣ οδος", "οδοσ οδοσ"),
        ("İstanbul'da", "istanbul'da"),
        ("«Ёж» — мой", "ёж мой"),
        ("मेरी किताब।", "मेरी किताब"),
        ("தமிழ், ที่นี่", "தமிழ் ที่นี่"),
        ("\u200fمرحبـــا، كَتَبَ؟", "مرحبا كَتَبَ"),
        ("می\u200cروم", "م\u064a\u200cروم"),
        ('צה"ל צה״ל', "צה״ל צה״ל"),
        ("Ինչո՞ւ։", "ինչու"),
        ("Col·legi · sí", "col·legi sí"),
        ("今天，[噪音]天气「很」好。", "今天天气很好"),
        ("ｺｰﾋｰ、ＯＫ！", "コーヒー ok"),
        (unicodedata.normalize("NFD", "한국어."), "한국어"),
        ("ﬁne soft\u00adware", "fine software"),
    ],
)
def test_basic(text, wanted):
    assert basic(text) == wanted


TEXTS = st.text("aAéÉßΣςİkमेरी今ｶﾞ한 \t.,-?1\u0301\u200b\u00ad", max_size=20)


@given(TEXTS)
def test_basic_sees_no_difference_of_composition_or_spacing(text):
    assert basic(unicodedata.normalize("NFD", text)) == basic(f" {text}\n") == basic(text)


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), max_size=30))
def test_the_quick_path_for_ascii_agrees_with_the_full_one(text):
    assert basic(text) == basic(text + "\u200b")


def test_whisper_keeps_its_quirks():
    assert whisper("oh no") == "0 no"
    assert whisper("ten thirty") == "1030"
    assert whisper("the dog's bowl") == "the dog is bowl"
    assert whisper("Um, Mr. Grey's colour [noise]") == "mister gray is color"
    assert whisper("the cause is kinda sorta dunno") == "the cause is kinda sorta dunno"


@pytest.mark.slow
def test_whisper_agrees_with_transformers(librispeech, published):
    from huggingface_hub import hf_hub_download
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    published("openai/whisper-tiny")
    with open(hf_hub_download("openai/whisper-tiny", "normalizer.json"), encoding="utf-8") as file:
        theirs = EnglishTextNormalizer(json.load(file))
    files = sorted(librispeech.rglob("*.trans.txt"))
    texts = [line.partition(" ")[2] for file in files for line in file.read_text().splitlines()]
    assert len(texts) >= 120
    assert whisper_rules().replacers == theirs.replacers
    assert [whisper(text).split() for text in texts] == [theirs(text).split() for text in texts]


def replacing(*lines):
    return make_normalizer("basic", BASIC, str(write_text("words.txt", *lines)))


def test_replacements_take_whole_words_longest_first_and_once():
    normalizer = replacing(
        "\ufeff# spelling",
        "OK => okay",
        "",
        "all right -> alright\r",
        "all\teach",
        "uh =>",
        "okay => fine",
    )
    assert normalizer.words("Uh, OK: all right, all took") == ["okay", "alright", "each", "took"]


def test_the_label_follows_the_rules():
    assert make_normalizer("basic", BASIC).label == "basic@3"
    assert replacing("a => b", "c => d").label == replacing("C=>d", "a => b").label
    assert replacing("a => b").label not in ("basic@3", replacing("a => c").label)


def test_bad_replacements_are_listed():
    with pytest.raises(RequestError, match=r"(?s)txt:1: not `old.*txt:3: 'a' is replaced in two"):
        replacing("a b", "a => b", "A => c")
    with pytest.raises(RequestError, match="no replacements"):
        replacing("# none yet")


def test_a_users_own_function(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    write_text("own_rules.py", "def last(text): return text.split()[-1]", "def count(t): return 1")
    normalizer = make_normalizer("basic", "own_rules.last")
    assert normalizer.words("Yes, No") == ["No"]
    assert normalizer.label.startswith("own_rules.last@")
    with pytest.raises(SpeechevalError, match=r"own_rules\.last@\w+ fails on ''"):
        normalizer.words("")
    for name, reason in [("own_rules.count", "must return text"), ("own_rules.lost", "fails")]:
        with pytest.raises(RequestError, match=reason):
            make_normalizer("basic", name)
