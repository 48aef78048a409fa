"""Greedy search for RNN-T and TDT, batched by label looping (arXiv 2406.06220).

The outer loop emits one token for every utterance, and steps the predictor. The inner loop finds
those tokens by calling only the joint, with each utterance at its own frame.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from speecheval.architectures.hotwords.search import TrieSearch
from speecheval.architectures.hotwords.trie import HotwordTrie, describe_bonus
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import DecoderLabel
from speecheval.architectures.search import FinishSearch, Progress, SearchState
from speecheval.architectures.transducer.steps import NetworkSteps, Step, StepNetworks
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.measure.clock import StageClock

# What the search records for each token. `_CHECKSUM` is the running sum of every score so far,
# which is NaN or infinite if any of them was.
_TOKEN, _FRAME, _DURATION, _SCORE, _CHECKSUM = range(5)
# A search tries at most this many of the most probable tokens at each step.
CANDIDATES = 16


class TransducerSearch(TrieSearch):
    """A transducer's search, with or without hot words.

    The label's name begins with `algorithm`. In `description`, {kind} stands for RNN-T or TDT.
    """

    def __init__(
        self, networks: StepNetworks, weight: float | None, *, algorithm: str, description: str
    ) -> None:
        super().__init__(networks.vocabulary, weight)
        name, kind = ("tdt", "TDT") if networks.rules.durations else ("rnnt", "RNN-T")
        name, description = f"{algorithm}-{name}", description.format(kind=kind)
        if weight is not None:
            name += "-hotwords"
            description += f", with {describe_bonus(weight)}"
        self.label = DecoderLabel(name, description)
        self.networks = networks

    @abstractmethod
    def decode(self, frames: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        """Decode a batch in one or more groups, each into a tensor as `LabelLooping` returns it."""

    def start(self, frames: Tensor, lengths: Sequence[int], clock: StageClock) -> FinishSearch:
        with clock.stage("decode"), self.networks.searching():
            groups = self.decode(frames, lengths)
        with clock.stage("to_host"):
            rows = [row for group in groups for row in group.cpu().numpy()]
        return lambda: [
            read_found(row, n, self.vocabulary) for row, n in zip(rows, lengths, strict=True)
        ]


class GreedyTransducerSearch(TransducerSearch):
    def __init__(self, networks: StepNetworks, weight: float | None = None) -> None:
        description = "greedy {kind} decoding, batched by label looping"
        super().__init__(networks, weight, algorithm="greedy", description=description)
        self._loop: LabelLooping | None = None

    def decode(self, frames: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        size = self.networks.batch_size_for(len(frames))
        loop = self.loop_for(frames, size)
        groups = [slice(first, first + size) for first in range(0, len(frames), size)]
        return [loop(frames[each], lengths[each], self.utterances[each]) for each in groups]

    def open(self, utterance: str) -> SearchState:
        return _GreedyState(self, utterance)

    def loop_for(self, frames: Tensor, size: int) -> "LabelLooping":
        """Return a search loop large enough for `frames`.

        The previous batch's loop is reused if possible, to avoid capturing CUDA graphs again.
        """
        loop, trie = self._loop, self.trie(size, frames.device)
        if (
            loop is None
            or loop.batch_size != size
            or loop.capacity < frames.shape[1]
            or loop.trie is not trie
        ):
            loop = self._loop = LabelLooping(self.networks, size, frames, trie)
        return loop


class _GreedyState(SearchState):
    def __init__(self, search: GreedyTransducerSearch, utterance: str) -> None:
        self._search, self._utterance = search, utterance
        self._saved: tuple[Tensor, ...] = ()

    def advance(self, frames: Tensor, clock: StageClock) -> Progress | None:
        search = self._search
        with clock.stage("decode"), search.networks.searching():
            loop = search.loop_for(frames, search.networks.batch_size_for(1))
            on_device, self._saved = loop.resume(frames, self._utterance, self._saved)
        with clock.stage("to_host"):
            on_host = on_device.cpu().numpy()
        found = read_found(on_host, frames.shape[1], search.vocabulary)
        return Progress(found.tokens) if found else None


class LabelLooping:
    """The greedy search loop for batches of `size` utterances, with preallocated buffers.

    `frames` is an encoder output, which sets the buffers' length and device. The loop alternates
    between calling the joint and advancing the predictor. Both operations work in place and never
    wait for the host, so each can be captured as a CUDA graph. An utterance that has finished stays
    in the batch, and its further results are ignored.
    """

    def __init__(
        self, networks: StepNetworks, size: int, frames: Tensor, trie: HotwordTrie | None = None
    ) -> None:
        self.batch_size, self.trie = size, trie
        _, self.capacity, width = frames.shape
        place = frames.device
        self._steps, self._rules = networks.steps(size), networks.rules
        self._blank, self._tokens = networks.vocabulary.blank, len(networks.vocabulary.tokens)
        self._frames = torch.zeros((size, self.capacity, width), device=place)
        self._rows = torch.arange(size, device=place)
        self._durations = torch.tensor(self._rules.durations, dtype=torch.int64, device=place)
        self._time, self._length, self._symbols = torch.zeros((3, size), device=place).long()
        self._matches = torch.zeros(size, dtype=torch.int64, device=place)
        self._searching = torch.zeros(size, dtype=torch.bool, device=place)
        self._status = torch.zeros(2, dtype=torch.bool, device=place)
        self._found = torch.zeros((_CHECKSUM + 1, size), device=place)
        self._look: Step = self._look_at_frame
        self._emit: Step = self._emit_tokens
        if capture := networks.capture:
            self._steps.reset()
            self._look, self._emit = capture(self._look), capture(self._emit)

    def __call__(
        self, frames: Tensor, lengths: Sequence[int], utterances: Sequence[str] = ()
    ) -> Tensor:
        """Decode `[batch, frames, width]` encoder output into a `[batch, 5, tokens]` tensor.

        With hot words, `utterances` has the id of each item.

        Axis 1 holds each token's id, frame, duration, score and checksum. The checksum is a running
        sum of scores, which reveals any NaN or infinity.
        """
        self._begin(frames, lengths, utterances)
        self._steps.reset()
        return self._run()[: len(lengths)]

    def resume(
        self, frames: Tensor, utterance: str, saved: tuple[Tensor, ...]
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Decode one utterance's next `[1, frames, width]`, from a `saved` state or its start.

        Return the `[5, tokens]` results, and the state from which to go on.
        """
        self._begin(frames, [frames.shape[1]], [utterance])
        if saved:
            predictor, time, matches = saved
            self._steps.restore(predictor)
            self._time.copy_(time)
            self._matches.copy_(matches)
        else:
            self._steps.reset()
        found = self._run()[0]
        if found[_TOKEN, -1] != self._blank:
            self._emit()
        # A TDT's last duration may reach into the next frames.
        return found, (self._steps.save(), self._time - self._length, self._matches.clone())

    def _begin(self, frames: Tensor, lengths: Sequence[int], utterances: Sequence[str]) -> None:
        self._frames[: len(frames), : frames.shape[1]] = frames
        self._length.copy_(torch.tensor([*lengths] + [0] * (self.batch_size - len(lengths))))
        for tensor in (self._time, self._symbols, self._found, self._matches):
            tensor.zero_()
        if self.trie:
            self._matches[: len(utterances)] = self.trie.start(utterances)

    def _run(self) -> Tensor:
        self._start_looking()
        found = []
        while True:
            self._look()
            searching, unfinished = self._status.tolist()
            if not searching:
                found.append(self._found.clone())
                if not unfinished:
                    return torch.stack(found, 2).transpose(0, 1)
                self._emit()

    def _look_at_frame(self) -> None:
        """Run the joint once for the whole batch.

        Each utterance that is still searching either finds its next token or moves to a later
        frame.
        """
        searching, time = self._searching, self._time
        frame = torch.minimum(time, self._length - 1).clamp(min=0)
        logits = self._steps.logits(self._frames[self._rows, frame]).float()
        best, token = logits[:, : self._tokens].max(1)
        blank = self._is_blank(token)
        if self.trie:
            best, token, matches = self._boosted(self.trie, logits[:, : self._tokens])
            self._matches.copy_(torch.where(searching & ~blank, matches, self._matches))
        score = best - logits[:, : self._tokens].logsumexp(1)
        if self._rules.durations:
            duration_logit, choice = logits[:, self._tokens :].max(1)
            duration = jump = self._durations[choice]
            checksum = score + duration_logit
        else:
            duration, jump, checksum = torch.ones_like(time), torch.zeros_like(time), score
        record = torch.stack([token.float(), time.float(), duration.float(), score])
        self._found[:_CHECKSUM] = torch.where(searching & ~blank, record, self._found[:_CHECKSUM])
        self._found[_CHECKSUM] += torch.where(searching, checksum, 0)
        must_leave_frame = blank | (self._symbols + 1 >= self._rules.max_symbols)
        move = jump + ((jump == 0) & must_leave_frame)
        symbols_on_frame = (self._symbols + 1) * (move == 0)
        self._symbols.copy_(torch.where(searching, symbols_on_frame, self._symbols))
        time += move * searching
        unfinished = time < self._length
        searching &= blank & unfinished
        self._status.copy_(torch.stack([searching.any(), unfinished.any()]))

    def _is_blank(self, tokens: Tensor) -> Tensor:
        blank = tokens == self._blank
        if self._rules.like_blank is not None:
            blank |= tokens == self._rules.like_blank
        return blank

    def _boosted(self, trie: HotwordTrie, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logit, the id and the trie's next state of each row's best boosted token.

        As in NeMo, the bonuses choose between tokens, but never between a token and the blank.
        """
        best, tokens = logits.topk(min(CANDIDATES, self._tokens), 1)
        matches, bonuses = trie.step(self._matches[:, None], tokens)
        choice = (best + bonuses).masked_fill(self._is_blank(tokens), -torch.inf).argmax(1)
        return best[self._rows, choice], tokens[self._rows, choice], matches[self._rows, choice]

    def _emit_tokens(self) -> None:
        self._steps.advance(self._found[_TOKEN].long())
        self._start_looking()

    def _start_looking(self) -> None:
        self._found[_TOKEN].fill_(self._blank)
        self._searching.copy_(self._time < self._length)


def read_found(found: np.ndarray, length: int, vocabulary: Vocabulary) -> Hypothesis | None:
    """Convert `LabelLooping`'s result for one utterance into a hypothesis.

    Return None if the joint gave NaN or infinity.
    """
    if not np.isfinite(found[_CHECKSUM, -1]):
        return None
    emitted = found[:, found[_TOKEN] != vocabulary.blank]
    tokens, frames, durations = emitted[:_SCORE].astype(int).tolist()
    return Hypothesis(
        text=vocabulary.detokenize(tokens),
        tokens=tokens,
        frames=frames,
        durations=durations,
        scores=emitted[_SCORE].tolist(),
        length=length,
    )


def score_along(
    steps: NetworkSteps, frames: Tensor, paths: Sequence[Hypothesis], vocabulary: Vocabulary
) -> list[np.ndarray]:
    """Return each utterance's `[frames, tokens]` log-probabilities, with teacher forcing.

    `paths` has one hypothesis for each utterance. Each frame is scored as if that hypothesis's
    earlier tokens had been emitted. This lets two runs of a model be compared frame by frame, even
    where they would have decoded different tokens.
    """
    width, size = len(vocabulary.tokens), steps.batch_size
    scores = [np.zeros((min(path.length, frames.shape[1]), width), np.float32) for path in paths]
    padding_rows = size - len(paths)
    lengths = np.array([len(each) for each in scores] + [0] * padding_rows)
    paths = list(paths) + [Hypothesis("")] * padding_rows
    rows = np.arange(size).clip(max=len(frames) - 1)
    time = np.zeros(size, int)
    steps.reset()
    for index in range(max(len(path.tokens) for path in paths) + 1):
        # Score the frames up to each path's next token, or to its end if it has no more.
        ends = [p.frames[index] + 1 if index < len(p.tokens) else p.length for p in paths]
        while (unscored := time < np.minimum(ends, lengths)).any():
            logits = steps.logits(frames[rows, time.clip(max=frames.shape[1] - 1)].float())
            values = logits[:, :width].float().log_softmax(1).cpu().numpy()
            for row in np.flatnonzero(unscored):
                scores[row][time[row]] = values[row]
            time += unscored
        tokens = [p.tokens[index] if index < len(p.tokens) else 0 for p in paths]
        # A fused network computes its next state only when the joint is called.
        steps.logits(frames[rows, 0].float())
        steps.advance(torch.tensor(tokens, device=frames.device))
    return scores
