"""Decides which setting to time, check for accuracy or drop next. Nothing here runs a model.

The *leader* is the fastest of the settings that have been timed and not ruled out.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from speecheval.compare.interleaving import SpeedRatio
from speecheval.errors import SpeechevalError
from speecheval.tune.sequential import Judgement, Referee, Sample
from speecheval.tune.setting import Setting, Variant

# A change of batch size, threads or shards seldom helps one variant this much more than another.
_MAX_CATCH_UP = 1.4
_REASONS = {
    "screened": "It looked worse on a small first sample, so it was not checked in full.",
    "unjudged": "Not checked: too many faster settings were tested first. Pass fewer candidates.",
}

Status = Literal[
    "chosen",
    "slower",
    "worse",
    "screened",
    "inconclusive",
    "unjudged",
    "over_limit",
    "unsupported",
    "failed",
    "not_reached",
]


class RuledOutError(Exception):
    """A setting cannot run, or exceeds the latency or memory limit.

    Two settings are timed together. The attribute `setting`, if given, is the one that failed.
    """

    def __init__(self, status: Status, reason: str, setting: Setting | None = None) -> None:
        super().__init__(reason)
        self.status, self.setting = status, setting


class OutOfTimeError(Exception):
    """The search has used up `budget_s`."""


class Trials(Protocol):
    """The measurements that the search needs. Each may raise RuledOutError or OutOfTimeError."""

    def quick_speedup(self, setting: Setting, leader: Setting) -> float:
        """Return how many times as fast `setting` is as `leader`, the fastest setting so far.

        The timing stops as soon as either one is clearly faster.
        """

    def final_speedup(self, setting: Setting) -> SpeedRatio:
        """Time the winning setting against the baseline afresh, for the speed-up that is reported.

        The search's own timings overstate the speed-up, because the winner was picked for being
        fastest in them.
        """

    def sample(self, setting: Setting, utterances: int) -> Sample:
        """Evaluate a setting and the baseline on a sample of `utterances` utterances.

        Return each utterance's difference in errors between the two.
        """

    def padding_changed_output(self, setting: Setting) -> bool:
        """Tell whether any run of this setting found that padding changes the model's output."""


@dataclass
class SettingResult:
    """What the search has learnt about a setting.

    `speedup` is relative to the baseline. It is a rough estimate, except for the winning setting,
    which is timed again. That timing is kept in `final_speedup`.
    """

    setting: Setting
    status: Status = "not_reached"
    reason: str | None = None
    speedup: float | None = None
    judgement: Judgement | None = None
    final_speedup: SpeedRatio | None = None


