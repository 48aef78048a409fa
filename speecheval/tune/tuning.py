"""Runs one `tune` request from start to end, and describes the result."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from speecheval.config.code_hashes import hash_user_code
from speecheval.config.components import Components, load_corpus
from speecheval.console import counted, log
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError
from speecheval.io.files import compute_digest
from speecheval.measure.machine import describe_machine, library_versions
from speecheval.results.identity import request_digest
from speecheval.tune.journal import TrialJournal
from speecheval.tune.references import References
from speecheval.tune.request import TuneRequest
from speecheval.tune.search import SettingResult, SettingSearch, Status
from speecheval.tune.sequential import Referee
from speecheval.tune.setting import Setting
from speecheval.tune.survey import Survey, take_survey
from speecheval.tune.trials import ModelTrials
from speecheval.tune.workers import Workers

# On less audio than this, timing the baseline's layouts costs more than the fastest one saves.
_SPEED_UP_BASELINE_FROM_S = 1800


@dataclass(frozen=True)
class Candidate:
    """One setting's outcome.

    `error_diff` is its error rate minus the baseline's, measured on `utterances` utterances. `runs`
    holds the id of the stored run from which its transcripts were taken, if there is one.
    """

    overrides: Sequence[str]
    status: Status
    reason: str | None = None
    speedup: float | None = None
    utterances: int | None = None
    error_diff: float | None = None
    error_diff_low: float | None = None
    error_diff_high: float | None = None
    runs: Sequence[str] = ()
    ran_elsewhere: str | None = None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The result of `tune`. Its candidates are listed fastest first.

    The fields are the keys that `tune format=json` prints. See docs/tune.md.
    """

    overrides: Sequence[str] | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    verdict: str
    finished: bool
    baseline: Sequence[str]
    margin: float
    metric: str
    elapsed_s: float
    calibration_overlap: int | None
    candidates: Sequence[Candidate]
    contended: bool = False


def tune(request: TuneRequest) -> Tuning:
    started = time.monotonic()
    request.job.store.check()
    # Wrong keys, like models without a network, are refused before the corpus is read.
    if Components(request.job, warn=False).backend is None:
        raise RequestError(
            "tune needs a network, to choose its runtime and precision, and this model is a "
            "function or a service. To compare its batch sizes, run a sweep with -m."
        )
    with load_corpus(request.job) as (corpus, _):
        return _tune(request, corpus, started)


