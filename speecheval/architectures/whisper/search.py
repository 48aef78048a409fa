"""Whisper's greedy search: batched over one window, and from window to window of long audio."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from speecheval.architectures.whisper.rules import WhisperRules

_FRAMES_PER_TIMESTAMP = 2


class Steps(Protocol):
    """An attention decoder, with its keys and values on the device."""

    def start(self, hidden: Tensor) -> None:
        """Take the encoder's `[batch, frames, width]`, and forget any tokens."""

    def logits(self, tokens: Tensor) -> Tensor:
        """Append a token to every row, and return `[batch, tokens]` for the next."""

    def keep(self, rows: Sequence[int]) -> None:
        """Go on with these rows alone. Each stays in its place, or comes from beyond the last."""


@dataclass
class Transcription:
    """`seek` is the frame at which its next window begins. `language` is a detected token."""

    tokens: list[int] = field(default_factory=list)
    language: int | None = None
    truncated: bool = False
    is_finite: bool = True
    seek: int = 0


class WhisperSearch:
    """`encode` takes `[batch, mels, window]`. With `timestamps`, the model says where to go on."""

    def __init__(
        self,
        steps: Steps,
        rules: WhisperRules,
        encode: Callable[[Tensor], Tensor],
        *,
        timestamps: bool,
    ) -> None:
        self._steps, self._rules, self._encode = steps, rules, encode
        self._prompt = rules.prompt_for(timestamps=timestamps)
        self._timestamp_rules = None
        if timestamps:
            from transformers import WhisperTimeStampLogitsProcessor

            settings = SimpleNamespace(
                no_timestamps_token_id=rules.no_timestamps, eos_token_id=rules.end,
                bos_token_id=rules.end, max_initial_timestamp_index=rules.max_initial_timestamp,
            )  # fmt: skip
            self._timestamp_rules = WhisperTimeStampLogitsProcessor(settings, begin_index=0)  # type: ignore[arg-type]

    def __call__(self, features: Tensor, hidden: Tensor, window: int) -> list[Transcription]:
        """`hidden` is the encoder's output for the first `window` frames of `features`."""
        found, frames, number = [Transcription() for _ in features], features.shape[2], 0
        while pending := [(i, each) for i, each in enumerate(found) if each.seek < frames]:
            if number:
                parts = [features[i, :, each.seek : each.seek + window] for i, each in pending]
                hidden = self._encode(
                    torch.stack([functional.pad(p, (0, window - p.shape[1])) for p in parts])
                )
            own = [each for _, each in pending]
            for each, tokens in zip(own, self._decode_window(hidden, own, number), strict=True):
                kept, advance = self._settled(tokens)
                each.tokens += kept
                each.seek += (advance or window) if each.is_finite else frames
            number += 1
        return found

    def _decode_window(
        self, hidden: Tensor, own: Sequence[Transcription], number: int
    ) -> list[list[int]]:
        """A row that has ended leaves the batch."""
        rules, steps, place = self._rules, self._steps, hidden.device
        steps.start(hidden)
        logits = self._feed_prompt(own, place)
        always, at_start = (
            _mask(each, logits) for each in (rules.suppressed, rules.suppressed_at_start)
        )
        tokens: list[list[int]] = [[] for _ in own]
        live = list(range(len(own)))
        for left in reversed(range(rules.limit(len(self._prompt), number) - len(self._prompt))):
            scores = logits + always if tokens[live[0]] else logits + always + at_start
            if self._timestamp_rules:
                history = torch.tensor([tokens[row] for row in live], dtype=torch.int64)
                scores = self._timestamp_rules(history, scores)
            best, chosen = scores.max(1)
            going = []
            for index, token in enumerate(torch.where(best.isfinite(), chosen, -1).tolist()):
                own[live[index]].is_finite &= token >= 0
                if token not in (-1, rules.end):
                    tokens[live[index]].append(token)
                    own[live[index]].truncated |= not left
                    going.append(index)
            if not (going and left):
                break
            if len(going) < len(live):
                steps.keep(order := _filling_gaps(going))
                live, chosen = [live[index] for index in order], chosen[order]
            logits = steps.logits(chosen).float()
        return tokens

    def _feed_prompt(self, own: Sequence[Transcription], place: torch.device) -> Tensor:
        """The language is detected in the first window alone, from the prompt's first token."""
        logits, languages = torch.empty(0), sorted(self._rules.languages.values())
        for token in self._prompt:
            if token is None and own[0].language is None:
                for each, index in zip(own, logits[:, languages].argmax(1).tolist(), strict=True):
                    each.language = languages[index]
            column = [each.language if token is None else token for each in own]
            logits = self._steps.logits(torch.tensor(column, device=place)).float()
        return logits

    def _settled(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """Return the tokens to keep, and how far to go on if not by the whole window.

        Two timestamps in a row close a segment. What follows the last such pair was cut off by the
        window's end, unless it ends in a timestamp of its own.
        """
        if self._rules.no_timestamps is None:
            return tokens, None
        zero = self._rules.no_timestamps + 1
        timed = [token >= zero for token in tokens]
        closings = [i for i in range(len(tokens) - 1) if timed[i] and timed[i + 1]]
        if not closings or timed[-2:] == [False, True]:
            return tokens, None
        return tokens[: closings[-1] + 2], (tokens[closings[-1]] - zero) * _FRAMES_PER_TIMESTAMP


def _mask(tokens: Sequence[int], logits: Tensor) -> Tensor:
    mask = torch.zeros_like(logits[0])
    mask[[token for token in tokens if 0 <= token < len(mask)]] = -torch.inf
    return mask


def _filling_gaps(rows: Sequence[int]) -> list[int]:
    """Order rows so that as few as possible move."""
    beyond = (row for row in rows if row >= len(rows))
    return [place if place in rows else next(beyond) for place in range(len(rows))]
