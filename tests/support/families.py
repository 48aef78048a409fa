"""Compare a model, as the command line names it, with the library that trained it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import speecheval
from speecheval.errors import RequestError
from speecheval.features.config import FeatureChoice
from tests.support.data import read_waveforms
from tests.support.networks import plan_and_loader

# In log-probability, between two fp32 computations of one network and its features.
TOLERANCE = 2e-3


def run(corpus, *overrides):
    words = ["data=manifest", f"data.path={corpus}", "device=cpu", "threads=1", "warmup=0"]
    return speecheval.evaluate([*words, *map(str, overrides)])


def log_probabilities(waveforms, *overrides):
    """Return `[frames, tokens]` for each waveform, by the path that a run takes."""
    from speecheval.config.components import Components
    from tests.support.jobs import job_of

    evaluator = Components(job_of("device=cpu", "threads=1", *map(str, overrides))).evaluator()
    with evaluator:
        plan, load = plan_and_loader(evaluator, waveforms)
        scored = evaluator.score_frames(plan.batches, load, "")
        return {chunk.id: scores.log_probabilities for chunk, scores in scored}


def assert_matches(upstream, corpus, *overrides):
    """`upstream` gives a waveform's `log_probabilities` and `transcript`. Returns the run."""
    waveforms = read_waveforms(corpus)
    found = log_probabilities(waveforms, *overrides)
    for name, audio in waveforms.items():
        np.testing.assert_allclose(found[name], upstream.log_probabilities(audio), atol=TOLERANCE)
    result = run(corpus, *overrides)
    wanted = {name: upstream.transcript(audio) for name, audio in waveforms.items()}
    assert result.transcripts == wanted, (result.transcripts, wanted)
    assert all(wanted.values()), wanted
    return result


def assert_builds_under_tensorrt_rtx(cli, tmp_path, *overrides):
    pytest.importorskip("tensorrt_rtx")
    outcome = cli(
        "export",
        f"to={tmp_path / 'engine'}",
        "runtime=trt",
        "runtime.library=tensorrt_rtx",
        "batch_size=2",
        "padding.buckets=[]",
        "padding.max_seconds=4",
        *overrides,
    )
    assert outcome.status == 0, outcome.err
    assert (tmp_path / "engine" / "model.engine").stat().st_size > 10_000


def stock_export(checkpoint, folder, file="model.onnx"):
    """Export a wav2vec2 checkpoint as optimum does: transformers' own forward pass, traced."""
    import torch
    import transformers

    graph = Path(folder, file)
    graph.parent.mkdir(parents=True)
    for settings in Path(checkpoint).glob("*.json"):
        shutil.copyfile(settings, Path(folder, settings.name))
    model = transformers.AutoModelForCTC.from_pretrained(checkpoint, attn_implementation="eager")
    axes = {0: "batch_size", 1: "sequence_length"}
    torch.onnx.export(
        model,
        (torch.ones(2, 4000),),
        graph,
        input_names=["input_values"],
        output_names=["logits"],
        dynamic_axes={"input_values": axes, "logits": axes},
        dynamo=False,
    )
    return folder


def load(source, features="auto", **changes):
    return source.load(FeatureChoice(features, changes))


def refusal(source, features="auto", **changes):
    """Return why a model, or else its weights, cannot be loaded."""
    with pytest.raises(RequestError) as caught:
        load(source, features, **changes).encoder.module()
    return str(caught.value)


class LeavesMark:
    """Creates a file when it is unpickled, which shows whether a loader ran code."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()
