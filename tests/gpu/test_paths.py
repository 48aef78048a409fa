"""Every runtime and precision against transformers' fp32 logits, in ragged batches."""

import pytest

from speecheval.evaluation.pipeline import run_pass
from speecheval.measure.clock import STAGES
from tests.support.hardware import ARCHITECTURES, ROUTES, TOLERANCES

CASES = [pytest.param("gpu", route, marks=pytest.mark.gpu) for route in ROUTES] + [
    pytest.param("stand-in", route, marks=pytest.mark.slow)
    for route in ROUTES
    if route.runtime != "onnx" and not route.settings.get("compile")
]


@pytest.mark.parametrize(("prepare", "route"), CASES, ids=str, indirect=["prepare"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_labels_and_stages(prepare, subject_of, architecture, route):
    backend, target = prepare(route)
    subject = subject_of(architecture, prepare.tiny)
    with subject.recognizer(route, backend, target) as recognizer:
        error = subject.logit_error(recognizer, route)
        lengths = {name: len(audio) for name, audio in subject.probes.items()}
        plan = recognizer.plan(lengths, subject.padding(route), subject.batch_size)
        hyps = run_pass(plan.batches, lambda chunk: subject.probes[chunk.id], recognizer)
        peak_mb = target.device.watch_memory()
        assert recognizer.setup.runtime.label.precision == route.precision
    assert error <= TOLERANCES[route.precision]
    if route.precision in ("fp16", "bf16"):
        assert error > TOLERANCES["fp32"], "this is too exact to have been computed in halves"
    assert hyps.transcripts.keys() == subject.probes.keys()
    assert all(timing.seconds.keys() == set(STAGES) for timing in hyps.timings)
    if not prepare.tiny:
        # Whoever allocated them, the weights are counted: they take half their fp32 size or more.
        weights = sum(f.stat().st_size for f in subject.checkpoint.folder.glob("*.safetensors"))
        assert peak_mb > 0.45 * weights / 1e6
