"""`compare trace=true`: run stored settings again, and keep their logits."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from speecheval.architectures.base import Model, ModelSpec
from speecheval.architectures.ctc.search import join_chunks
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.batching.plan import Batch, Chunk
from speecheval.compare.divergence import Divergence, Trace, build_trace, logits_apart
from speecheval.compare.replay import reopen
from speecheval.config.objects import build
from speecheval.console import log
from speecheval.errors import RequestError, UnsupportedError
from speecheval.evaluation.joining import join_texts
from speecheval.results.run import Run
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.wer import count_errors

_TRACED = ("greedy-ctc", "greedy-rnnt", "greedy-tdt")


@dataclass(frozen=True)
class _Replay:
    """`logits` holds a file for each utterance, as a corpus's would not fit in memory."""

    spec: ModelSpec
    batches: Sequence[Sequence[Chunk]]
    logits: Mapping[str, Path]
    texts: Mapping[str, str]
    errors: Mapping[str, int]
    paths: Mapping[Chunk, Hypothesis]

    def load(self, name: str) -> np.ndarray:
        if name not in self.logits:
            return np.zeros((0, len(self.spec.vocabulary.tokens)))
        return np.load(self.logits[name])


class _LogitFiles:
    """Writes each utterance's log-probabilities to a file, once all of its chunks have run.

    A transducer is scored along the baseline's path through each chunk, which `paths` keeps.
    """

    def __init__(self, folder: Path, spec: ModelSpec, paths: Mapping[Chunk, Hypothesis]) -> None:
        self.paths, self._follows_paths = dict(paths), bool(spec.search)
        self._has_baseline = bool(paths)
        self.files: dict[str, Path] = {}
        self._folder, self._stride = folder, spec.rule_from_samples.stride
        self._waiting: dict[str, dict[Chunk, np.ndarray]] = defaultdict(dict)

    def add(self, recognizer: Any, batch: Batch, inputs: object, encoded: object) -> None:
        along = []
        if self._follows_paths:
            if self._has_baseline and not self.paths.keys() >= set(batch.chunks):
                raise UnsupportedError(
                    "trace=true follows the baseline's tokens through each chunk, and these runs "
                    "cut long audio differently. Give both the same padding."
                )
            own = zip(batch.chunks, recognizer.hypotheses(batch, encoded), strict=True)
            along = [self.paths.setdefault(chunk, path) for chunk, path in own]
        for chunk, row in zip(batch.chunks, recognizer.rows(batch, encoded, along), strict=True):
            self._waiting[chunk.id][chunk] = row
            if len(self._waiting[chunk.id]) == chunk.parts:
                self.files[chunk.id] = self._folder / f"{len(self.files)}.npy"
                np.save(self.files[chunk.id], _joined(self._waiting.pop(chunk.id), self._stride))


def traces(baseline: Run, candidates: Sequence[Run]) -> Iterator[Trace]:
    """Trace each candidate against the baseline, with one model in memory at a time."""
    with _replayed(baseline, None) as old:
        for candidate in candidates:
            with _replayed(candidate, old) as new:
                utterances = [
                    Divergence(
                        name,
                        *logits_apart(*_shared_frames(old.load(name), new.load(name))),
                        changed=text != new.texts[name],
                        errors_diff=new.errors[name] - old.errors[name]
                        if name in old.errors
                        else None,
                    )
                    for name, text in old.texts.items()
                ]
            yield build_trace(utterances, old.batches == new.batches)


@contextlib.contextmanager
def _replayed(run: Run, like: _Replay | None) -> Iterator[_Replay]:
    if run.row["decoder"] not in _TRACED:
        raise UnsupportedError(
            f"trace=true takes CTC models and transducers, and {run.id} ran another kind."
        )
    with TemporaryDirectory(prefix="speecheval-trace-") as scratch:
        yield _replay(run, run.transcripts(), like, Path(scratch))


def _replay(run: Run, stored: Sequence[Transcript], like: _Replay | None, scratch: Path) -> _Replay:
    with reopen(run) as (evaluator, corpus):
        model = evaluator.model
        assert isinstance(model, Model)
        _require_same_outputs(run, model.spec, like.spec if like else model.spec)
        rate, logits = (
            model.sample_rate,
            _LogitFiles(scratch, model.spec, like.paths if like else {}),
        )
        with evaluator.active() as loaded:
            batches = evaluator.plan(corpus.lengths(rate), corpus.loader(rate)).batches
            records = evaluator.transcribe(
                dict(enumerate(batches)), corpus.loader(rate), f"Tracing {run.id}",
                partial(logits.add, loaded.recognizer),
            )  # fmt: skip
            texts = dict.fromkeys(corpus.clips, "") | join_texts(records, model)
            loaded.check_outputs()
        now = {each.id: each.pred_text for each in corpus.join(corpus.transcripts(texts))}
        if moved := sum(each.pred_text != now[each.id] for each in stored):
            log.warning("%s now gives %d transcripts other than those stored.", run.id, moved)
        hyps = [replace(t, pred_text=now[t.id]) for t in stored if t.text is not None]
        counts, _ = count_errors(hyps, build(run.record["config"]["normalizer"], "normalizer"))
    errors = {each.id: count.errors for each, count in zip(hyps, counts, strict=True)}
    chunks = [batch.chunks for batch in batches]
    return _Replay(model.spec, chunks, logits.files, texts, errors, logits.paths)


def _shared_frames(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames that both runs have, which leaves out the pauses that either dropped."""
    frames = min(len(old), len(new))
    old, new = old[:frames], new[:frames]
    is_shared = ~(np.isnan(old[:, 0]) | np.isnan(new[:, 0]))
    return old[is_shared], new[is_shared]


def _require_same_outputs(run: Run, spec: ModelSpec, like: ModelSpec) -> None:
    if len({(each.vocabulary, each.frame_s, not each.search) for each in (spec, like)}) > 1:
        raise RequestError(
            f"The logits of {run.id} cannot be set beside the baseline's, since the models differ "
            "in vocabulary or frame rate, or one alone is a transducer. Leave out trace=true, or "
            "name another candidate."
        )


def _joined(chunks: Mapping[Chunk, np.ndarray], stride: int) -> np.ndarray:
    """Join an utterance's chunks of `[frames, tokens]`. Frames that no chunk has are NaN."""
    ordered = sorted(chunks, key=lambda chunk: chunk.start)
    last = chunks[ordered[-1]]
    shape = (ordered[-1].start // stride + len(last), last.shape[1])
    joined = np.full(shape, np.nan, last.dtype)
    for _, members in groupby(ordered, key=lambda chunk: chunk.segment):
        rows = {chunk.start // stride: chunks[chunk] for chunk in members}
        first = min(rows)
        segment = _join_overlapping([*rows.values()], [start - first for start in rows])
        target = joined[first : first + len(segment)]
        target[:] = segment[: len(target)]
    return joined


def _join_overlapping(rows: Sequence[np.ndarray], frames: Sequence[int]) -> np.ndarray:
    """Join chunks that start at `frames`. Each frame is the last one with the decoder's token."""
    best = join_chunks([row.argmax(1) for row in rows], frames)
    joined = np.zeros((len(best), rows[0].shape[1]), rows[0].dtype)
    for row, first in zip(rows, frames, strict=True):
        span = joined[first : first + len(row)]
        take = row[: len(span)].argmax(1) == best[first : first + len(span)]
        span[take] = row[: len(span)][take]
    return joined
