"""The search's questions, answered by real runs, and remembered for `resume=true`."""

import json
import statistics
import time
from collections.abc import Sequence
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from speecheval.config.objects import build
from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.execution.child import run_in_child
from speecheval.execution.sweep import EVALUATION, evaluation_row
from speecheval.io.files import to_json, write_atomically
from speecheval.measure.clock import TIMED_STAGES
from speecheval.results.run import Run
from speecheval.scoring.bootstrap import Interval, bootstrap
from speecheval.scoring.outputs import score_output
from speecheval.scoring.sequential import Paired, Sample
from speecheval.tune.request import Request
from speecheval.tune.search import OutOfTimeError, RuledOutError, Setting
from speecheval.tune.survey import Survey
from speecheval.tune.timing import Lap, Stopwatch, speed_ratio


class RealTrials:
    """`notes` is the file that keeps the races. Runs keep themselves, as rows and journals."""

    def __init__(
        self,
        request: Request,
        survey: Survey,
        baseline: Setting,
        stopwatch: Stopwatch,
        notes: Path,
        deadline: float,
    ) -> None:
        self._request, self._survey, self._baseline = request, survey, baseline
        self._stopwatch, self._notes, self._deadline = stopwatch, notes, deadline
        self._normalizer = build(request.job([]).config["normalizer"], "normalizer")
        self._races: dict[str, Any] = {}
        self._weighed: set[Setting] = set()
        self.runs: dict[Setting, dict[int, Run]] = {}
        if request.limits.resume and notes.exists():
            try:
                self._races = dict(json.loads(notes.read_bytes()))
            except (ValueError, TypeError) as error:
                raise RequestError(
                    f"{notes} is damaged. Delete it, or leave out resume."
                ) from error

    def race(self, challenger: Setting, leader: Setting) -> float:
        laps = self._laps(challenger, leader)
        latency_ms = statistics.median(own.latency_ms for own, _ in laps)
        self._require_limits(latency_ms, max(own.memory_mb for own, _ in laps))
        return speed_ratio(laps)

    def confirm(self, setting: Setting) -> tuple[float, Interval | None]:
        laps = self._laps(setting, self._baseline, final=True)
        new, old = ([lap[side].seconds for lap in laps] for side in (0, 1))
        return speed_ratio(laps), bootstrap(old, new, [None] * len(laps))

    def _laps(
        self, challenger: Setting, leader: Setting, *, final: bool = False
    ) -> list[tuple[Lap, Lap]]:
        if (key := f"{challenger} against {leader}" + ", in full" * final) not in self._races:
            self._time_left_s()
            log.info("Timing %s", key)
            self._races[key] = self._stopwatch.race(challenger, leader, final=final)
            self._notes.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._notes, to_json(self._races))
        return [(Lap(*own), Lap(*theirs)) for own, theirs in self._races[key]]

    def sample(self, setting: Setting, utterances: int) -> Sample:
        if self._request.limits.max_memory_mb and setting not in self._weighed:
            self._require_limits(0, self._stopwatch.peak_memory_mb(setting))
            self._weighed.add(setting)
        # A larger run of the baseline holds this sample too.
        most = max([utterances, *self.runs.get(self._baseline, ())])
        own = self._run(setting, most if setting == self._baseline else utterances)
        # A run from before the detector has no `segment_s`.
        latencies = [sum(b.get(f"{stage}_s", 0) for stage in TIMED_STAGES) for b in own.batches()]
        memory_mb = own.row["peak_gpu_mb"] or own.row["peak_rss_mb"] * own.row["shards"]
        self._require_limits(1000 * float(np.percentile(latencies or [0], 95)), memory_mb)
        theirs = self._tallies(self._run(self._baseline, most))
        return {
            name: each._replace(added=each.added - theirs[name].added)
            for name, each in self._tallies(own).items()
        }

    def depends_on_batches(self, setting: Setting) -> bool:
        return any(run.row["padding_safe"] is False for run in self.runs[setting].values())

    def _tallies(self, run: Run) -> Sample:
        return {
            each.id: Paired(
                *score_output(each, self._normalizer).tally(self._survey.metric), each.speaker
            )
            for each in run.transcripts()
            if each.text is not None
        }

    def _run(self, setting: Setting, utterances: int) -> Run:
        if run := self.runs.get(setting, {}).get(utterances):
            return run
        self._stopwatch.close()
        # Spread evenly over speakers, a sample would hide harm to those who speak most.
        sample = [f"data.sample_size={utterances}", "data.sample_by=utterance"]
        words: Sequence[str] = [
            *setting.words,
            *sample * (utterances < self._survey.utterances),
            *["resume=true"] * self._request.limits.resume,
        ]
        job, left_s = self._request.job(words), self._time_left_s()
        log.info("Running %s on %d utterances", setting, utterances)
        result = run_in_child(EVALUATION.run, job, None if left_s == inf else left_s)
        if not isinstance(result, dict):
            self._time_left_s()  # A run that the budget cut keeps its journal, and has not failed.
            failed = evaluation_row(job, result)
            raise RuledOutError(failed["status"], failed["error"], setting)
        run = self.runs.setdefault(setting, {})[utterances] = Run.open(
            job.store.folder(result["run_id"])
        )
        return run

    def _time_left_s(self) -> float:
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        return left_s

    def _require_limits(self, latency_ms: float, memory_mb: float) -> None:
        limits = self._request.limits
        if latency_ms > (limits.max_latency_ms or inf):
            raise RuledOutError("over_limit", f"A batch takes {latency_ms:,.0f} ms.")
        if memory_mb > (limits.max_memory_mb or inf):
            raise RuledOutError("over_limit", f"It takes {memory_mb:,.0f} MB.")
