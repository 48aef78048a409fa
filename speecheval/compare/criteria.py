"""What a candidate is held to: the margin, and any further gates."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.scoring.metrics import MetricChoice

# A fraction, or text such as `0.5%`.
Rate = float | str
# Nobody accepts ten points more errors, and many take the margin to be in points.
_SUSPECT = 0.1


@dataclass(frozen=True)
class Criteria:
    margin: float = 0.002
    metric: MetricChoice = "auto"
    max_error: float | None = None
    min_speedup: float | None = None
    max_disagreement: float | None = None


@dataclass(frozen=True)
class CriteriaKeys:
    """The criteria as they are typed."""

    margin: Rate = 0.002
    metric: MetricChoice = "auto"
    max_error: Rate | None = None
    min_speedup: Annotated[float, Meta(gt=0)] | None = None
    max_disagreement: Rate | None = None

    def read(self) -> Criteria:
        margin = _fraction("margin", self.margin, least=-1)
        max_error, max_disagreement = (
            None if (value := getattr(self, key)) is None else _fraction(key, value, least=0)
            for key in ("max_error", "max_disagreement")
        )
        return Criteria(margin, self.metric, max_error, self.min_speedup, max_disagreement)


def _fraction(key: str, value: Rate, least: int) -> float:
    text = str(value).strip()
    try:
        number = float(text[:-1].strip() + "e-2") if text.endswith("%") else float(text)
    except ValueError:
        number = math.nan
    if not least <= number <= 1:
        raise RequestError(
            f"{key}={value} must be a fraction from {least} to 1, or a percentage: 0.002 and 0.2% "
            "both mean 0.2 points."
        )
    if key != "max_error" and abs(number) >= _SUSPECT and not text.endswith("%"):
        log.warning(
            "%s=%g accepts %g points more errors, as it is a fraction. Did you mean %g%%?",
            key, number, 100 * number, number,
        )  # fmt: skip
    return number
