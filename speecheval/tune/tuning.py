"""One `tune`, from its words to its answer."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import inf

from speecheval.config.arguments import Arguments, override_key
from speecheval.config.objects import output_paths
from speecheval.console import counted, log
from speecheval.errors import RequestError
from speecheval.io.files import compute_digest
from speecheval.measure.machine import describe_machine, library_versions
from speecheval.results.secrets import mask_overrides
from speecheval.scoring.metrics import UNSEEN_ERRORS
from speecheval.scoring.sequential import Referee
from speecheval.tune.request import Request
from speecheval.tune.search import (
    Search,
    Setting,
    Standing,
    Status,
)
from speecheval.tune.survey import take_survey
from speecheval.tune.timing import Stopwatch
from speecheval.tune.trials import RealTrials


@dataclass(frozen=True)
class Candidate:
    """`utterances` is how many the difference is over, and `runs` are the rows of that check."""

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


@dataclass(frozen=True)
class Tuning:
    """These fields are tune's JSON, which docs/tune.md explains. The fastest comes first."""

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


def tune(request: Request) -> Tuning:
    started, baseline, kinds = time.monotonic(), request.baseline(), request.arithmetics()
    deadline, job = started + (request.limits.budget_s or inf), request.job(baseline.words)
    job.store.check()
    survey = take_survey(job, [request.job(each) for each in (baseline.arithmetic, *kinds)])
    gpus = dict(zip((baseline.arithmetic, *kinds), survey.gpus, strict=True))
    baseline = replace(baseline, arithmetic=(*baseline.arithmetic, f"precision={survey.precision}"))
    gpus[baseline.arithmetic] = survey.gpus[0]
    refused = {kind: why for kind, why in zip(kinds, survey.refusals[1:], strict=True) if why}
    usable = [kind for kind in kinds if kind not in refused]
    lacking = {
        setting: setting.lacks(survey.cores, gpus[kind])
        for kind in usable
        for setting in request.settings(kind, survey.cores, gpus[kind])
    }
    settings = [setting for setting, why in lacking.items() if not why]
    refused |= {tuple(setting.words): why for setting, why in lacking.items() if why}
    if not settings:
        words, why = next(iter(refused.items()))
        raise RequestError(f"No setting that you asked for can run here. {' '.join(words)}: {why}")
    if survey.calibration_overlap:
        log.warning(
            "int8 is calibrated on %s of this test set, which may flatter it. Calibrate on other "
            "audio.", counted(survey.calibration_overlap, "utterance"),
        )  # fmt: skip
    measured = [word for word in request.shared.typed if not word.startswith("output.")]
    identity = [measured, survey.digests, describe_machine(), library_versions()]
    if request.limits.max_memory_mb:
        identity.append("a process for each batch size")  # Else they share one peak.
    notes = output_paths(job.config)[0] / "tune" / f"{compute_digest(identity)}.json"
    referee = Referee(
        request.margin, UNSEEN_ERRORS[survey.metric], survey.utterances, len(usable) + 1
    )
    on_gpu = {kind for kind, count in gpus.items() if count}
    with closing(Stopwatch(request, survey.durations_s, on_gpu, deadline)) as stopwatch:
        trials = RealTrials(request, survey, baseline, stopwatch, notes, deadline)
        search = Search(baseline, settings, trials, referee)
        winner = search.run()
    speedup = winner.speed_interval if winner else None
    standings = sorted(search.standings.values(), key=lambda each: -(each.speed or 0))
    candidates = [_describe(each, trials, stopwatch) for each in standings]
    candidates += [Candidate(kind, "unsupported", why) for kind, why in refused.items()]
    return Tuning(
        overrides=_command(request.shared, winner.setting) if winner else None,
        speedup=winner.speed if winner else None,
        speedup_low=speedup.low if speedup else None,
        speedup_high=speedup.high if speedup else None,
        verdict="within" if winner else "inconclusive",
        finished=search.finished,
        baseline=baseline.words,
        margin=request.margin,
        metric=survey.metric,
        elapsed_s=time.monotonic() - started,
        calibration_overlap=survey.calibration_overlap,
        candidates=candidates,
    )


def _command(shared: Arguments, setting: Setting) -> list[str]:
    folders = [word for folder in shared.config_dirs for word in ("--config-dir", str(folder))]
    own = [word for word in shared.typed if override_key(word) != "data.seed"]
    return [*folders, *mask_overrides(own), *setting.words]


def _describe(standing: Standing, trials: RealTrials, stopwatch: Stopwatch) -> Candidate:
    setting = standing.setting
    runs = list(trials.runs.get(setting, {}).values())
    # A setting that was only timed has no stored run.
    elsewhere = (
        runs[0].row["ran_elsewhere"] if runs else stopwatch.ran_elsewhere.get(setting.arithmetic)
    )
    found = Candidate(
        overrides=setting.words,
        status=standing.status,
        reason=standing.reason,
        speedup=standing.speed,
        runs=[run.id for run in runs],
        ran_elsewhere=elsewhere,
    )
    if judged := standing.judgement:
        found = replace(found, utterances=judged.utterances, error_diff=judged.difference)
        if bounds := judged.interval:
            found = replace(found, error_diff_low=bounds.low, error_diff_high=bounds.high)
    return found
