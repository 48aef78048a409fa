"""A transcript file's format is given or detected, and an ambiguous file is refused."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speecheval.errors import RequestError
from tests.support.corpora import write_text
from tests.support.scoring import errors_and_words, score_files

STM = ["c1 A s1 0.0 2.0 <o,f0,male> hello big world", "c2 A s2 0.0 2.0 <o,f0,male> good day"]
CTM = [
    f"c{r} 1 {t} 0.3 {w}"
    for r, t, w in [
        (1, 0.5, "big"),
        (1, 0.1, "hello"),
        (1, 1.0, "world 0.9"),
        (2, 0.1, "good"),
        (2, 0.5, "day"),
    ]
]
TEXT = ["c1 hello big world", "c2 good day"]


@pytest.fixture
def score(cli):
    def run(ref, hyp, *more):
        (ref_name, *ref_lines), (hyp_name, *hyp_lines) = ref, hyp
        files = f"ref={write_text(ref_name, *ref_lines)}", f"hyp={write_text(hyp_name, *hyp_lines)}"
        return cli("score", *files, "format=json", *more)

    return run


def counts(done):
    assert done.status == 0, done.err
    found = json.loads(done.out)
    return sum(found[k] for k in ("substitutions", "deletions", "insertions")), found["ref_words"]


def file_counts(ref, hyp, **keys):
    """Count errors and words without the command line. Each side is a file name and its lines."""
    return errors_and_words(score_files(write_text(*ref), write_text(*hyp), **keys))


FORMS = {"stm": STM, "ctm": CTM, "text": TEXT, "trn": ["hello big world (c1)", "good day (c2)"]}


@pytest.mark.parametrize("hyp", FORMS)
@pytest.mark.parametrize("ref", FORMS)
def test_any_format_against_any_other_by_suffix_or_by_key(ref, hyp):
    assert file_counts([f"r.{ref}", *FORMS[ref]], [f"h.{hyp}", *FORMS[hyp]]) == (0, 5)
    wrong = [line.replace("day", "bay").replace("world", "word") for line in FORMS[hyp]]
    keys = {"ref_format": ref, "hyp_format": hyp}
    assert file_counts(["r.csv", *FORMS[ref]], ["h.csv", *wrong], **keys) == (2, 5)


def test_the_command_takes_the_format_keys(score):
    done = score(["r.csv", *STM], ["h.csv", *CTM], "ref_format=stm", "hyp_format=ctm")
    assert counts(done) == (0, 5)


@pytest.mark.parametrize(
    ("lines", "advice"),
    [
        (STM, "set ref_format=stm"),
        (CTM, "set ref_format=ctm"),
        (["c1\thello big world\ts1", "c2\tgood day\ts2"], "names its columns"),
        (["c1,hello big world", "c2,good day"], "names its columns"),
        (["c1|hello big world", "c2|good day"], "names its columns"),
        (["id\tgold\tduration", "c1\thello big world\t1.5", "c2\tgood day\t2"], "columns.text"),
        (["name\tutterance", "c1\thello big world", "c2\tgood day"], "columns.text"),
        (["c1 0.00 1.50 hello big world", "c2 0.0 2.0 good day"], "names its columns"),
        (["c1 A s 0 2 hello big world", "c2 A s 0 2 good day"], "set ref_format=stm"),
        (["utt_id gold", *TEXT], "columns.text"),
        (['{"id": "c1", "text": "open \\ud83d gate"}'], "r.txt:1: its text is not valid Unicode"),
    ],
)
def test_what_would_be_scored_wrongly_as_text_is_refused(lines, advice):
    with pytest.raises(RequestError, match=advice):
        file_counts(["r.txt", *lines], ["h.txt", *TEXT])


def test_the_advice_leads_to_the_right_result_and_an_unused_key_gets_a_warning(score):
    ref = ["r.tsv", "id\tgold\tduration", "c1\thello big world\t1.5", "c2\tgood day\t2"]
    hyp = ["h.tsv", ref[1].replace("gold", "asr"), *ref[2:]]
    assert counts(score(ref, hyp, "columns.text=gold", "columns.hypothesis=asr")) == (0, 5)
    score(ref, hyp, "columns.text=glod", "columns.hypothesis=asr").refused("glod")
    score(ref, hyp, "+columns.txt=gold").refused("Did you mean text?")
    assert "columns.text does nothing" in score(["r", *TEXT], ["h", *TEXT], "columns.text=a").err


@pytest.mark.parametrize(
    "lines",
    [
        ["c1 hello big (world)", "c2 good (day)"],
        ["\ufeffc1 hello big world", "\ufeffc2 good day"],
        ["c1\thello big world", "c2\tgood day"],
        ["hello big world (c1)", "good day (c2)"],
    ],
)
def test_an_unambiguous_file_needs_no_format_key(lines):
    assert file_counts(["r.txt", *lines], ["h.txt", *TEXT]) == (0, 5)


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from("AB"), st.integers(0, 3), st.booleans()), min_size=1, max_size=5
    ),
    st.randoms(),
)
def test_words_go_to_the_segment_of_their_time_and_channel(segments, random):
    stm, ctm, words = ["r A s 100 101 end"], ["r A 100.2 0.2 end"], 1
    for place, (side, count, ignored) in enumerate(segments):
        said = [f"w{place}{n}" for n in range(count)]
        text = "IGNORE_TIME_SEGMENT_IN_SCORING" if ignored else " ".join(said)
        stm += [f"r {side} s {5 * place} {5 * place + 4} {text}"]
        ctm += [f"r {side} {5 * place + n + 0.1} 0.8 {word}" for n, word in enumerate(said)]
        words += 0 if ignored else count
    random.shuffle(ctm)
    assert file_counts(["r.stm", *stm], ["h.ctm", *ctm], on_mismatch="score") == (0, words)


def test_a_word_at_the_wrong_time_is_wrong_and_other_segments_are_joined(score, cli):
    ref = ["r.stm", "r A s 0 2 one two", "r A s 2 4 three"]
    late = ["h.ctm", "r A 0.1 0.5 one", "r A 2.1 0.5 two", "r A 3 0.5 three"]
    assert counts(score(ref, late)) == (2, 3)
    done = score(ref, ["h.stm", "r A x 0 1 one", "r A x 1 4 two three"])
    assert (counts(done), "each recording as one utterance" in done.err) == ((0, 3), True)
    assert counts(
        score(ref, ["h.txt", "r-A-s-0000000-0002000 one", "r-A-s-0002000-0004000 three"])
    ) == (1, 3)
    (found,) = json.loads(
        cli("compare", "ref=r.stm", "baseline=h.txt", "candidate=h.ctm", "format=json").out
    )
    assert found["wer_diff"] == 1 / 3


def test_a_comment_after_a_replacement_is_no_word(score):
    rules = write_text("rules.txt", "uh => # a hesitation", "hash => #")
    assert counts(
        score(["r", "u1 uh a hash"], ["h", "u1 a #"], f"normalizer.replacements={rules}")
    ) == (0, 2)


def test_a_nemo_manifest_is_scored_as_it_is_evaluated(score):
    write_text("t.txt", "hello big world")
    rows = [{"id": "c1", "text_filepath": "t.txt"}, {"id": "c2", "text": "wrong", "_skipme": 1}]
    assert counts(score(["r.jsonl", *rows], ["h.txt", *TEXT])) == (0, 3)
