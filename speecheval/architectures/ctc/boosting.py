"""Greedy CTC decoding with hot words.

Greedy decoding finds the most probable path: one token for each frame. With hot words, a path's
score also holds the bonus of each phrase that it completes. Committing to the best boosted token
at each frame would leave the beginnings of phrases that were never spoken in the transcript. So
this search keeps a few partial matches beside the plain path, until each completes or fails.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.ctc.search import collapse_finite, frame_tokens
from speecheval.architectures.hotwords.lists import Hotwords
from speecheval.architectures.hotwords.search import TrieSearch
from speecheval.architectures.hotwords.spelling import BOUNDARY
from speecheval.architectures.hotwords.trie import HotwordTrie, describe_bonus
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import DecoderLabel
from speecheval.architectures.search import FinishSearch, Progress, SearchState
from speecheval.architectures.stream import common_prefix
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.measure.clock import StageClock

# The paths that are kept for each utterance, and the best tokens of each frame that extend them.
PATHS, CANDIDATES = 8, 8
# Paths with equal scores may never merge. In a stream, the best path's older tokens then settle.
MAX_TENTATIVE = 256


class _Paths(NamedTuple):
    """The trie's state, the last frame's token and the score of each path, as `[batch, PATHS]`."""

    states: Tensor
    last_tokens: Tensor
    totals: Tensor

    @classmethod
    def empty(cls, starts: Tensor, blank: int) -> "_Paths":
        states = starts[:, None].expand(-1, PATHS)
        totals = torch.full_like(states, -torch.inf, dtype=torch.float32)
        totals[:, 0] = 0
        return cls(states, torch.full_like(states, blank), totals)


class BoostedCtcSearch(TrieSearch):
    """Finds the best path under the model's scores and the hot words' bonuses, on the device."""

    def __init__(self, vocabulary: Vocabulary, weight: float) -> None:
        super().__init__(vocabulary, weight)
        self.label = DecoderLabel(
            "greedy-ctc-hotwords",
            f"greedy CTC decoding, with {describe_bonus(weight)}",
        )

    def use_hotwords(self, hotwords: Hotwords) -> None:
        super().use_hotwords(hotwords)
        self._ends_word = np.array([_begins_apart(each) for each in self.spelled.tokens])

    def start(self, frames: Tensor, lengths: Sequence[int], clock: StageClock) -> FinishSearch:
        finish_paths = self._start_paths(frames, lengths, clock)
        return lambda: collapse_finite(finish_paths(), lengths, self.vocabulary)

    def open(self, utterance: str) -> SearchState:
        return _BoostedState(self, utterance)

    def start_spotting(
        self, frames: Tensor, lengths: Sequence[int], clock: StageClock
    ) -> Callable[[], Sequence[np.ndarray | None]]:
        """Like `start`, but for another search that must keep the hot words that this one finds.

        The returned function gives a `[frames, tokens]` mask for each utterance, of the tokens that
        leave its hot words as they are.
        """
        utterances, finish = self.utterances, self.start(frames, lengths, clock)
        return lambda: list(map(self._allowed_tokens, utterances, finish()))

    def _allowed_tokens(self, utterance: str, found: Hypothesis | None) -> np.ndarray | None:
        if found is None:
            return None
        path = frame_tokens(found, self.vocabulary.blank)
        is_on_path = path[:, None] == np.arange(len(self.vocabulary.tokens))
        allowed = np.ones_like(is_on_path)
        for before, after in self.spelled.find(utterance, found.tokens):
            start = found.frames[before] if before >= 0 else 0
            end = found.frames[after] if after < len(found.tokens) else found.length
            allowed[start:end] &= is_on_path[start:end]
            if end < found.length:
                # Any word may follow, unless this token is also the last of the hot word.
                is_apart = self._ends_word[path[end]]
                allowed[end] &= self._ends_word if is_apart else is_on_path[end]
        return allowed

    def _start_paths(
        self, frames: Tensor, lengths: Sequence[int], clock: StageClock
    ) -> Callable[[], np.ndarray]:
        """Search on the device, and return a function that reads off the paths on the host.

        The paths are `[2, batch, frames]`: the token ids, then their log-probabilities.
        """
        blank = self.vocabulary.blank
        with clock.stage("decode"):
            trie = self.trie(len(frames), frames.device)
            assert trie
            scores, tokens = _candidates(frames[:, : max(lengths)], lengths, blank)
            paths = _Paths.empty(trie.start(self.utterances), blank)
            _, choices = _search(trie, paths, scores, tokens, blank)
        with clock.stage("to_host"):
            on_host = [each.cpu().numpy() for each in (choices, tokens, scores)]
        return lambda: _trace_back(*on_host)


class _BoostedState(SearchState):
    """Keeps the paths between chunks. A token is settled once every path has written it."""

    def __init__(self, search: BoostedCtcSearch, utterance: str) -> None:
        self._search, self._utterance, self._blank = search, utterance, search.vocabulary.blank
        self._paths: _Paths | None = None
        # Each path's last frame's token, and the tokens that it wrote after the settled ones.
        self._last = [self._blank] * PATHS
        self._written: list[tuple[int, ...]] = [()] * PATHS

    def advance(self, frames: Tensor, clock: StageClock) -> Progress | None:
        with clock.stage("decode"):
            trie = self._search.trie(1, frames.device)
            assert trie
            paths = self._paths or _Paths.empty(trie.start([self._utterance]), self._blank)
            scores, tokens = _candidates(frames, [frames.shape[1]], self._blank)
            paths, choices = _search(trie, paths, scores, tokens, self._blank)
        with clock.stage("to_host"):
            if scores.isnan().any():
                return None
            by_frame = zip(choices[:, 0].tolist(), tokens[:, 0].tolist(), strict=True)
        with clock.stage("decode"):
            for frame_choices, candidates in by_frame:
                self._follow(frame_choices, candidates)
            return self._settle(paths)

    def finish(self) -> Progress:
        return Progress(self._written[0])

    def _follow(self, choices: Sequence[int], candidates: Sequence[int]) -> None:
        """Extend the paths by one frame, as `_search` chose to."""
        last, written = [], []
        for choice in choices:
            path, candidate = divmod(choice, len(candidates))
            token = candidates[candidate]
            is_new = token not in (self._blank, self._last[path])
            last.append(token)
            written.append((*self._written[path], token) if is_new else self._written[path])
        self._last, self._written = last, written

    def _settle(self, paths: _Paths) -> Progress:
        best, is_live = self._written[0], paths.totals[0].isfinite().tolist()
        shared = [common_prefix(best, written) for written in self._written]
        count = max(min(compress(shared, is_live)), len(best) - MAX_TENTATIVE)
        agrees = torch.tensor([length >= count for length in shared], device=paths.totals.device)
        # Scores are kept near zero, or they would lose their precision in a long stream.
        totals = torch.where(agrees, paths.totals - paths.totals.max(), -torch.inf)
        self._paths = paths._replace(totals=totals)
        self._written = [written[count:] for written in self._written]
        return Progress(best[:count], best[count:])


def _begins_apart(spelling: str) -> bool:
    """Tell whether a token ends the word before it, and ends no word of its own."""
    return spelling.startswith(BOUNDARY) and BOUNDARY not in spelling[1:]


def _candidates(logits: Tensor, lengths: Sequence[int], blank: int) -> tuple[Tensor, Tensor]:
    """Return each frame's best log-probabilities and tokens, as `[frames, batch, candidates]`.

    A frame of padding offers only the blank, at no cost.
    """
    frames, place = logits.shape[1], logits.device
    is_padding = torch.arange(frames, device=place)[:, None] >= torch.tensor(lengths, device=place)
    log_probabilities = logits.float().log_softmax(-1).transpose(0, 1)
    scores, tokens = log_probabilities.topk(min(CANDIDATES, logits.shape[2]))
    scores.masked_fill_(is_padding[..., None], -torch.inf)
    scores[..., 0].masked_fill_(is_padding, 0)
    return scores, tokens.masked_fill_(is_padding[..., None], blank)


@torch.inference_mode()
def _search(
    trie: HotwordTrie, paths: _Paths, scores: Tensor, tokens: Tensor, blank: int
) -> tuple[_Paths, Tensor]:
    """Extend `paths` by a pruned Viterbi search. Return them, and `[frames, batch, PATHS]` choices.

    A choice is `path * candidates + candidate`: the earlier path and the token that extended it.
    The first choice of the last frame ends the best path, if the utterance ends there.
    """
    states, last_tokens, totals = paths
    choices = []
    for frame_scores, candidates in zip(scores[:, :, None], tokens[:, :, None], strict=True):
        # The extensions are [batch, path, candidate]. A repeated token writes nothing new.
        written = torch.where(candidates == last_tokens[..., None], blank, candidates)
        states, gains = trie.step(states[..., None], written)
        totals = totals[..., None] + frame_scores + gains
        # Paths with the same state and last token have the same future, so only the best is kept.
        is_beaten = (states[:, None] == states[:, :, None]) & (totals[:, None] > totals[:, :, None])
        states, totals = (
            states.flatten(1),
            totals.masked_fill(is_beaten.any(2), -torch.inf).flatten(1),
        )
        # The path that would lead if every partial match failed is always kept.
        safest = (totals + trie.refund(states)).argmax(1, keepdim=True)
        kept = totals.scatter(1, safest, torch.inf).topk(PATHS).indices
        states, totals = states.gather(1, kept), totals.gather(1, kept)
        last_tokens = candidates[:, 0].gather(1, kept % tokens.shape[2])
        choices.append(kept)
    order = (totals + trie.final(states)).argsort(1, descending=True)
    choices[-1] = kept.gather(1, order)
    paths = _Paths(*(each.gather(1, order) for each in (states, last_tokens, totals)))
    return paths, torch.stack(choices)


def _trace_back(choices: np.ndarray, tokens: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Follow `_search`'s choices from the last frame to the first, and return the best paths."""
    frames, batch_size, candidates = tokens.shape
    rows, path = np.arange(batch_size), np.zeros(batch_size, int)
    chosen = np.empty((frames, batch_size), int)
    for frame in reversed(range(frames)):
        path, chosen[frame] = np.divmod(choices[frame, rows, path], candidates)
    best = np.take_along_axis(np.stack([tokens, scores]), chosen[None, ..., None], 3)
    return best[..., 0].transpose(0, 2, 1)
