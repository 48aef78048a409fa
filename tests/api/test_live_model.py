"""`CtcModel`: a module that the caller holds, and goes on training."""

import copy
import os
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import speecheval
from speecheval import CtcModel, Evaluator, RequestError, Utterance
from speecheval.features.config import PRESETS, FeatureChoice
from speecheval.features.front_end import FrontEnd
from speecheval.loaders.pytorch.live import describe_live
from tests.support.data import RATE, babble

LETTERS = [" ", *"abcdefg"]
QUICK = ["device=cpu", "threads=1", "warmup=0"]
DATA = [Utterance(f"u{n}", babble(0.5 + n / 4, n), "a b", sample_rate=RATE) for n in range(4)]
# As in a notebook: the class belongs to __main__, and no file holds its source.
CELL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(80, 300, 1)
        self.norm, self.drop = nn.BatchNorm1d(300), nn.Dropout(0.5)
        self.hidden, self.head = nn.Linear(300, 300), nn.Linear(300, 9)

    def forward(self, features, lengths):
        hidden = self.drop(self.norm(self.conv(features))).transpose(1, 2)
        return self.head(self.hidden(hidden * GAIN)), lengths
"""


def define(gain=1.0):
    space = {"__name__": "__main__", "nn": nn, "GAIN": gain}
    exec(CELL, space)
    torch.manual_seed(0)
    return space["Net"]()


def wrapped(module, vocabulary=LETTERS):
    return CtcModel(module, vocabulary, blank="last", features="nemo")


def by_hand(module):
    module, texts = copy.deepcopy(module).eval(), {}
    for each in DATA:
        audio = torch.from_numpy(each.audio)[None], torch.tensor([len(each.audio)])
        path = module(*FrontEnd(PRESETS["nemo"])(*audio))[0][0].argmax(1).unique_consecutive()
        texts[each.id] = " ".join("".join(LETTERS[n] for n in path if n != 8).split())
    return texts


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_a_class_from_a_notebook_runs_and_nothing_is_written(runtime, empty_cache):
    module, overrides = define(), [*QUICK, f"runtime={runtime}", "batch_size=3"]
    result = speecheval.evaluate(overrides, model=wrapped(module), data=DATA, store=False)
    assert result.transcripts == by_hand(module)
    assert all(result.transcripts.values())
    assert (result.folder, result.row["model_path"], result.row["runtime"]) == (
        None,
        "Net",
        runtime,
    )
    assert os.listdir() == os.listdir(empty_cache) == []


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_module_and_the_process_are_left_as_they_were(precision):
    module = define()
    module.norm.eval()
    module.head.weight.grad = torch.ones_like(module.head.weight)

    def state():
        tensors = {k: (v.dtype, v.tolist()) for k, v in module.state_dict().items()}
        parts = [(type(part), part.training) for part in module.modules()]
        grads = [(p.requires_grad, p.grad is None) for p in module.parameters()]
        seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return tensors, parts, grads, seeds, torch.get_num_threads(), torch.is_grad_enabled()

    before = state()
    with Evaluator([*QUICK, f"precision={precision}"], model=wrapped(module)) as evaluator:
        evaluator.evaluate(DATA)
        assert state() == before
    assert state() == before


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16)]
)
def test_the_callers_modes_neither_change_the_result_nor_are_lost(mode):
    def modes():
        return (
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.is_autocast_enabled("cpu"),
        )

    module = define()
    with mode():
        before = modes()
        result = speecheval.evaluate(QUICK, model=wrapped(module), data=DATA, store=False)
        assert modes() == before
    assert result.transcripts == by_hand(module)


def test_an_evaluator_copies_the_module_once_for_each_evaluation(monkeypatch):
    from speecheval.runtimes.pytorch import TorchBackend

    opened, real = [], TorchBackend.open
    monkeypatch.setattr(TorchBackend, "open", lambda *given: opened.append(1) or real(*given))
    module = define()
    with Evaluator(QUICK, model=wrapped(module)) as evaluator:
        first, again = evaluator.evaluate(DATA), evaluator.evaluate(DATA[:2], label="epoch 1")
        assert len(opened) == 2
        module.head.weight.data.neg_()
        later = evaluator.evaluate(DATA)
    assert first.transcripts != later.transcripts == by_hand(module)
    assert first.row["model_hash"] == again.row["model_hash"] != later.row["model_hash"]
    assert [each.row["label"] for each in speecheval.load_results()] == [None, "epoch 1", None]
    with pytest.raises(RequestError, match="closed"):
        evaluator.evaluate(DATA)


def test_an_evaluator_follows_an_edited_forward_under_onnx():
    module = define()
    with Evaluator([*QUICK, "runtime=onnx"], model=wrapped(module)) as evaluator:
        first = evaluator.evaluate(DATA, store=False)
        assert first.transcripts == by_hand(module)
        type(module).forward.__globals__["GAIN"] = -1.0
        later = evaluator.evaluate(DATA, store=False)
    assert first.transcripts != later.transcripts == by_hand(module)


def test_wrappers_of_training_are_looked_through_and_a_mapping_is_a_vocabulary():
    module, ids = define(), {token: n for n, token in reversed(list(enumerate(LETTERS)))}
    result = speecheval.evaluate(QUICK, model=wrapped(nn.DataParallel(module), ids), data=DATA)
    assert result.transcripts == by_hand(module)


@pytest.mark.parametrize(
    ("overrides", "model", "cause"),
    [
        ([], lambda: define(), "Wrap a module as CtcModel"),
        ([], lambda: "parakeet", "name a checkpoint in the overrides"),
        ([], lambda: wrapped(define(), LETTERS[:3]), "3 tokens, but the model's logits are 9"),
        ([], lambda: wrapped(define(), "abcdefg "), "Give characters as a list"),
        ([], lambda: CtcModel(define(), LETTERS, blank=0, features="nmeo"), "Did you mean nemo"),
        (["resume=true"], lambda: wrapped(define()), "use model=custom"),
        (["shards=2"], lambda: wrapped(define()), "cannot reach a model in memory"),
    ],
)
def test_what_cannot_be_evaluated_is_refused(overrides, model, cause):
    with pytest.raises(RequestError, match=cause):
        speecheval.evaluate([*QUICK, *overrides], model=model(), data=DATA)


@pytest.mark.parametrize(
    "hold", [list, tuple, np.array, lambda v: {"gain": v}, lambda v: SimpleNamespace(gain=v)]
)
def test_a_changed_attribute_of_any_kind_makes_another_model(hold):
    def named(gains):
        module = define()
        module.head.settings = hold(gains)
        return describe_live(wrapped(module), FeatureChoice("auto", {})).digest

    assert named([1, 2]) == named([1, 2]) != named([1, 3])
