"""`compare` on runs of several test sets, and its comment for a pull request."""

import html
import json
import re

import pytest
from markdown_it import MarkdownIt

import speecheval
from tests.support.corpora import write_text
from tests.support.runs import HOSTILE, WORDS, save_cell, save_failure, save_run

GATE = "baseline=main", "candidate=pr", "margin=5%"


def save_suite(label, **wrong_by_set):
    return [save_cell(label, name, wrong, label=label) for name, wrong in wrong_by_set.items()]


def compared(cli, *arguments):
    done = cli("compare", *arguments, "format=json")
    assert done.out, done.err
    return done.status, json.loads(done.out)


def results(found):
    return [(each["test_set"], each["passed"]) for each in found]


def test_each_set_is_compared_with_the_baselines_run_on_it_as_in_the_report(cli, monkeypatch):
    old, new = save_suite("main", dev=3, calls=20), save_suite("pr", calls=21, dev=1, extra=0)
    status, found = compared(cli, *GATE)
    assert status == 0
    assert [(each["test_set"], each["baseline"], each["candidate"]) for each in found] == [
        ("dev", old[0].id, new[1].id),
        ("calls", old[1].id, new[0].id),
    ]
    assert [each["wer_diff"] for each in found] == pytest.approx([-0.002, 0.001])
    assert compared(cli, "baseline=main", "margin=5%") == (0, found)
    out = cli("compare", *GATE).out
    assert re.findall("^test set +(.*)", out, re.MULTILINE) == ["dev", "calls"]
    assert out.endswith("passed: 2 of 2 comparisons passed\n")


@pytest.mark.parametrize("output", ["text", "markdown"])
def test_a_comparison_says_that_rows_were_skipped_and_how_it_was_scored(cli, output):
    for label in ("main", "pr"):
        save_cell(label, "dev", label=label, skipped=54)
    out = cli("compare", *GATE, "normalizer=none", f"format={output}").out
    assert "100 utterances scored, 54 rows skipped" in out
    assert "scored again with the normaliser none" in out


def test_one_worse_set_fails_the_suite(cli):
    save_suite("main", dev=0, calls=0), save_suite("pr", dev=0, calls=100)
    status, found = compared(cli, *GATE)
    assert (status, results(found)) == (1, [("dev", True), ("calls", False)])


@pytest.mark.parametrize("candidate", ["candidate=pr", "candidate=null", "candidate={id}"])
def test_a_set_that_the_candidate_lacks_fails_the_gate(cli, candidate):
    save_suite("main", dev=0, calls=0)
    (only,) = save_suite("pr", dev=0)
    arguments = "baseline=main", candidate.format(id=only.id), "margin=5%"
    status, found = compared(cli, *arguments)
    assert (status, results(found)) == (1, [("dev", True), ("calls", False)])
    assert found[1].keys() == {*found[0], "reason"}
    assert (found[1]["failed_gates"], found[1]["candidate_name"]) == (
        ["missing"],
        found[0]["candidate_name"],
    )
    assert "no run on this test set" in cli("compare", *arguments).out


def test_two_candidates_cannot_fill_each_others_gaps(cli):
    save_suite("main", dev=0, calls=0), save_suite("one", dev=0), save_suite("two", calls=0)
    status, found = compared(cli, "baseline=main", "margin=5%")
    assert (status, [each["passed"] for each in found]) == (1, [True, True, False, False])


def test_a_failed_set_is_listed_once_with_its_cause(cli):
    save_suite("main", dev=0, calls=0), save_suite("pr", dev=0)
    config = {"data": {"test_set": "calls"}}
    failure = save_failure("failed", "Out of memory.", config, label="pr", model_path="org/pr")
    status, (_, missing) = compared(cli, *GATE)
    assert (status, missing["test_set"], missing["candidate"]) == (1, "calls", failure.id)
    assert "Out of memory." in missing["reason"]


def test_a_set_on_which_the_baseline_failed_does_not_drop_out_of_the_gate(cli):
    save_suite("main", dev=0), save_suite("pr", dev=0, calls=100)
    config = {"data": {"test_set": "calls"}}
    save_failure("failed", "Out of memory.", config, label="main", model_path="org/main")
    done = cli("compare", *GATE)
    assert (done.status, done.out) == (1, "")
    assert "newest run of main cannot be used" in done.err


def test_a_candidate_with_no_result_at_all_still_gets_a_comment(cli):
    save_suite("main", dev=0)
    save_failure("failed", "Out of memory.", {"data": {"test_set": "dev"}}, label="pr")
    done = cli("compare", *GATE, "format=markdown")
    assert done.status == 1
    assert done.out.startswith("### speecheval: failed") and "Out of memory." in done.out


def test_a_candidate_that_never_ran_is_not_blamed_on_its_data(cli):
    save_suite("main", first=0, second=0)
    cli("compare", "baseline=main", "candidate=pr").refused("There is no run pr")