class SettingSearch:
    """A search for the fastest of `settings` that is accurate enough.

    List the settings with the most promising first.
    """

    def __init__(
        self, baseline: Setting, settings: Sequence[Setting], *, trials: Trials, referee: Referee
    ) -> None:
        self._baseline, self._trials, self.referee = baseline, trials, referee
        self.results = {setting: SettingResult(setting) for setting in (baseline, *settings)}
        self.results[baseline].speedup = 1.0
        self.finished = False

    def run(self) -> SettingResult | None:
        """Return the fastest setting whose error is within the margin. It may be the baseline.

        Return None if no setting meets the latency and memory limits, or if the time budget ends
        before any setting has passed the accuracy check.
        """
        try:
            winner = self._search()
            self.finished = True
        except OutOfTimeError:
            # The budget may have ended after a setting passed, during its final timing.
            passed = (r for r in self._active() if r.judgement and r.judgement.verdict == "within")
            winner = next(passed, None)
            if winner:
                winner.speedup = None
        if winner:
            for result in self._active():
                result.status = "chosen" if result is winner else "slower"
        return winner

    def _search(self) -> SettingResult | None:
        baseline = self.results[self._baseline]
        while self._active():
            self._time_promising_settings()
            leader = self._leader()
            if leader and self._check_accuracy(leader) and self._time_finally(leader):
                is_no_faster = leader is not baseline and (leader.speedup or 0) <= 1
                if is_no_faster and baseline in self._active() and self._check_accuracy(baseline):
                    return baseline
                return leader
        return None

    def _active(self) -> list[SettingResult]:
        """Return the settings that have not been ruled out."""
        return [result for result in self.results.values() if result.status == "not_reached"]

    def _leader(self) -> SettingResult | None:
        timed = (result for result in self._active() if result.speedup)
        return max(timed, key=lambda result: result.speedup or 0, default=None)

    def _time_promising_settings(self) -> None:
        while result := self._next_to_time():
            leader = self._leader() or self.results[self._baseline]
            try:
                ratio = self._trials.quick_speedup(result.setting, leader.setting)
                result.speedup = ratio * (leader.speedup or 1)
            except RuledOutError as error:
                self._rule_out(result, error)

    def _next_to_time(self) -> SettingResult | None:
        """Return the next setting to time, or None if no untimed one is likely to be the fastest.

        A variant is a runtime with a precision, and the leader is the fastest setting so far.

        1. Time one setting of every variant.
        2. If a variant's best speed is close to the leader's, time all of that variant's settings.
        3. If only a variant's first timing was competitive, give the variant one more chance: time
           it with the leader's batch size, threads and shards.
        """
        speeds: dict[Variant, list[float]] = defaultdict(list)
        untimed = []
        for result in self._active():
            if result.speedup:
                speeds[result.setting.variant].append(result.speedup)
            else:
                untimed.append(result)
        for result in untimed:
            if result.setting.variant not in speeds:
                return result
        leader = self._leader()
        if leader is None:
            return None
        leader_speeds = speeds[leader.setting.variant]
        for result in sorted(untimed, key=lambda result: -max(speeds[result.setting.variant])):
            variant_speeds = speeds[result.setting.variant]
            is_close = max(variant_speeds) * _MAX_CATCH_UP >= max(leader_speeds)
            started_close = variant_speeds[0] * _MAX_CATCH_UP >= leader_speeds[0]
            like_leader = replace(leader.setting, variant=result.setting.variant)
            if is_close or (started_close and result.setting == like_leader):
                return result
        return None

    def _check_accuracy(self, leader: SettingResult) -> bool:
        """Tell whether the error rate of the fastest setting so far is within the margin.

        If it is not, rule out the settings that have the same runtime and precision.
        """
        setting = leader.setting
        try:
            if setting == self._baseline:
                # The baseline needs no verdict, but it must run and meet the limits.
                self._trials.sample(setting, self.referee.screened or self.referee.utterances)
                return True
            judgement = self.referee.judge(lambda size: self._trials.sample(setting, size))
        except RuledOutError as error:
            self._rule_out(leader, error)
            return False
        leader.judgement = judgement
        if judgement.verdict == "within":
            return True
        # The variant's other settings give the same transcripts, unless padding changed them.
        blame_padding = setting.batch_size > 1 and self._trials.padding_changed_output(setting)
        for result in self._same_variant(setting):
            if not (blame_padding and result.setting.batch_size == 1):
                result.status = judgement.verdict
                result.reason = f"It has the same runtime and precision as {setting}."
        leader.reason = _REASONS.get(judgement.verdict)
        return False

    def _time_finally(self, leader: SettingResult) -> bool:
        """Time the fastest setting against the baseline, for the speed-up that is reported.

        Return False if the timing fails.
        """
        if leader.setting == self._baseline:
            return True
        try:
            leader.final_speedup = self._trials.final_speedup(leader.setting)
        except RuledOutError as error:
            self._rule_out(leader, error)
            return False
        leader.speedup = leader.final_speedup.ratio
        return True

    def _rule_out(self, result: SettingResult, error: RuledOutError) -> None:
        """Drop the setting that caused `error`: `error.setting` if set, else `result.setting`.

        A failure at batch size 1 drops every setting with the same runtime and precision, unless
        one of those settings has already run.
        """
        if error.setting == self._baseline:
            raise SpeechevalError(
                f"The baseline, {self._baseline}, did not run: {error}"
            ) from error
        setting = error.setting or result.setting
        ruled_out = [self.results[setting]]
        same_variant = self._same_variant(setting)
        variant_has_run = any(each.speedup for each in same_variant)
        if error.status != "over_limit" and setting.batch_size == 1 and not variant_has_run:
            ruled_out += same_variant
        for each in ruled_out:
            each.status, each.reason = error.status, str(error)

    def _same_variant(self, setting: Setting) -> list[SettingResult]:
        """Return the active non-baseline settings with the runtime and precision of `setting`."""
        return [
            result
            for result in self._active()
            if result.setting.variant == setting.variant and result.setting != self._baseline
        ]
