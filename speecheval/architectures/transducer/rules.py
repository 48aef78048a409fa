"""The settings of a transducer's search, which are stored with its checkpoint."""

from dataclasses import dataclass

from speecheval.errors import RequestError


@dataclass(frozen=True)
class SearchRules:
    """How a transducer's search moves from frame to frame.

    `durations` are the numbers of frames that a TDT can skip, in the order of the joint's last
    columns. An RNN-T has none. After `max_symbols` tokens on one frame the search moves to the
    next, so that it always ends. `like_blank` is a token that the exporter's own search treats as
    a blank.
    """

    durations: tuple[int, ...] = ()
    max_symbols: int = 10
    like_blank: int | None = None

    def __post_init__(self) -> None:
        if self.max_symbols < 1:
            raise RequestError(f"model.max_symbols must be at least 1, not {self.max_symbols}.")
        if min(self.durations, default=0) < 0:
            raise RequestError(f"model.durations cannot be negative: {list(self.durations)}.")
