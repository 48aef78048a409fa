"""Chooses the utterances for each measurement, so that no setting transcribes one needlessly.

Every transcript is kept, whether it was made for a timing or for an accuracy check. An accuracy
check transcribes only the utterances that are still missing. A timing repeats an utterance only if
the corpus has too few others of that length.
"""

import time
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf

import numpy as np

from speecheval.compare.interleaving import SpeedRatio, is_quiet, speed_ratio, time_round
from speecheval.compare.worker import BatchesTiming
from speecheval.console import log, progress
from speecheval.results.run import Run
from speecheval.tune.journal import TrialJournal, TuneTrial
from speecheval.tune.references import References
from speecheval.tune.request import TuneOptions
from speecheval.tune.search import OutOfTimeError, RuledOutError
from speecheval.tune.sequential import Sample
from speecheval.tune.setting import Setting
from speecheval.tune.workers import Workers

Steps = Sequence[Sequence[BatchesTiming]]

# The steps of a timing take utterances at these quantiles of duration, so that the first few steps
# are already spread over the corpus's lengths.
_QUANTILES = (0.5, 0.85, 0.25, 0.65, 0.05, 0.4, 0.75, 0.15)
_STEP_AUDIO_S = 10.0
_MAX_TIMED_S = 60.0  # A timing uses no more than this of a long recording.
# A short timing ends after n undisturbed steps if the speeds differ by the nth of these ratios...
_DECISIVE_RATIOS = (1.5, 1.25, 1.1, 1.0)
# ...or once both settings have run for this long.
_SHORT_TIMING_S = 2.0
# The final timing ends after half of its steps if the baseline has run for this long.
_FINAL_TIMING_S = 10.0
# An accuracy check saves its transcripts after about this much audio in each shard.
_PIECE_AUDIO_S = 200.0
_CHECK = "Transcribing with"