def _tune(request: TuneRequest, corpus: Corpus, started: float) -> Tuning:
    deadline = started + request.options.budget_s if request.options.budget_s else None
    references = References(corpus, request.job.scoring(), request.seed)
    default = request.baseline()
    jobs = {each: request.job_for(each) for each in (default.variant, *request.variants())}
    survey = take_survey(request.job_for(default), jobs, corpus)
    # The baseline states its precision, so that it equals the same setting among the candidates.
    baseline = replace(default, variant=replace(default.variant, precision=survey.model_precision))
    gpus = {**survey.gpus, baseline.variant: survey.gpus[default.variant]}
    settings, unsupported = _list_settings(request, survey)
    equivalents = [
        setting
        for setting in request.settings(baseline.variant, survey.cores, gpus[baseline.variant])
        if (setting.batch_size == 1 or survey.batches_alike)
        and not setting.why_too_large(survey.cores, gpus[baseline.variant])
    ]
    variants = {setting.variant for setting in settings}
    referee = Referee(
        request.margin, references.metric, references.without_errors(), len(variants) + 1
    )
    if survey.calibration_overlap:
        log.warning(
            "int8 is calibrated on %s of this test set, which may flatter it. Calibrate on other "
            "audio.",
            counted(survey.calibration_overlap, "utterance"),
        )
    if reason := referee.why_none_can_pass():
        log.warning("Other runtimes and precisions will only be timed. %s", reason)
    stored = survey.stored_baseline
    if stored:
        log.info("Taking the baseline's transcripts from %s", stored.id)
    if corpus.perturbed:
        corpus.perturbed.write()
    durations_s = {name: clip.duration_s for name, clip in corpus.model_inputs.items()}
    is_long = sum(durations_s.values()) >= _SPEED_UP_BASELINE_FROM_S
    journal = TrialJournal(_journal_file(request, survey), resume=request.resume)

    with closing(Workers(request, corpus, gpus=gpus, deadline=deadline)) as workers:
        trials = ModelTrials(
            baseline,
            equivalents=equivalents,
            stored=stored,
            durations_s=durations_s,
            references=references,
            workers=workers,
            journal=journal,
            options=request.options,
            deadline=deadline,
        )
        search = SettingSearch(
            baseline,
            settings,
            equivalents=equivalents,
            trials=trials,
            referee=referee,
            speed_up_baseline=is_long and not stored,
            padding_exact=survey.padding_exact,
        )
        winner = search.run()

    final = winner.final_speedup if winner else None
    candidates = [
        _describe(
            result,
            runs=[stored.id] if stored and result.setting == baseline else [],
            ran_elsewhere=journal.ran_elsewhere.get(result.setting.variant),
        )
        for result in sorted(search.results.values(), key=lambda result: -(result.speedup or 0))
    ]
    return Tuning(
        overrides=request.command_for(winner.setting) if winner else None,
        speedup=winner.speedup if winner else None,
        speedup_low=final.low if final else None,
        speedup_high=final.high if final else None,
        verdict="within" if winner else "inconclusive",
        finished=search.finished,
        baseline=baseline.overrides,
        margin=request.margin,
        metric=references.metric,
        elapsed_s=time.monotonic() - started,
        calibration_overlap=survey.calibration_overlap,
        candidates=candidates + unsupported,
        contended=trials.contended,
    )


def _list_settings(request: TuneRequest, survey: Survey) -> tuple[list[Setting], list[Candidate]]:
    """Return the settings to search, and `unsupported` results for those that cannot run at all."""
    settings, unsupported = [], []
    for variant in request.variants():
        if reason := survey.unsupported.get(variant):
            unsupported.append(Candidate(variant.overrides, "unsupported", reason))
            continue
        for setting in request.settings(variant, survey.cores, survey.gpus[variant]):
            if reason := setting.why_too_large(survey.cores, survey.gpus[variant]):
                unsupported.append(Candidate(setting.overrides, "unsupported", reason))
            else:
                settings.append(setting)
    if not settings:
        first = unsupported[0]
        raise RequestError(
            "No setting that you asked for can run here. "
            f"{' '.join(first.overrides)}: {first.reason}"
        )
    return settings, unsupported


def _journal_file(request: TuneRequest, survey: Survey) -> Path:
    """Return the path of the file that keeps the timings and transcripts for `resume=true`.

    Its name is a digest of the job, the model, the data and the machine, so that nothing is reused
    after any of those has changed.
    """
    # With a memory limit each batch size gets its own process, and so its own peak memory.
    has_memory_limit = request.options.max_memory_mb is not None
    code = {group: each.whole for group, each in hash_user_code(request.job).items()}
    job = [request_digest(request.job.to_config()), code]
    digest = compute_digest(
        [job, survey.digests, has_memory_limit, describe_machine(), library_versions()]
    )
    return request.job.store.dir / "tune" / f"{digest}.jsonl"


def _describe(
    result: SettingResult, *, runs: Sequence[str], ran_elsewhere: str | None
) -> Candidate:
    assert result.status is not None
    judgement = result.judgement
    interval = judgement.interval if judgement else None
    return Candidate(
        overrides=result.setting.overrides,
        status=result.status,
        reason=result.reason,
        speedup=result.speedup,
        utterances=judgement.utterances if judgement else None,
        error_diff=judgement.difference if judgement else None,
        error_diff_low=interval.low if interval else None,
        error_diff_high=interval.high if interval else None,
        runs=runs,
        ran_elsewhere=ran_elsewhere,
    )
