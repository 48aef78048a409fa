"""Sum a profiler's measurements by operator, and format them as text and files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from tabulate import tabulate

from speecheval.io.csv_text import csv_text

_SHOWN = 10


class OperatorTime(NamedTuple):
    """Time spent in an operator, not counting the operators that it calls."""

    operator: str
    provider: str
    ms: float
    calls: int = 1


@dataclass(frozen=True)
class Operator:
    """The totals for one operator type on one provider. `calls` and `ms` are per inference."""

    operator: str
    provider: str
    calls: float
    ms: float
    share: float


@dataclass(frozen=True)
class OperatorProfile:
    """The time in each operator of a network, slowest first. `trace` is Chrome trace JSON."""

    operators: Sequence[Operator]
    inferences: int
    trace: str
    note: str = ""

    @classmethod
    def of(
        cls, times: Iterable[OperatorTime], inferences: int, trace: str, *, note: str = ""
    ) -> "OperatorProfile":
        ms: dict[tuple[str, str], float] = defaultdict(float)
        calls: Counter[tuple[str, str]] = Counter()
        for each in times:
            ms[each.operator, each.provider] += each.ms
            calls[each.operator, each.provider] += each.calls
        total_ms = sum(ms.values()) or 1.0
        operators = [
            Operator(*key, calls[key] / inferences, ms[key] / inferences, ms[key] / total_ms)
            for key in sorted(ms, key=lambda key: -ms[key])
        ]
        return cls(operators, inferences, trace, note)

    def text(self) -> str:
        if not self.operators:
            return "The profiler saw no operators."
        rows = [
            [each.operator, each.provider, f"{each.calls:g}", f"{each.ms:.3f}", f"{each.share:.1%}"]
            for each in self.operators[:_SHOWN]
        ]
        table = tabulate(
            rows,
            ["operator", "provider", "calls", "ms", "share"],
            "plain",
            disable_numparse=True,
            colalign=["left", "left", "right", "right", "right"],
        )
        lines = [f"Costliest operators in one inference, over {self.inferences} profiled:", table]
        providers = dict.fromkeys(each.provider for each in self.operators)
        total = sum(each.calls for each in self.operators)
        if len(providers) > 1:
            for provider in list(providers)[:_SHOWN]:
                own = [each for each in self.operators if each.provider == provider]
                calls, share = sum(each.calls for each in own), sum(each.share for each in own)
                lines.append(f"{provider}: {share:.1%} of the time, {calls:g} of {total:g} calls")
        return "\n".join([*lines, self.note]).rstrip()

    def files(self) -> dict[str, str]:
        columns = list(Operator.__dataclass_fields__)
        return {
            "trace.json": self.trace,
            "operators.csv": csv_text(map(asdict, self.operators), columns),
            "profile.txt": self.text() + "\n",
        }
