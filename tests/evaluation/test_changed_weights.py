"""A run never stores the hash of other weights than those that it used."""

import shutil
from pathlib import Path

import pytest

import speecheval
from speecheval import SpeechevalError
from tests.support.models import save_parakeet

WEIGHTS = Path("model/model.safetensors")


@pytest.fixture(scope="module")
def other_weights(tmp_path_factory):
    return save_parakeet(tmp_path_factory.mktemp("other"), seed=1) / WEIGHTS.name


@pytest.fixture
def job(tiny, tiny_parakeet):
    shutil.copytree(tiny_parakeet, "model")
    return [*tiny, "model.path=model", "warmup=0"]


def replace_by_renaming(source):
    Path(shutil.copyfile(source, "new.safetensors")).replace(WEIGHTS)


def test_weights_that_are_overwritten_while_in_use_fail_the_run(job, other_weights):
    with speecheval.Evaluator(job) as evaluator:
        evaluator.evaluate()
        shutil.copyfile(other_weights, WEIGHTS)
        with pytest.raises(SpeechevalError, match="was overwritten while the model was using it"):
            evaluator.evaluate()


def test_loaded_weights_are_kept_if_their_file_is_touched_or_replaced(job, other_weights):
    with speecheval.Evaluator(job) as evaluator:
        first = evaluator.evaluate()
        WEIGHTS.touch()
        assert evaluator.evaluate().transcripts == first.transcripts
        replace_by_renaming(other_weights)
        assert evaluator.evaluate().transcripts == first.transcripts
    assert speecheval.evaluate(job).transcripts != first.transcripts


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_weights_that_change_before_they_load_are_neither_run_nor_cached(
    job, other_weights, tiny_parakeet, empty_cache, runtime
):
    wanted = speecheval.evaluate(job).transcripts
    job += [f"runtime={runtime}", "decoding.hotwords=names.txt", "decoding.hotword_weight=1e-9"]
    with speecheval.Evaluator(job) as evaluator:
        with pytest.raises(SpeechevalError, match=r"names\.txt"):
            evaluator.evaluate()  # This hashes the weights, but fails before it loads them.
        Path("names.txt").write_text("name")
        replace_by_renaming(other_weights)
        with pytest.raises(SpeechevalError, match="has changed since speecheval hashed it"):
            evaluator.evaluate()
    replace_by_renaming(tiny_parakeet / WEIGHTS.name)
    assert speecheval.evaluate(job).transcripts == wanted
