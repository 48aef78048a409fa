"""Every runtime and precision against transformers' fp32 logits, in ragged batches."""

import pytest

from speecheval.evaluation.journal import Journal
from speecheval.measure.clock import STAGES
from tests.support.hardware import ARCHITECTURES, ROUTES, TOLERANCES, Route

CASES = [pytest.param("gpu", route, marks=pytest.mark.gpu) for route in ROUTES] + [
    pytest.param("stand-in", route, marks=pytest.mark.slow)
    for route in ROUTES
    if route.runtime != "onnx" and not route.settings.get("compile")
]


def measure(evaluator, subject):
    lengths = {name: len(audio) for name, audio in subject.probes.items()}
    return evaluator.measure(lengths, lambda chunk: subject.probes[chunk.id], Journal())


def texts(measured):
    return {
        chunk.id: text
        for record in measured.records
        for chunk, text in zip(record.timing.batch.chunks, record.texts, strict=True)
    }


@pytest.mark.parametrize("cuda_graph", [False, True])
def test_overlap_changes_no_transcript(prepare, subject_of, cuda_graph):
    subject, found = subject_of("parakeet", True), []
    for overlap in (False, True):
        backend, target = prepare(Route("torch", "fp32", {"cuda_graph": cuda_graph and overlap}))
        with subject.evaluator(backend, target, overlap=overlap, repeats=5) as evaluator:
            measured = measure(evaluator, subject)
        assert measured.conditions.overlap is overlap
        assert all(min(record.timing.seconds.values()) >= 0 for record in measured.records)
        found.append([record.texts for record in measured.records])
    assert found[0] == found[1]
    assert any(map(any, found[0]))


@pytest.mark.parametrize(("prepare", "route"), CASES, ids=str, indirect=["prepare"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_labels_and_stages(prepare, subject_of, architecture, route):
    backend, target = prepare(route)
    subject = subject_of(architecture, prepare.tiny)
    with subject.evaluator(backend, target) as evaluator:
        error = subject.logit_error(evaluator)
        measured = measure(evaluator, subject)
    assert measured.conditions.precision == route.precision
    assert measured.outcome.output_errors
    assert error <= TOLERANCES[route.precision]
    if route.precision in ("fp16", "bf16"):
        assert error > TOLERANCES["fp32"], "this is too exact to have been computed in halves"
    assert texts(measured).keys() == subject.probes.keys()
    assert all(record.timing.seconds.keys() == set(STAGES) for record in measured.records)
    if not prepare.tiny:
        # Whoever allocated them, the weights are counted: they take half their fp32 size or more.
        weights = sum(f.stat().st_size for f in subject.checkpoint.folder.glob("*.safetensors"))
        assert measured.outcome.peak_gpu_mb > 0.45 * weights / 1e6
