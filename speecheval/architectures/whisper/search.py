"""Whisper's batched greedy search, which decodes long audio one 30 s window at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from speecheval.architectures.whisper.rules import WhisperRules

_FRAMES_PER_TIMESTAMP = 2
# Stands for the token of a row whose scores are NaN or infinite.
_NOT_FINITE = -1


class AttentionSteps(Protocol):
    """An attention decoder that keeps its cache of keys and values on the device."""

    def start(self, hidden: Tensor) -> None:
        """Begin a new window, given the encoder's `[batch, frames, width]` output."""

    def logits(self, tokens: Tensor) -> Tensor:
        """Append one token per utterance, and return the next token's `[batch, tokens]` logits."""

    def keep(self, rows: Sequence[int]) -> None:
        """Shrink the batch to the items at the indices `rows`, dropping finished utterances.

        `rows` must come from `_filling_gaps`, whose order lets the cache be rearranged in place.
        """


@dataclass
class Transcription:
    """One utterance's progress through the search.

    `seek` is the frame at which the utterance's next window begins. `language` is the token of the
    language that was detected.
    """

    tokens: list[int] = field(default_factory=list)
    language: int | None = None
    truncated: bool = False
    is_finite: bool = True
    seek: int = 0


class WhisperSearch:
    """Decodes a batch of features, calling `encode` on each `[batch, mels, frames]` window.

    With `timestamps`, the model predicts timestamp tokens, which say where the next window starts.
    """

    def __init__(
        self,
        steps: AttentionSteps,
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

            settings: Any = SimpleNamespace(
                no_timestamps_token_id=rules.no_timestamps,
                eos_token_id=rules.end,
                bos_token_id=rules.end,
                max_initial_timestamp_index=rules.max_initial_timestamp,
            )
            self._timestamp_rules = WhisperTimeStampLogitsProcessor(settings, begin_index=0)

    def __call__(self, features: Tensor, window: int) -> list[Transcription]:
        """Transcribe `[batch, mels, frames]`, in windows of `window` frames."""
        found = [Transcription() for _ in features]
        frames, window_number = features.shape[2], 0
        while pending := {row: each for row, each in enumerate(found) if each.seek < frames}:
            if window_number == 0:
                windows = features[..., :window]
            else:
                parts = [
                    features[i, :, each.seek : each.seek + window] for i, each in pending.items()
                ]
                windows = torch.stack([functional.pad(p, (0, window - p.shape[1])) for p in parts])
            unfinished = list(pending.values())
            decoded = self._decode_window(self._encode(windows), unfinished, window_number)
            for each, tokens in zip(unfinished, decoded, strict=True):
                kept, advance = self._complete_segments(tokens)
                each.tokens += kept
                each.seek += (advance or window) if each.is_finite else frames
            window_number += 1
        return found

    def _decode_window(
        self, hidden: Tensor, utterances: Sequence[Transcription], window_number: int
    ) -> list[list[int]]:
        """Return each utterance's tokens for one window. Finished utterances leave the batch."""
        rules, steps = self._rules, self._steps
        steps.start(hidden)
        logits = self._feed_prompt(utterances, hidden.device)
        suppressed = _mask(rules.suppressed, logits)
        suppressed_at_start = _mask(rules.suppressed_at_start, logits)
        tokens: list[list[int]] = [[] for _ in utterances]
        live = list(range(len(utterances)))  # The utterance in each row of the decoder's batch.
        max_steps = rules.limit(len(self._prompt), window_number) - len(self._prompt)
        for step in range(max_steps):
            is_last_step = step == max_steps - 1
            scores = logits + suppressed
            if step == 0:
                scores = scores + suppressed_at_start
            if self._timestamp_rules:
                history = torch.tensor([tokens[index] for index in live], dtype=torch.int64)
                scores = self._timestamp_rules(history, scores)
            best, chosen = scores.max(1)
            continuing = []
            for row, token in enumerate(torch.where(best.isfinite(), chosen, _NOT_FINITE).tolist()):
                utterance = utterances[live[row]]
                if token == _NOT_FINITE:
                    utterance.is_finite = False
                elif token != rules.end:
                    tokens[live[row]].append(token)
                    utterance.truncated |= is_last_step
                    continuing.append(row)
            if is_last_step or not continuing:
                break
            if len(continuing) < len(live):
                order = _filling_gaps(continuing)
                steps.keep(order)
                live, chosen = [live[row] for row in order], chosen[order]
            logits = steps.logits(chosen).float()
        return tokens

    def _feed_prompt(self, utterances: Sequence[Transcription], place: torch.device) -> Tensor:
        """Give the decoder its prompt, and return the logits of the first token of the text.

        If no language is set, it is detected in the first window and reused for later windows.
        """
        logits, languages = torch.empty(0), sorted(self._rules.languages.values())
        for token in self._prompt:
            if token is None and utterances[0].language is None:
                choices = logits[:, languages].argmax(1).tolist()
                for utterance, choice in zip(utterances, choices, strict=True):
                    utterance.language = languages[choice]
            column = [each.language if token is None else token for each in utterances]
            logits = self._steps.logits(torch.tensor(column, device=place)).float()
        return logits

    def _complete_segments(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """Return the tokens to keep from a window, and the number of frames to the next window.

        Whisper closes a segment of text with two consecutive timestamps. An unfinished segment
        after a closed one is dropped, and the next window starts at the dropped segment. Otherwise
        every token is kept, and the number of frames is None, meaning a whole window.
        """
        if self._rules.no_timestamps is None:
            return tokens, None
        time_zero = self._rules.no_timestamps + 1
        is_time = [token >= time_zero for token in tokens]
        closings = [i for i in range(len(tokens) - 1) if is_time[i] and is_time[i + 1]]
        if not closings or is_time[-2:] == [False, True]:
            return tokens, None
        last = closings[-1]
        return tokens[: last + 2], (tokens[last] - time_zero) * _FRAMES_PER_TIMESTAMP


def _mask(tokens: Sequence[int], logits: Tensor) -> Tensor:
    mask = torch.zeros_like(logits[0])
    mask[[token for token in tokens if 0 <= token < len(mask)]] = -torch.inf
    return mask


def _filling_gaps(rows: Sequence[int]) -> list[int]:
    """Order the indices of a batch's unfinished utterances so that few must move in the cache.

    The highest indices fill the gaps. If utterance 1 has finished, [0, 2, 3] becomes [0, 3, 2].
    """
    beyond = (row for row in rows if row >= len(rows))
    return [place if place in rows else next(beyond) for place in range(len(rows))]
