"""`model=custom`, starting from the example in docs/models.md as it is written there."""

import importlib
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from speecheval import CtcModel
from speecheval.features.config import PRESETS, FeatureChoice
from speecheval.features.front_end import FrontEnd
from speecheval.loaders.pytorch.live import describe_live
from speecheval.loaders.pytorch.loader import CustomModel
from tests.support import families
from tests.support.cli import ROOT, read_rows
from tests.support.families import LeavesMark, assert_matches, load, refusal, run
from tests.support.matching import assert_model_matches
from tests.support.models import enliven

SECTION = (ROOT / "docs/models.md").read_text("utf-8").partition("## Your own module")[2]
BLOCKS = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", SECTION.partition("\n## ")[0]))
EXAMPLE = ["--config-dir", "mine", "model=small_ctc", "features=jasper"]
NETWORK = {"_target_": "small_ctc.SmallCtc", "mels": 64, "width": 128, "tokens": 29}
WRAPPER = """
from small_ctc import SmallCtc

class Wrapper(SmallCtc):
    def forward(self, {parameters}):
        return {result}
"""


class Example:
    """The docs' files with seeded weights, and the module's own output."""

    def __init__(self):
        Path("mine/model").mkdir(parents=True)
        for language in ("python", "yaml"):
            Path(BLOCKS[language].split()[1]).write_text(BLOCKS[language])
        Path("mine/labels.json").write_text(BLOCKS["json"])
        importlib.invalidate_caches()
        self.module = enliven(importlib.import_module("small_ctc").SmallCtc(64, 128, 29))
        torch.save(self.module.state_dict(), "mine/small_ctc.pt")

    def log_probabilities(self, waveform):
        signal = torch.tensor(waveform)[None], torch.tensor([len(waveform)])
        return self.module(*FrontEnd(PRESETS["jasper"])(*signal))[0][0].log_softmax(1).numpy()

    def transcript(self, waveform):
        ids = torch.tensor(self.log_probabilities(waveform).argmax(1)).unique_consecutive()
        labels = [*json.loads(BLOCKS["json"]), ""]
        return " ".join("".join(labels[index] for index in ids).split())


def forget_own_modules():
    importlib.invalidate_caches()
    for name in ("small_ctc", "wrapper", "helpers"):
        sys.modules.pop(name, None)


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "mine")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield Example()
    forget_own_modules()


def source(**changes):
    settings = {"path": "mine/small_ctc.pt", "vocabulary": "mine/labels.json", "blank": "last"}
    return CustomModel(**settings | {"network": NETWORK} | changes)


def wrap(parameters, result):
    Path("mine/wrapper.py").write_text(WRAPPER.format(parameters=parameters, result=result))
    return NETWORK | {"_target_": "wrapper.Wrapper"}


def test_the_docs_command_runs_as_written(example, cli, tmp_path):
    sys.path.remove(str(tmp_path / "mine"))
    forget_own_modules()
    program, *words = shlex.split(BLOCKS["bash"])
    outcome = cli(*words)
    assert (program, outcome.status) == ("speecheval", 0), outcome.err
    (row,) = read_rows()
    assert (row["model"], row["runtime"], row["features"]) == ("small_ctc", "onnx", "jasper")
    assert row["padding_safe"].lower() == "true"


@pytest.mark.parametrize("runtime", ["torch", "onnx"])
def test_the_example_gives_its_modules_output(example, tiny_corpus, runtime):
    assert_matches(example, tiny_corpus, *EXAMPLE, f"runtime={runtime}", "batch_size=4")


@pytest.mark.slow
def test_the_example_builds_under_tensorrt_rtx(example, cli, tmp_path):
    families.assert_builds_under_tensorrt_rtx(cli, tmp_path, *EXAMPLE)


def test_only_new_weights_are_loaded_and_exported_again(example, tiny_corpus, monkeypatch):
    words = [*EXAMPLE, "runtime=onnx"]
    first = run(tiny_corpus, *words)
    with monkeypatch.context() as patch:
        patch.delattr(torch, "load")
        patch.delattr(torch.onnx, "export")
        assert run(tiny_corpus, *words).transcripts == first.transcripts
    torch.save(enliven(example.module, seed=1).state_dict(), "mine/small_ctc.pt")
    assert assert_matches(example, tiny_corpus, *words).transcripts != first.transcripts


def test_an_edit_to_a_module_imported_during_the_build_misses_the_cache(example):
    result = "super().forward(x * __import__('helpers').GAIN, lengths)"
    Path("mine/helpers.py").write_text("GAIN = 1\n")
    edited = source(network=wrap("x, lengths", result))
    before = load(edited, "jasper")
    Path("mine/helpers.py").write_text("GAIN = 2\n")
    assert "has changed since this process imported it" in refusal(edited, "jasper")
    forget_own_modules()
    after = load(edited, "jasper")
    assert after.digest != before.digest
    assert after.encoder.digest != before.encoder.digest


