"""The `decoding` keys, from a job's overrides to its stored run."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

import speecheval
from speecheval import RequestError, Utterance
from speecheval.compare.replay import reopen
from speecheval.results.run import Run
from tests.support.cli import ROOT
from tests.support.level_model import HOP, LEVELS, TOKENS, as_module
from tests.support.runs import STORE
from tests.support.searching import Trigram

COLUMN = "decoding.hotwords_column=names"
MANIFEST = ["data=manifest", "data.path=manifest.jsonl"]


def waveform(text):
    """Return audio in which `?` is a little more like `a` than like `b`."""
    levels = dict(zip(TOKENS, LEVELS, strict=True)) | {" ": LEVELS[2], "?": 0.349}
    frames = [[levels[letter], *[LEVELS[1]] * 3] for letter in text]
    return np.repeat(frames, HOP).astype("float32")


def write_manifest(lists, text="his ?e is"):
    soundfile.write("speech.wav", waveform(text), 16000)
    rows = [
        {"id": name, "audio": "speech.wav", "text": "his be is", "names": own, "call": "one"}
        for name, own in lists.items()
    ]
    Path("manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def evaluate(*overrides):
    return speecheval.evaluate([*as_module(), *MANIFEST, *overrides])


@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_each_utterance_is_boosted_by_its_own_list(search):
    write_manifest({"listed": ["be"], "phrase": ["Be is"], "other": ["be his"], "none": []})
    result = evaluate(f"decoding={search}", COLUMN, "batch_size=3", "warmup=1", "timestamps=true")
    assert list(result.transcripts.values()) == ["his be is"] * 2 + ["his ae is"] * 2
    assert result.row["decoder"] == f"{search}-ctc-hotwords"
    assert result.row["hotword_weight"] == 1.5
    run = Run.open(result.folder)
    word = run.transcripts()[0].words[1]
    assert (word.word, word.start, word.end) == ("be", 0.32, 0.42)
    assert result.row["hotwords_hash"] in run.decoding["description"]
    lists = json.loads((result.folder / "hotwords.json").read_text())
    assert (lists["shared"], lists["by_utterance"]["phrase"]) == ([], ["Be is"])


@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_the_chunks_of_long_audio_in_a_group_keep_their_list(search):
    write_manifest({"1": ["be"], "2": []}, "his ?e is " * 6)
    chunks = ["padding.overflow=chunk", "padding.max_seconds=2", "padding.chunk_seconds=2"]
    group = ["data.group_by=call", "data.group_text=joined"]
    result = evaluate(f"decoding={search}", COLUMN, *chunks, "padding.overlap_seconds=0.8", *group)
    assert result.row["chunked"] == 2
    assert result.transcripts["one"].split() == ("his be is " * 6 + "his ae is " * 6).split()


@pytest.mark.parametrize("keys", [[], ["padding.chunk_seconds=1"]])
def test_a_chunk_length_that_a_fixed_length_overrules_is_pointed_out(keys, caplog):
    write_manifest({"1": []}, "his ?e is " * 6)
    fixed = ["padding=fixed", "padding.seconds=2", "padding.overlap_seconds=0.4"]
    assert evaluate(*fixed, "padding.overflow=chunk", *keys).row["chunked"] == 1
    assert ("chunk_seconds does nothing" in caplog.text) == bool(keys)


@pytest.mark.parametrize("second", [[], ["be"]])
def test_a_column_with_only_empty_lists_is_pointed_out(second, caplog):
    write_manifest({"1": [], "2": second})
    evaluate(COLUMN)
    assert ("no hot words for any utterance" in caplog.text) == (not second)


def test_an_evaluators_run_stores_the_command_of_its_own_label_and_data():
    write_manifest({"1": []})
    data = [Utterance("a", waveform("be"), sample_rate=16000)]
    with speecheval.Evaluator([*as_module(), *MANIFEST, "label=base"]) as evaluator:
        overrides = evaluator.evaluate(data, label="other", test_set="mine").row["overrides"]
    assert overrides.endswith(" data.test_set=mine label=other")
    assert "manifest" not in overrides and "label=base" not in overrides


def test_an_evaluator_takes_new_lists_with_each_corpus():
    with speecheval.Evaluator([*as_module(), COLUMN]) as evaluator:
        for names, text in ((["be"], "be"), ("his; is", "ae"), (np.array(["be"]), "be")):
            data = [Utterance("a", waveform("?e"), sample_rate=16000, meta={"names": names})]
            assert evaluator.evaluate(data, store=False).transcripts == {"a": text}


def test_resume_goes_by_the_content_of_the_lists_and_of_the_language_model():
    def run_id(phrase="be", sentence="his be is", weight=0.5, name="lm.arpa"):
        write_manifest({"a": [phrase]})
        Path(name).write_text(Trigram([sentence]).arpa())
        lm = ["decoding=beam", f"decoding.lm={name}", f"decoding.lm_weight={weight}"]
        return evaluate(*lm, COLUMN, "resume=true").row["run_id"]

    first = run_id()
    assert run_id() == run_id(name="copy.arpa") == first
    assert len({first, run_id(phrase="is"), run_id(sentence="be his"), run_id(weight=0.6)}) == 4


def test_an_evaluator_loads_a_language_model_again_once_it_has_changed():
    write_manifest({"a": []}, "?e")
    overrides = [*as_module(), *MANIFEST, "decoding=beam", "decoding.lm=lm.arpa"]
    with speecheval.Evaluator(overrides) as evaluator:
        for word in ("be", "ae"):
            Path("lm.arpa").write_text(Trigram([f"{word} is"]).arpa())
            result = evaluator.evaluate()
            assert result.transcripts == {"a": word}
            digest = hashlib.sha256(Path("lm.arpa").read_bytes()).hexdigest()[:16]
            assert result.row["lm_hash"] == digest
            assert digest in Run.open(result.folder).decoding["description"]


@pytest.mark.parametrize(
    ("file", "content", "part"),
    [
        ("names.txt", "his", "list of hot words"),
        ("lm.arpa", Trigram(["ae is"]).arpa(), "language model"),
    ],
)
def test_an_edited_file_outdates_the_results_on_other_test_sets(file, content, part):
    def run_on(test_set, own_list):
        write_manifest({test_set: own_list})
        search = ["decoding=beam", "decoding.lm=lm.arpa", "decoding.hotwords=names.txt", COLUMN]
        return evaluate(*search, f"data.test_set={test_set}").run_id

    Path("names.txt").write_text("be")
    Path("lm.arpa").write_text(Trigram(["be is"]).arpa())
    run_on("dev", ["is"])
    run_on("test", ["be is"])
    assert [each.replaced_by for each in speecheval.load_results()] == [None, None]
    Path(file).write_text(content)
    newer = run_on("dev", ["is"])
    assert [each.replaced_by for each in speecheval.load_results()] == [newer, newer, None]
    with pytest.raises(speecheval.SpeechevalError, match=f"Its {part} has changed since"):
        STORE.find("test_set:test")


def test_a_run_is_repeated_with_its_hot_words_and_only_if_they_are_unchanged():
    write_manifest({"a": []})
    Path("names.txt").write_text("be")
    run = Run.open(evaluate("decoding.hotwords=names.txt").folder)
    with reopen(run) as (evaluator, corpus):
        batches = evaluator.plan(corpus.lengths(16000)).batches
        ((_, scores),) = evaluator.score_frames(batches, corpus.loader(16000), "")
    assert scores.hypothesis.text == "his be is"
    Path("names.txt").write_text("his")
    with pytest.raises(RequestError, match=r"hot words of .* changed"), reopen(run):
        pass


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("decoding.hotword_weight=2", "used only with hot words"),
        ("decoding.beam_size=4", "choose decoding=beam"),
        ("decoding.lm=lm.arpa", "choose decoding=beam"),
        ("decoding=beam decoding.word_bonus=1", "used only with a language model"),
        ("decoding=beam decoding.beam_size=0", "must be from 1"),
        ("decoding=beam decoding.lm=absent.arpa", "Cannot read the language model absent.arpa"),
        ("decoding.hotwords=absent.txt", "Cannot read absent.txt"),
        (f"{COLUMN} decoding.hotword_weight=nan", "must be a finite number"),
    ],
)
def test_a_key_that_cannot_be_used_is_refused(overrides, cause):
    write_manifest({"a": []})
    with pytest.raises(RequestError, match=cause):
        evaluate(*overrides.split())


@pytest.mark.parametrize(
    ("override", "cause"), [(COLUMN, "cannot boost hot words"), ("decoding=beam", "has no search")]
)
def test_a_function_refuses_hot_words_and_a_beam(override, cause):
    write_manifest({"a": ["be"]})
    with pytest.raises(RequestError, match=cause):
        speecheval.evaluate([*MANIFEST, override], model=lambda audio: ["be"] * len(audio))


@pytest.mark.slow
def test_shards_boost_each_utterance_by_its_own_list(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    write_manifest({"a": ["be"], "b": [], "c": [], "d": ["be"]})
    result = evaluate("decoding=beam", COLUMN, "shards=2")
    assert [text.split()[1] for text in result.transcripts.values()] == ["be", "ae", "ae", "be"]
    assert result.row["hotwords_hash"] and (result.folder / "hotwords.json").is_file()
