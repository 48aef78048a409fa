"""What works on this machine, and what the corpus holds. A child asks, so that no GPU is held."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial

from speecheval.config.components import Components, load_corpus
from speecheval.config.job import Job
from speecheval.errors import RequestError, UnsupportedError
from speecheval.execution.child import Failure, Row, run_in_child
from speecheval.measure.machine import usable_cores
from speecheval.scoring.metrics import Metric, choose_metric


@dataclass(frozen=True)
class Survey:
    """For each job asked about, `gpus` counts those that it can use, or `refusals` says why not.

    `digests` name the model, the corpus and any calibration audio. `utterances` counts what is
    scored and sampled: under `data.group_by` the groups, while `durations_s` has their segments.
    """

    durations_s: Mapping[str, float]
    utterances: int
    metric: Metric
    precision: str
    digests: Sequence[str | None]
    cores: int
    gpus: Sequence[int]
    refusals: Sequence[str | None]
    calibration_overlap: int | None


def take_survey(baseline: Job, jobs: Sequence[Job]) -> Survey:
    if isinstance(found := run_in_child(partial(_survey, jobs), baseline), Failure):
        raise found.exception("")
    return Survey(**found)


def _survey(jobs: Sequence[Job], baseline: Job) -> Row:
    import logging

    from speecheval.console import log
    from speecheval.corpus.calibration import load_calibration
    from speecheval.evaluation.session import Session
    from speecheval.export.network import TorchNetwork
    from speecheval.runtimes.devices import gpu_count
    from speecheval.scoring.alignment import require_alignable

    with closing(Session(baseline)) as session, load_corpus(baseline.config["data"]) as (corpus, _):
        scored = corpus.join(corpus.transcripts({}))
        require_alignable(scored, session.scoring.normalizer)
        model, _ = session.components.network_model("tune"), session.target
        texts = [each.text for each in scored if each.text is not None]
        if not texts:
            raise RequestError("tune needs references, to tell what a setting costs in accuracy.")
        metric = choose_metric(session.options.metric, texts)
        durations_s = {name: clip.duration_s for name, clip in corpus.clips.items()}
        digests, overlap = [model.digest, corpus.digest], None
        for path in {job.config["calibration"] for job in jobs} - {None}:
            audio = load_calibration(str(path), model.sample_rate)
            digests.append(audio.digest)
            overlap = len(audio.shared_with(corpus))
    log.setLevel(logging.ERROR)
    gpus, refusals = [0] * len(jobs), list[str | None]([None] * len(jobs))
    for index, job in enumerate(jobs):
        parts = Components.of(job.config)
        try:
            on_gpu, is_named = parts.target().device.is_gpu, ":" in parts.placement.device
            gpus[index] = on_gpu * (1 if is_named else gpu_count())
        except UnsupportedError as error:
            refusals[index] = str(error)
    own = "fp32" if isinstance(model.encoder, TorchNetwork) else model.encoder.graph().precision
    survey = Survey(
        durations_s=durations_s,
        utterances=len(scored),
        metric=metric,
        precision=own,
        digests=digests,
        cores=usable_cores(),
        gpus=gpus,
        refusals=refusals,
        calibration_overlap=overlap,
    )
    return asdict(survey)