def test_a_live_module_never_shares_a_cache_key_with_an_earlier_description(example):
    live = CtcModel(example.module, "mine/labels.json", blank="last", features="jasper")
    first, second = (describe_live(live, FeatureChoice("auto", {})) for _ in range(2))
    assert first.digest == second.digest
    assert first.encoder.digest != second.encoder.digest


@pytest.mark.parametrize(
    ("parameters", "result", "layout", "batch_size"),
    [
        ("x, n", "super().forward(x, n)[0].transpose(0, 1)", "features_first", 3),
        (
            "x, lens=None",
            "{'logits': super().forward(x, lens)[0].transpose(1, 2)}",
            "features_first",
            3,
        ),
        ("x, n", "super().forward(x.transpose(1, 2), n)", "frames_first", 3),
        ("x", "super().forward(x, x.new_full([len(x)], x.shape[2]))", "features_first", 1),
    ],
    ids=["time-major", "tokens-first", "frames-first", "no-lengths"],
)
def test_other_conventions_are_followed(
    example, tiny_corpus, parameters, result, layout, batch_size
):
    model = load(source(network=wrap(parameters, result), layout=layout), "jasper")
    assert_model_matches(example, tiny_corpus, model, batch_size=batch_size)


@pytest.mark.parametrize(
    ("dynamic", "runtime"),
    [(True, "torch"), (False, "torch"), pytest.param(True, "onnx", marks=pytest.mark.slow)],
)
def test_a_torch_export_file(example, tiny_corpus, dynamic, runtime):
    free = torch.export.Dim.DYNAMIC
    shapes = ({0: free, 2: free}, {0: free}) if dynamic else None
    inputs = torch.zeros(2, 64, 320), torch.tensor([320, 9])
    torch.export.save(torch.export.export(example.module, inputs, dynamic_shapes=shapes), "m.pt2")
    assert "model.allow_pickle=true" in refusal(source(path="m.pt2", network={}), "jasper")
    words = [
        "model=custom",
        "model.path=m.pt2",
        "model.allow_pickle=true",
        "model.blank=last",
        "model.vocabulary=mine/labels.json",
        "features=jasper",
        "batch_size=2",
        f"runtime={runtime}",
    ]
    row = assert_matches(example, tiny_corpus, *words).row
    assert row["padding"] == ("longest" if dynamic else "fixed")


def test_weights_are_found_in_each_kind_of_checkpoint(example, tmp_path):
    weights = example.module.state_dict()
    prefixed = {f"module.{name}": value for name, value in weights.items()}
    save_file(weights, "plain.safetensors")
    torch.save({"epoch": 3, "state_dict": prefixed}, "prefixed.ckpt")
    torch.save({"epoch": 3, "ema": weights}, "keyed.pt")
    torch.save({"state_dict": dict.fromkeys(weights, 0), "ema": weights}, "two.pt")
    torch.save({"state_dict": weights, "hook": LeavesMark(tmp_path / "mark")}, "pickled.pt")
    for path, hint, settings in [
        ("plain.safetensors", None, {}),
        ("prefixed.ckpt", "model.weights_prefix=module.", {"weights_prefix": "module."}),
        ("keyed.pt", "Set model.weights_key", {"weights_key": "ema"}),
        ("two.pt", "several sets of weights: state_dict, ema", {"weights_key": "ema"}),
        ("pickled.pt", "model.allow_pickle=true", {"allow_pickle": True}),
    ]:
        assert hint is None or hint in refusal(source(path=path), "jasper")
        assert not (tmp_path / "mark").exists()
        module = load(source(path=path, **settings), "jasper").encoder.module()
        assert torch.equal(module.inner.head.bias, weights["head.bias"])
    keyed = source(path="plain.safetensors", weights_key="ema")
    assert "does not use model.weights_key" in refusal(keyed, "jasper")


@pytest.mark.parametrize(
    ("changes", "features", "message"),
    [
        ({}, "auto", "Set features="),
        ({}, "nemo", "Check the mel bins"),
        ({"path": "mine"}, "jasper", "is not a file"),
        ({"path": "mine/labels.json"}, "jasper", "no checkpoint"),
        ({"network": {}}, "jasper", "model.network._target_"),
        ({"network": NETWORK | {"_target_": "absent.Net"}}, "jasper", "--config-dir"),
        ({"network": NETWORK | {"_target_": "__main__.Net"}}, "jasper", "a module of its own"),
        ({"network": NETWORK | {"depth": 2}}, "jasper", "unexpected keyword argument 'depth'"),
        ({"network": NETWORK | {"width": 64}}, "jasper", "does not fit the network"),
        ({"blank": None}, "jasper", "Set model.blank"),
    ],
)
def test_what_does_not_fit_is_explained(example, changes, features, message):
    assert message in refusal(source(**changes), features)


@pytest.mark.parametrize(
    ("parameters", "result", "message"),
    [
        ("x, mask", "x", "takes (signal, lengths)"),
        ("x", "x.mean(2)", "where a CTC model gives"),
        ("x", "x[:, :, :1]", "does not grow with its input"),
    ],
)
def test_a_module_that_is_no_ctc_model_is_explained(example, parameters, result, message):
    assert message in refusal(source(network=wrap(parameters, result)), "jasper")
