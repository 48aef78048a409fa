"""Greedy search for RNN-T and TDT, batched by label looping (arXiv 2406.06220).

The outer loop takes one token for every utterance, and steps the predictor. The inner loop finds
those tokens with the joint alone, each utterance at its own frame.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.errors import RequestError

Step = Callable[[], None]


@dataclass(frozen=True)
class SearchRules:
    """`durations` are a TDT's, in the order of the joint's last columns. An RNN-T has none.

    After `max_symbols` tokens on one frame the search moves on, so it always ends. `like_blank` is
    a token that the model's own search takes for a blank.
    """

    durations: tuple[int, ...] = ()
    max_symbols: int = 10
    like_blank: int | None = None

    def __post_init__(self) -> None:
        if self.max_symbols < 1:
            raise RequestError(f"model.max_symbols must be at least 1, not {self.max_symbols}.")
        if min(self.durations, default=0) < 0:
            raise RequestError(f"model.durations cannot be negative: {list(self.durations)}.")

    @property
    def name(self) -> str:
        return "greedy-tdt" if self.durations else "greedy-rnnt"


class Steps(Protocol):
    """A predictor and a joint for a fixed batch size. Their state stays in the same tensors."""

    batch_size: int

    def reset(self) -> None:
        """Go to the start of an utterance."""

    def logits(self, frames: Tensor) -> Tensor:
        """Take `[batch, width]` of the encoder's output; return `[batch, tokens + durations]`."""

    def advance(self, tokens: Tensor) -> None:
        """Append a token to every row."""


class LabelLooping:
    """A search over up to `capacity` frames, on the device.

    Its two steps work in place and never wait for the host, so `capture` can make each of them a
    CUDA graph. A row that is done goes on being computed, and nothing reads it.
    """

    def __init__(
        self,
        steps: Steps,
        rules: SearchRules,
        vocabulary: Vocabulary,
        frames: Tensor,
        capture: Callable[[Step], Step] | None = None,
    ) -> None:
        """`frames` gives the capacity, the width and the device."""
        size, (_, self.capacity, width) = steps.batch_size, frames.shape
        self._steps, self._rules, self._blank = steps, rules, vocabulary.blank
        self._tokens, place = len(vocabulary.tokens), frames.device
        self._frames = torch.zeros((size, self.capacity, width), device=place)
        self._rows = torch.arange(size, device=place)
        self._durations = torch.tensor(rules.durations, dtype=torch.int64, device=place)
        self._time, self._length, self._symbols = torch.zeros((3, size), device=place).long()
        self._searching = torch.zeros(size, dtype=torch.bool, device=place)
        self._status = torch.zeros(2, dtype=torch.bool, device=place)
        self._found = torch.zeros((5, size), device=place)
        self._look: Step = self._look_at_frame
        self._emit: Step = self._emit_tokens
        if capture:
            steps.reset()
            self._look, self._emit = capture(self._look), capture(self._emit)

    def __call__(self, frames: Tensor, lengths: Sequence[int]) -> Tensor:
        """Search `[batch, frames, width]`, and return `[batch, 5, tokens]` for `read_found`."""
        self._frames[: len(frames), : frames.shape[1]] = frames
        self._length.copy_(torch.tensor([*lengths] + [0] * (len(self._rows) - len(lengths))))
        for each in (self._time, self._symbols, self._found):
            each.zero_()
        self._steps.reset()
        self._start_looking()
        found = []
        while True:
            self._look()
            searching, unfinished = self._status.tolist()
            if not searching:
                found.append(self._found.clone())
                if not unfinished:
                    return torch.stack(found, 2).transpose(0, 1)[: len(lengths)]
                self._emit()

    def _look_at_frame(self) -> None:
        """Run the joint once. A row that is searching either finds a token or moves on."""
        searching, time = self._searching, self._time
        at = torch.minimum(time, self._length - 1).clamp(min=0)
        logits = self._steps.logits(self._frames[self._rows, at]).float()
        best, token = logits[:, : self._tokens].max(1)
        score = best - logits[:, : self._tokens].logsumexp(1)
        blank = token == self._blank
        if self._rules.like_blank is not None:
            blank |= token == self._rules.like_blank
        if self._rules.durations:
            longest, choice = logits[:, self._tokens :].max(1)
            span = jump = self._durations[choice]
            checked = score + longest
        else:
            span, jump, checked = torch.ones_like(time), torch.zeros_like(time), score
        columns = torch.stack([token.float(), time.float(), span.float(), score])
        self._found[:4] = torch.where(searching & ~blank, columns, self._found[:4])
        self._found[4] += torch.where(searching, checked, 0)
        move = jump + ((jump == 0) & (blank | (self._symbols + 1 >= self._rules.max_symbols)))
        self._symbols.copy_(
            torch.where(searching, (self._symbols + 1) * (move == 0), self._symbols)
        )
        time += move * searching
        unfinished = time < self._length
        searching &= blank & unfinished
        self._status.copy_(torch.stack([searching.any(), unfinished.any()]))

    def _emit_tokens(self) -> None:
        self._steps.advance(self._found[0].long())
        self._start_looking()

    def _start_looking(self) -> None:
        self._found[0].fill_(self._blank)
        self._searching.copy_(self._time < self._length)


def read_found(found: np.ndarray, length: int, vocabulary: Vocabulary) -> Hypothesis | None:
    """Read one row of a search. Return None if the joint gave it NaN or infinity.

    The row holds tokens, their frames, durations and scores, and a running sum of every score.
    """
    if not np.isfinite(found[4, -1]):
        return None
    emitted = found[:, found[0] != vocabulary.blank]
    tokens, frames, durations = emitted[:3].astype(int).tolist()
    text = vocabulary.detokenize(tokens)
    return Hypothesis(text, tokens, frames, durations, emitted[3].tolist(), length)


def score_along(
    steps: Steps, frames: Tensor, paths: Sequence[Hypothesis], vocabulary: Vocabulary
) -> list[np.ndarray]:
    """Return `[frames, tokens]` of log-probabilities for each row, with its path's tokens forced.

    A frame is scored given the tokens that the path has on earlier frames. So two settings can be
    compared frame by frame, where their own searches would part at the first difference.
    """
    width, size = len(vocabulary.tokens), steps.batch_size
    scores = [np.zeros((min(path.length, frames.shape[1]), width), np.float32) for path in paths]
    paths = [*paths, *[Hypothesis("")] * (size - len(paths))]
    rows, time = np.arange(size).clip(max=len(frames) - 1), np.zeros(size, int)
    lengths = np.array([len(each) for each in scores] + [0] * (size - len(scores)))
    steps.reset()
    for index in range(max(len(path.tokens) for path in paths) + 1):
        live = [index < len(path.tokens) for path in paths]
        ends = [
            p.frames[index] + 1 if own else p.length for p, own in zip(paths, live, strict=True)
        ]
        while (due := time < np.minimum(ends, lengths)).any():
            logits = steps.logits(frames[rows, time.clip(max=frames.shape[1] - 1)].float())
            values = logits[:, :width].float().log_softmax(1).cpu().numpy()
            for row in np.flatnonzero(due):
                scores[row][time[row]] = values[row]
            time += due
        tokens = [p.tokens[index] if own else 0 for p, own in zip(paths, live, strict=True)]
        # One network for both steps moves its state on only with a call of the joint.
        steps.logits(frames[rows, 0].float())
        steps.advance(torch.tensor(tokens, device=frames.device))
    return scores