class ModelTrials:
    """Implements the `Trials` protocol by running the real model.

    `equivalents` are the settings that give the baseline's transcripts. `stored` is a stored run of
    one of them, if there is one.
    """

    def __init__(
        self,
        baseline: Setting,
        *,
        equivalents: Sequence[Setting],
        stored: Run | None,
        durations_s: Mapping[str, float],
        references: References,
        workers: Workers,
        journal: TrialJournal,
        options: TuneOptions,
        deadline: float | None,
    ) -> None:
        self._baseline, self._equivalents, self._stored = baseline, [baseline, *equivalents], stored
        self._durations_s, self._references = durations_s, references
        self._workers, self._journal = workers, journal
        self._options, self._deadline = options, deadline
        self._by_duration = sorted(durations_s, key=durations_s.__getitem__)
        # Whether the machine was busy during any timing that the search relied on.
        self.contended = False

    def quick_speedup(self, setting: Setting, leader: Setting) -> float:
        name, quantiles = f"Timing {setting} against {leader}", _QUANTILES[: len(_DECISIVE_RATIOS)]
        steps = self._time(name, [leader, setting], quantiles, _is_decided)
        self._require_within_limits(setting, [own for _, own in steps], percentile=50)
        return self._speed_ratio(steps).ratio

    def final_speedup(self, setting: Setting) -> SpeedRatio:
        name = f"Timing {setting} against the baseline"
        return self._speed_ratio(
            self._time(name, [self._baseline, setting], _QUANTILES, _is_enough)
        )

    def require_limits(self, setting: Setting) -> None:
        self._require_limits_on(self._by_duration, setting, "")
        if self._options.max_latency_ms or self._options.max_memory_mb:
            # A long recording's pieces can be shorter than a recording that is not split.
            self._workers.load_only(setting)
            split = self._workers.split_utterances(setting)
            whole = [name for name in self._by_duration if name not in split]
            if split and whole:
                self._require_limits_on(whole, setting, " of unsplit audio")

    def _require_limits_on(self, names: Sequence[str], setting: Setting, which: str) -> None:
        """Check the limits on `names`, which are in order of duration. `which` ends each title."""
        longest = list(names[-setting.batch_size :])
        steps = self._trial(f"Running {setting} on the longest batch{which}", [setting], [longest])
        self._require_within_limits(setting, steps[0], percentile=None)
        if self._options.max_latency_ms:
            window = self._window(names, [setting], quantile=0.95, done=(), reach=0)
            title = f"Measuring the latency of {setting} on long batches{which}"
            steps = self._trial(title, [setting], [window])
            self._require_within_limits(setting, steps[0], percentile=95)

    def sample(self, setting: Setting, reference: Setting, utterances: int) -> Sample:
        references, texts = self._references, self._journal.texts
        sample = references.order[:utterances]
        self._transcribe(setting, references.clips(sample), done=texts[setting])
        pieces = [
            trial.steps[0][0]
            for trial in self._journal.trials.values()
            if trial.name.startswith(_CHECK) and setting in trial.settings
        ]
        self._require_within_limits(setting, pieces, percentile=95)
        if self._stored:
            baseline = self._stored.transcripts()
        else:
            pooled = ChainMap(*(texts[each] for each in self._equivalents))
            self._transcribe(reference, references.clips(sample), done=pooled)
            baseline = references.transcripts(pooled)
        own = references.errors(references.transcripts(texts[setting]), sample)
        return list(zip(references.errors(baseline, sample), own, strict=True))

    def _time(
        self,
        name: str,
        settings: Sequence[Setting],
        quantiles: Sequence[float],
        stop: Callable[[Steps], bool],
    ) -> Steps:
        def windows() -> Iterator[list[str]]:
            done = {name for setting in settings for name in self._journal.texts[setting]}
            names = self._by_duration
            reach = min(500, len(names) // 8)
            for quantile in quantiles:
                window = self._window(names, settings, quantile=quantile, done=done, reach=reach)
                done.update(window)
                yield window

        return self._trial(name, settings, windows(), stop=stop, max_s=_MAX_TIMED_S)

    def _window(
        self,
        names: Sequence[str],
        settings: Sequence[Setting],
        *,
        quantile: float,
        done: Collection[str],
        reach: int,
    ) -> list[str]:
        """Return utterances of similar length for one step, enough to fill every shard's batch.

        `names` are in order of duration. The result lies at their `quantile`, or up to `reach`
        places away if that avoids `done`.
        """
        duration_s = self._durations_s[names[int(quantile * (len(names) - 1))]]
        count = _whole_batches(settings, _STEP_AUDIO_S, duration_s)
        last = max(0, len(names) - count)
        target = int(quantile * last)

        def cost(first: int) -> tuple[int, int]:
            return sum(name in done for name in names[first : first + count]), abs(first - target)

        first = min(range(max(0, target - reach), min(last, target + reach) + 1), key=cost)
        return list(names[first : first + count])

    def _transcribe(self, setting: Setting, clips: Sequence[str], done: Collection[str]) -> None:
        """Transcribe the clips that are not in `done`, in batches of similar length."""
        missing = sorted(
            (name for name in clips if name not in done), key=self._durations_s.__getitem__
        )
        if not missing:
            return
        title = f"{_CHECK} {setting}"
        log.info("%s: %d utterances", title, len(missing))
        with progress("Transcribing", total=len(missing), unit="utt") as bar:
            while missing:
                audio_s = _PIECE_AUDIO_S * setting.shards
                count = _whole_batches([setting], audio_s, self._durations_s[missing[-1]])
                missing, piece = missing[:-count], missing[-count:]
                self._trial(f"{title} from {piece[0]}", [setting], [piece], announce=False)
                bar.update(len(piece))

    def _trial(
        self,
        name: str,
        settings: Sequence[Setting],
        work: Iterable[list[str]],
        *,
        stop: Callable[[Steps], bool] | None = None,
        max_s: float | None = None,
        announce: bool = True,
    ) -> Steps:
        """Run the settings in turn on each list of utterances, unless the journal has the trial."""
        if name not in self._journal.trials:
            if self._deadline is not None and time.monotonic() >= self._deadline:
                raise OutOfTimeError
            if announce:
                log.info("%s", name)
            self._workers.load_only(*settings)
            runs = [partial(self._workers.run, setting, max_s=max_s) for setting in settings]
            steps = time_round(runs, work, attempts=1, stop=stop)
            self._journal.add(TuneTrial(name, settings, steps))
        return self._journal.trials[name].steps

    def _speed_ratio(self, steps: Steps) -> SpeedRatio:
        found = speed_ratio([steps])
        self.contended |= found.contended
        return found

    def _require_within_limits(
        self, setting: Setting, timings: Sequence[BatchesTiming], *, percentile: int | None
    ) -> None:
        """Check the peak memory, and this percentile of the batches' latencies if one is given."""
        latencies_ms = [latency for timing in timings for latency in timing.latencies_ms]
        if percentile and latencies_ms:
            latency_ms = np.percentile(latencies_ms, percentile)
            if latency_ms > (self._options.max_latency_ms or inf):
                raise RuledOutError(setting, "over_limit", f"A batch takes {latency_ms:,.0f} ms.")
        memory_mb = max((timing.memory_mb for timing in timings), default=0)
        if memory_mb > (self._options.max_memory_mb or inf):
            raise RuledOutError(setting, "over_limit", f"It uses {memory_mb:,.0f} MB of memory.")


def _whole_batches(settings: Sequence[Setting], audio_s: float, duration_s: float) -> int:
    """Return how many utterances of `duration_s` make about `audio_s`, in whole batches."""
    unit = max(setting.batch_size * setting.shards for setting in settings)
    return unit * max(1, round(audio_s / max(duration_s, 0.1) / unit))


def _is_decided(steps: Steps) -> bool:
    quiet = [step for step in steps if is_quiet(step)]
    if not quiet:
        return False
    ratio = speed_ratio([quiet]).ratio
    if max(ratio, 1 / ratio) >= _DECISIVE_RATIOS[len(quiet) - 1]:
        return True
    return sum(min(timing.seconds for timing in step) for step in quiet) >= _SHORT_TIMING_S


def _is_enough(steps: Steps) -> bool:
    baseline_s = sum(baseline.seconds for baseline, _ in steps)
    return 2 * len(steps) == len(_QUANTILES) and baseline_s >= _FINAL_TIMING_S
