"""Every runtime and precision against transformers' fp32 logits, in ragged batches."""

import pytest

from speecheval.evaluation.journal import Journal
from speecheval.measure.clock import STAGES
from tests.support.hardware import ROUTES_BY_MODEL, TOLERANCES, Route


def cases(*architectures):
    """Yield each route of these models, on a GPU and, where it can run there, on the stand-in."""
    for architecture in architectures:
        for route in ROUTES_BY_MODEL[architecture]:
            yield pytest.param("gpu", architecture, route, marks=pytest.mark.gpu)
            if route.runtime != "onnx" and not route.settings.get("compile"):
                yield pytest.param("stand-in", architecture, route, marks=pytest.mark.slow)


def every_route(*architectures):
    names = ("prepare", "architecture", "route")
    return pytest.mark.parametrize(names, list(cases(*architectures)), ids=str, indirect=names[:1])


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


@pytest.mark.parametrize("architecture", ["parakeet_tdt", "whisper"])
def test_a_decoder_gives_the_cpus_transcripts_with_and_without_cuda_graphs(
    prepare, subject_of, architecture
):
    def transcripts(backend, target, **settings):
        with subject.evaluator(backend, target, **settings) as evaluator:
            return texts(measure(evaluator, subject))

    eager, graphed = Route("torch", "fp32"), Route("torch", "fp32", {"cuda_graph": True})
    on_gpu = prepare(eager)
    subject = subject_of(architecture, True)
    wanted = transcripts(*eager.prepare("cpu"))
    assert len(set(wanted.values())) > 2
    assert transcripts(*on_gpu) == wanted
    assert transcripts(*graphed.prepare("cuda"), overlap=True) == wanted


@every_route("parakeet_tdt", "whisper")
def test_a_decoder_on_each_path(prepare, subject_of, architecture, route):
    """These are tiny on a GPU too, to save time. The benchmark checks them at full size."""
    backend, target = prepare(route)
    check_logits_labels_and_stages(subject_of(architecture, True), route, backend, target)


@every_route("parakeet", "wav2vec2")
def test_a_ctc_model_on_each_path(prepare, subject_of, architecture, route):
    backend, target = prepare(route)
    check_logits_labels_and_stages(subject_of(architecture, prepare.tiny), route, backend, target)


def check_logits_labels_and_stages(subject, route, backend, target):
    with subject.evaluator(backend, target) as evaluator:
        error = subject.logit_error(evaluator)
        measured = measure(evaluator, subject)
    assert measured.conditions.precision == route.precision
    assert measured.outcome.output_errors
    assert error <= TOLERANCES[route.precision]
    if route.precision in ("fp16", "bf16"):
        assert error > TOLERANCES["fp32"], "this is too exact to have been computed in halves"
    assert texts(measured).keys() == subject.probes.keys()
    # Whisper's tokens come to the host one step at a time, within `decode`.
    stages = set(STAGES) - {"to_host"} if subject.architecture == "whisper" else set(STAGES)
    assert all(record.timing.seconds.keys() == stages for record in measured.records)
    if not subject.tiny:
        # Whoever allocated them, the weights are counted: they take half their fp32 size or more.
        weights = sum(f.stat().st_size for f in subject.checkpoint.folder.glob("*.safetensors"))
        assert measured.outcome.peak_gpu_mb > 0.45 * weights / 1e6