def test_a_baseline_must_be_one_system(cli):
    save_cell("a", "dev"), save_cell("b", "calls"), save_cell("c", "dev", runtime="onnx")
    cli("compare", "baseline=runtime:torch").refused("fits several runs")
    save_cell("a", "calls")
    write_text("theirs.txt", f"dev-0 {WORDS}")
    cli("compare", "baseline=a", "candidate=theirs.txt").refused("only one run", "test_set:")


def perturbed(label, test_set, noise, wrong=0):
    columns = {"perturbation": noise, "perturbation_hash": noise}
    config = {"perturb": {"noise": noise}}
    return save_cell(label, test_set, wrong, label=label, config=config, **columns)


def test_each_perturbation_of_a_set_is_gated_by_itself(cli):
    save_suite("main", dev=0), save_suite("pr", dev=0)
    perturbed("main", "dev", "cafe", wrong=90)
    perturbed("pr", "dev", "rain")
    status, found = compared(cli, *GATE)
    assert (status, results(found)) == (1, [("dev", True), ("dev + cafe", False)])
    perturbed("pr", "dev", "cafe", wrong=91)
    status, found = compared(cli, *GATE)
    assert (status, found[1]["wer_diff"]) == (0, pytest.approx(0.001))


def test_a_clean_suite_is_compared_with_a_perturbed_one(cli):
    save_suite("main", dev=0, calls=0)
    perturbed("main", "dev", "cafe", wrong=10), perturbed("main", "calls", "cafe", wrong=20)
    _, found = compared(cli, "baseline=perturbation:null")
    assert [(each["test_set"], each["wer_diff"]) for each in found] == [
        ("dev", 0.01),
        ("calls", 0.02),
    ]
    assert found[0]["candidate_name"].endswith("+ cafe")


def save_condition(label, name, wrong=None):
    """Save an attempt on a set that is `clean` or `noisy`. Without `wrong`, the attempt failed."""
    noise = "white" if name == "noisy" else None
    columns = {"label": label, "perturbation": noise}
    config = {"data": {"test_set": name}, "perturb": {"noise": noise}}
    if wrong is None:
        return save_failure("failed", "No good.", config, model_path=f"org/{label}", **columns)
    return save_cell(label, "dev", wrong, config=config, perturbation_hash=noise, **columns)


@pytest.mark.parametrize("candidate", ["candidate=pr", "candidate=label:pr"])
def test_a_gate_on_the_noisy_set_is_not_passed_by_the_clean_run(cli, candidate):
    save_condition("main", "clean", 2), save_condition("main", "noisy", 90)
    save_condition("pr", "clean", 2)
    gate = "baseline=label:main,perturbation:white", candidate, "margin=5%"
    cli("compare", *gate).refused("same test set, perturbation and normaliser")
    failure = save_condition("pr", "noisy")
    status, (found,) = compared(cli, *gate)
    assert (status, found["candidate"], found["failed_gates"]) == (1, failure.id, ["missing"])


@pytest.mark.parametrize("wrong", [None, 90])
def test_a_gate_on_the_clean_set_leaves_out_the_noisy_run(cli, wrong):
    save_condition("main", "clean", 2)
    clean, _ = save_condition("pr", "clean", 2), save_condition("pr", "noisy", wrong)
    status, found = compared(cli, *GATE)
    assert (status, [each["candidate"] for each in found]) == (0, [clean.id])


def test_naming_the_baselines_own_test_set_does_not_choose_another_perturbation(cli):
    save_suite("main", dev=2), perturbed("main", "dev", "cafe", wrong=90), save_suite("pr", dev=2)
    gate = "baseline=label:main,perturbation:cafe", "candidate=label:pr,test_set:dev", "margin=5%"
    cli("compare", *gate).refused("same test set, perturbation and normaliser")


def test_a_candidate_that_is_named_with_its_condition_is_compared_across_conditions(cli):
    save_condition("main", "clean", 2), save_condition("pr", "clean", 2)
    noisy = save_condition("pr", "noisy", 90)
    for name in (noisy.id, "label:pr,perturbation:white"):
        status, found = compared(cli, "baseline=main", f"candidate={name}")
        assert (status, [each["candidate"] for each in found]) == (1, [noisy.id])


def test_a_perturbation_on_which_the_baseline_failed_does_not_drop_out_of_the_gate(cli):
    config = {"data": {"test_set": "dev"}, "perturb": {"noise": "cafe"}}
    columns = {"label": "main", "model_path": "org/main", "perturbation": "cafe"}
    save_failure("failed", "Out of memory.", config, **columns)
    save_suite("main", dev=0), save_suite("pr", dev=0)
    done = cli("compare", *GATE)
    assert (done.status, "newest run of main cannot be used" in done.err) == (1, True)


