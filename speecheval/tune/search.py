"""The order in which settings are timed, judged and dropped. Nothing here runs a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from speecheval.errors import SpeechevalError
from speecheval.scoring.bootstrap import Interval
from speecheval.scoring.sequential import Judgement, Referee, Sample

# A batch size or a division of the cores seldom helps one arithmetic this much more than another.
_WITHIN_REACH = 1.4
_REASONS = {
    "screened": "It looked worse on a first sample, and was dropped with no verdict.",
    "unjudged": "Faster candidates spent all the risk of a false pass. Search fewer of them.",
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


@dataclass(frozen=True)
class Setting:
    """`arithmetic` holds the keys that decide what is computed; the rest decide only how fast."""

    arithmetic: tuple[str, ...]
    batch_size: int = 1
    threads: int | None = None
    shards: int = 1

    @property
    def words(self) -> list[str]:
        own = [f"batch_size={self.batch_size}"] + [f"threads={self.threads}"] * bool(self.threads)
        return [*self.arithmetic, *own, *[f"shards={self.shards}"] * (self.shards > 1)]

    def lacks(self, cores: int, gpus: int) -> str | None:
        """Say why its shards do not fit a machine. `gpus` is 0 for what runs on the CPU."""
        needed = self.shards * (1 if gpus else self.threads or 1)
        if self.shards == 1 or needed <= (gpus or cores):
            return None
        return f"It needs {needed} {'GPUs' if gpus else 'cores'}, and there are {gpus or cores}."

    def __str__(self) -> str:
        return " ".join(self.words)


class RuledOutError(Exception):
    """A setting cannot run, or breaks a limit. Of two, `setting` is the one to blame."""

    def __init__(self, status: Status, reason: str, setting: Setting | None = None) -> None:
        super().__init__(reason)
        self.status, self.setting = status, setting


class OutOfTimeError(Exception):
    """The budget is spent."""


class Trials(Protocol):
    """What the search asks for. Any of it may raise either error above."""

    def race(self, challenger: Setting, leader: Setting) -> float:
        """Return the challenger's speed over the leader's, from as few turns as tell them apart."""

    def confirm(self, setting: Setting) -> tuple[float, Interval | None]:
        """Return its speed over the baseline's, from new turns: those that chose it flatter it."""

    def sample(self, setting: Setting, utterances: int) -> Sample:
        """Run a setting and the baseline on so many utterances."""

    def depends_on_batches(self, setting: Setting) -> bool:
        """Tell whether padding was seen to change the output of a setting that has been sampled."""


@dataclass
class Standing:
    """`speed` is over the baseline's. Where the setting lost early, it is from a single turn."""

    setting: Setting
    status: Status = "not_reached"
    reason: str | None = None
    speed: float | None = None
    judgement: Judgement | None = None
    speed_interval: Interval | None = None


@dataclass
class Search:
    """`settings` come in order of promise. The first of each arithmetic is timed for them all."""

    baseline: Setting
    settings: Sequence[Setting]
    trials: Trials
    referee: Referee
    standings: dict[Setting, Standing] = field(init=False)
    finished: bool = False

    def __post_init__(self) -> None:
        self.standings = {each: Standing(each) for each in (self.baseline, *self.settings)}
        self.standings[self.baseline].speed = 1.0

    def run(self) -> Standing | None:
        """Return the winner: the baseline, if nothing faster passes and it meets the limits."""
        try:
            winner = self._search()
            self.finished = True
        except OutOfTimeError:
            # One may have passed, and lacked only the time to confirm its speed.
            passed = (s for s in self._open() if s.judgement and s.judgement.verdict == "within")
            if winner := next(passed, None):
                winner.speed = None
        for each in self._open() if winner else ():
            each.status = "chosen" if each is winner else "slower"
        return winner

    def _search(self) -> Standing | None:
        while self._open():
            self._time_those_in_reach()
            if (leader := self._leader()) and self._passes(leader) and self._confirmed(leader):
                baseline = self.standings[self.baseline]
                is_slower = leader is not baseline and (leader.speed or 0) <= 1
                stays = is_slower and baseline in self._open() and self._passes(baseline)
                return baseline if stays else leader
        return None

    def _confirmed(self, leader: Standing) -> bool:
        try:
            if leader.setting != self.baseline:
                leader.speed, leader.speed_interval = self.trials.confirm(leader.setting)
        except RuledOutError as error:
            self._rule_out(leader, error)
            return False
        return True

    def _open(self) -> list[Standing]:
        return [each for each in self.standings.values() if each.status == "not_reached"]

    def _leader(self) -> Standing | None:
        timed = (each for each in self._open() if each.speed)
        return max(timed, key=lambda each: each.speed or 0, default=None)

    def _time_those_in_reach(self) -> None:
        while challenger := self._next_to_time():
            leader = self._leader() or self.standings[self.baseline]
            try:
                ratio = self.trials.race(challenger.setting, leader.setting)
                challenger.speed = ratio * (leader.speed or 1)
            except RuledOutError as error:
                self._rule_out(challenger, error)

    def _next_to_time(self) -> Standing | None:
        """Take an arithmetic with no timing yet, or else another setting of the fastest one.

        One that began within reach is tried as the leader runs, before it is left behind.
        """
        speeds: dict[tuple[str, ...], list[float]] = defaultdict(list)
        for each in self._open():
            speeds[each.setting.arithmetic] += [each.speed] if each.speed else []
        untimed = [each for each in self._open() if not each.speed]
        if unknown := [each for each in untimed if not speeds[each.setting.arithmetic]]:
            return unknown[0]
        if not (leader := self._leader()):
            return None
        best, began = leader.speed or 0, speeds[leader.setting.arithmetic][0]
        for each in sorted(untimed, key=lambda each: -max(speeds[each.setting.arithmetic])):
            own = speeds[each.setting.arithmetic]
            is_alike = replace(each.setting, arithmetic=leader.setting.arithmetic) == leader.setting
            if max(own) * _WITHIN_REACH >= best or (is_alike and own[0] * _WITHIN_REACH >= began):
                return each
        return None

    def _passes(self, leader: Standing) -> bool:
        setting = leader.setting
        try:
            if setting == self.baseline:
                self.trials.sample(setting, self.referee.screened or self.referee.utterances)
                return True
            judged = leader.judgement = self.referee.judge(lambda n: self.trials.sample(setting, n))
        except RuledOutError as error:
            self._rule_out(leader, error)
            return False
        if judged.verdict == "within":
            return True
        # Its siblings compute the same, unless the padding of its batches was to blame.
        spared = setting.batch_size > 1 and self.trials.depends_on_batches(setting)
        for each in self._siblings(setting):
            if not (spared and each.setting.batch_size == 1):
                each.status, each.reason = judged.verdict, f"It computes as {setting} does."
        leader.reason = _REASONS.get(judged.verdict)
        return False

    def _rule_out(self, standing: Standing, error: RuledOutError) -> None:
        """What cannot run in its simplest setting is not tried in others."""
        if error.setting == self.baseline:
            raise SpeechevalError(f"The baseline, {self.baseline}, did not run: {error}") from error
        setting = error.setting or standing.setting
        standing = self.standings[setting]
        is_first = not any(each.speed for each in self._siblings(setting))
        is_general = error.status != "over_limit" and is_first and setting.batch_size == 1
        for each in [standing, *self._siblings(setting) * is_general]:
            each.status, each.reason = error.status, str(error)

    def _siblings(self, setting: Setting) -> list[Standing]:
        return [
            each
            for each in self._open()
            if each.setting.arithmetic == setting.arithmetic and each.setting != self.baseline
        ]
