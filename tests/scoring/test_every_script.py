"""Keywords, replacements and punctuation in scripts and languages that work unlike English."""

import pytest

import speecheval
from tests.support.corpora import write_text
from tests.support.scoring import score_pair

# A name, the name with something attached, and a misspelling of both.
ATTACHED = [
    ("부산", "부산에서", "부상", "부상에서"),
    ("부산", "부산에서부터는", "부상", "부상에서부터는"),
    ("부산", "부산입니다", "부상", "부상입니다"),
    ("iPhone", "iPhone을", "iFone", "iFone을"),
    ("iPhone", "我用iPhone拍照", "iFone", "我用iFone拍照"),
    ("東京", "東京へ行く", "東北", "東北へ行く"),
    ("ภูเก็ต", "ไปภูเก็ตกัน", "ภูเกด", "ไปภูเกดกัน"),
    ("İzmir", "İzmir'den", "İzmit", "İzmit'den"),
    ("Orléans", "d’Orléans", "Orlians", "d'Orlians"),
    ("القاهرة", "وبالقاهرة", "الكاهرة", "وبالكاهرة"),
    ("القاهرة", "للقاهرة", "الكاهرة", "للكاهرة"),
    ("شركة", "شركتنا", "شرقة", "شرقتنا"),
    ("کتاب", "کتاب\u200cها", "کتاپ", "کتاپ\u200cها"),
    ("חיפה", "ובחיפה", "חיבה", "ובחיבה"),
    ("मुंबई", "मुंबईमध्ये", "मुंबइ", "मुंबइमध्ये"),
    ("ঢাকা", "ঢাকায়", "ডাকা", "ডাকায়"),
    ("சென்னை", "சென்னையில்", "சன்னை", "சன்னையில்"),
    ("சேலம்", "சேலத்தில்", "சாலம்", "சாலத்தில்"),
    ("Москва", "Москве", "Масква", "Маскве"),
    ("Алматы", "Алматыда", "Олматы", "Олматыда"),
    ("თბილისი", "თბილისში", "ტბილისი", "ტბილისში"),
    ("ጎንደር", "በጎንደር", "ጎንዳር", "በጎንዳር"),
]


def keyword_score(reference, hypothesis, *keywords, **keys):
    found = score_pair(reference, hypothesis, keywords=keywords, **keys)
    return found.keyword_occurrences, found.keyword_recall, found.keyword_precision


@pytest.mark.parametrize(("name", "attached", "_", "misspelt"), ATTACHED)
def test_a_keyword_counts_with_what_is_attached_to_it(name, attached, _, misspelt):
    reference, hypothesis = f"{attached} a {attached}", f"{attached} a {misspelt}"
    assert keyword_score(reference, hypothesis, name) == (2, 0.5, 1)
    assert keyword_score(misspelt, attached, name) == (0, None, 0)


@pytest.mark.parametrize("hypothesis", ["부산에 갔다", "부산 에서 갔다", "부산 갔다"])
def test_a_keyword_is_a_hit_even_if_its_particle_is_wrong(hypothesis):
    assert keyword_score("부산에서 갔다", hypothesis, "부산") == (1, 1, 1)


@pytest.mark.parametrize(
    ("keyword", "text"),
    [
        ("ann", "annual anna ann's joann"),
        ("don", "don't"),
        ("brien", "o'brien"),
        ("you", "you're you'll you've you'd"),
        ("부산", "부산물"),
        ("राम", "रामायण"),
        ("มาก", "มากี่"),
        ("кот", "который"),
    ],
)
def test_a_keyword_is_not_found_inside_another_word(keyword, text):
    assert keyword_score(text, text, keyword, "東京")[0] == 0


@pytest.mark.parametrize(
    ("language", "keyword", "text"),
    [("fi", "Oulu", "Oulussa"), ("hu", "Szeged", "Szegedről"), ("tr", "Ankara", "ankaradan")],
)
def test_suffixes_in_latin_letters_need_the_language(language, keyword, text):
    assert keyword_score(text, text, keyword, language=language)[0] == 1
    assert keyword_score(text, text, keyword)[0] == 0


def replaced(reference, hypothesis, *rules):
    path = write_text("rules.txt", *rules)
    return score_pair(reference, hypothesis, replacements=path)


@pytest.mark.parametrize(("name", "attached", "wrong", "misspelt"), ATTACHED)
def test_a_replacement_applies_beside_what_is_attached(name, attached, wrong, misspelt):
    found = replaced(attached, misspelt, f"{wrong} => {name}")
    assert (found.wer, found.cer) == (0, 0)


def test_the_python_function_takes_replacements():
    path = write_text("rules.txt", "grey => gray")
    assert speecheval.score({"u": "gray"}, {"u": "grey"}, replacements=path).wer == 0


def test_replacements_in_unspaced_text_take_the_longest_match_once():
    rules = ["乾 => 干", "乾隆 => 乾隆", "嗯 =>", "開會 => 开会"]
    assert replaced("乾隆开会干杯", "嗯乾隆開 會乾杯", *rules).cer == 0
    assert replaced("干隆", "乾隆", *rules).cer == 0.5


def test_a_deleted_filler_is_not_cut_out_of_a_longer_word():
    assert replaced("저기에 있다", "저기 저기에 있다", "저기 =>").wer == 0
    assert replaced("저기에 있다", "에 있다", "저기 =>").wer == 0.5


@pytest.mark.parametrize(
    ("rule", "is_idle"), [("grey => gray", True), ("Yes => yes", True), ("no => yes", False)]
)
def test_replacements_that_change_nothing_are_reported(cli, rule, is_idle):
    write_text("ref.txt", "u1 yes")
    write_text("hyp.txt", "u1 no")
    key = f"normalizer.replacements={write_text('rules.txt', rule)}"
    for done in (
        cli("score", "ref=ref.txt", "hyp=hyp.txt", key),
        cli(
            "compare",
            "ref=ref.txt",
            "baseline=ref.txt",
            "candidate=hyp.txt",
            "normalizer=basic",
            key,
        ),
    ):
        assert ("rules.txt change nothing" in done.err) == is_idle, done.err


def punctuation_error_rate(reference, hypothesis):
    return score_pair(reference, hypothesis).punctuation_error_rate


@pytest.mark.parametrize(
    ("word", "space", "marks"),
    [
        ("नमस्ते", " ", ",।?"),
        ("আমি", " ", ",॥?"),
        ("你好", "", "，。？"),
        ("はい", "", "、。？"),
        ("مرحبا", " ", "،.؟"),
        ("ہاں", " ", "،۔؟"),
        ("ναι", " ", ",.;"),
        ("այո", " ", "՝։՞"),
        ("ሰላም", " ", "፣።፧"),
        ("ကောင်း", "", "၊။?"),
    ],
)
def test_each_script_has_its_own_marks(word, space, marks):
    def text(own):
        return space.join(word + mark for mark in own)

    comma, stop, question = marks
    assert punctuation_error_rate(text(marks), text(marks)) == 0
    assert punctuation_error_rate(text(marks), text(["", "", ""])) == 1
    assert punctuation_error_rate(text(marks), text([comma, "", question])) == 1 / 3
    assert punctuation_error_rate(text(marks), text([stop, stop, comma])) == 2 / 3
    assert punctuation_error_rate(text(marks), text(",.?")) == 0


def test_a_mark_at_the_wrong_place_in_unspaced_text_is_wrong():
    assert punctuation_error_rate("今天，天气很好。", "今天天气很，好。") == 2 / 3