def test_an_unnamed_set_on_which_the_baseline_failed_counts_unless_nobody_can_read_it(cli):
    def on(path):
        return {"config": {"data": {"path": path}}, "data_hash": path, "ids": [path, *"ab"]}

    texts = [WORDS] * 3, [WORDS] * 3
    save_failure("failed", "No good.", on("second")["config"], label="main", model_path="org/m")
    save_run(*texts, label="main", **on("first")), save_run(*texts, label="pr", **on("first"))
    assert cli("compare", *GATE, "margin=100%").status == 0
    save_run(*texts, label="pr", **on("second"))
    done = cli("compare", *GATE, "margin=100%")
    assert (done.status, "newest run of main cannot be used" in done.err) == (1, True)


def test_a_suite_takes_references_and_a_column_that_only_one_set_has(cli):
    meta = [{"accent": "scots"}] * 100
    for label in ("main", "pr"):
        save_cell(label, "dev", label=label, meta=meta), save_cell(label, "calls", label=label)
    write_text("calls.txt", *(f"calls-{n} {WORDS} eleven" for n in range(100)))
    _, found = compared(cli, *GATE, "ref=calls:calls.txt", "by=accent")
    assert [(each["baseline_wer"], len(each["by"])) for each in found] == [(0, 1), (1 / 11, 0)]
    cli("compare", *GATE, "by=acent").refused("Did you mean accent?")


def test_the_keyword_gate_applies_to_each_set_that_has_a_keyword(cli):
    save_suite("main", dev=0), save_suite("pr", dev=10)
    for label in ("main", "pr"):
        config = {"data": {"test_set": "other"}}
        texts = ["a b c d e f g h i j"] * 100
        columns = {"model": "hf", "model_path": f"org/{label}", "model_hash": label}
        save_run(texts, texts, label=label, config=config, **columns)
    write_text("names.txt", "One")
    gate = *GATE, "keywords=names.txt"
    assert compared(cli, *gate, "min_keyword_recall=90%")[0] == 0
    status, found = compared(cli, *gate, "min_keyword_recall=0.91")
    assert (status, [each["failed_gates"] for each in found]) == (1, [["min_keyword_recall"], []])
    out = cli("compare", *gate).out
    assert "recall 100.00% -> 90.00% of 100 occurrences" in out
    assert "one -> oops" in out and "none occurs in the references" in out
    cli("compare", *GATE, "min_keyword_recall=90%").refused("keywords=FILE")
    cli("compare", *gate, "min_keyword_recall=90").refused("min_keyword_recall=90")
    write_text("names.txt", "Nobody")
    cli("compare", *gate, "min_keyword_recall=90%").refused("No keyword occurs")


def test_python_gates_a_suite_by_name_or_by_a_list_of_results(cli):
    save_suite("main", dev=0, calls=0), save_suite("pr", dev=10, calls=0)
    found = speecheval.compare("main", "pr", margin="5%", keywords=["one"], min_keyword_recall=0.95)
    assert not found.passed
    assert [each.failed_gates for each in found.comparisons] == [["min_keyword_recall"], []]
    stored = list(speecheval.load_results())
    found = speecheval.compare(stored[:2], stored[2:], margin="5%")
    assert found.passed
    assert found.to_markdown() == cli("compare", *GATE, "format=markdown").out
    (missing,) = speecheval.compare(stored[:2], stored[2:3], margin="5%").missing
    assert missing.test_set == "calls"
    assert speecheval.compare(stored[0], stored[2]).test_set == "dev"


@pytest.mark.parametrize(
    "text", [*HOSTILE, "@all fixes #1 at www.example.org", "a\\|b\n# c", "``` </details> ![x](y)"]
)
def test_the_users_text_stays_text_in_the_comment(cli, text):
    config = {"data": {"test_set": text}}
    for label, said in (("main", "a"), (text, text)):
        save_run(
            [said, "b"], ["a", "b"], label=label, config=config, normalizer="none", ids=[text, "2"]
        )
    save_run(["a"], ["a"], label="main", config={"data": {"test_set": "other"}})
    comment = cli("compare", "baseline=main", "format=markdown").out
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(comment)
    rows = re.findall("<tr>(.*?)</tr>", page, re.DOTALL)
    assert len(rows) == 3
    cells = re.findall("<td><code>(.*?)</code></td>", rows[1])
    assert [html.unescape(cell) for cell in cells] == [" ".join(text.split())] * 2
    outside_code = re.sub("<code[^>]*>[^<]*</code>", "", page)
    tags = set(re.findall(r"<(\w+)", outside_code))
    table = {"table", "thead", "tbody", "tr", "th", "td"}
    assert tags == table | {"h3", "p", "strong", "ul", "li", "details", "summary", "pre"}
    assert not re.search("[@#$]|www", outside_code)


def test_a_long_comment_is_cut_to_what_a_code_host_accepts(cli):
    references = [WORDS] * 1000
    save_run(references, references, label="main")
    save_run([WORDS.upper().replace("E", "oo")] * 1000, references, label="pr")
    comment = cli("compare", *GATE, "format=markdown", "show=1000").out
    assert len(comment) < 65_536
    assert "**failed**" in comment and "too long for a comment" in comment
