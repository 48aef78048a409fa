"""`compare trace=true`: run stored settings again, and keep their logits."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from speecheval.batching.plan import Chunk
from speecheval.config.components import Components, load_corpus
from speecheval.config.compose import allow_imports_from
from speecheval.config.objects import build
from speecheval.console import log, progress
from speecheval.decoding.ctc import join_chunks
from speecheval.errors import RequestError, UnsupportedError
from speecheval.evaluation.recognizers.base import not_finite
from speecheval.evaluation.recognizers.ctc import CtcRecognizer
from speecheval.models.base import ModelSpec
from speecheval.report.divergence import Divergence, Trace, build_trace, logits_apart
from speecheval.results.store import Run
from speecheval.scoring.wer import Transcript, count_errors


@dataclass(frozen=True)
class _Replay:
    """`logits` holds a file for each utterance, as a corpus's would not fit in memory."""

    spec: ModelSpec
    batches: Sequence[Sequence[Chunk]]
    logits: Mapping[str, Path]
    texts: Mapping[str, str]
    errors: Mapping[str, int]

    def load(self, name: str) -> np.ndarray:
        if name not in self.logits:
            return np.zeros((0, len(self.spec.vocabulary.tokens)))
        return np.load(self.logits[name])


def traces(baseline: Run, candidates: Sequence[Run]) -> Iterator[Trace]:
    """Trace each candidate against the baseline, with one model in memory at a time."""
    with _replayed(baseline, None) as old:
        for candidate in candidates:
            with _replayed(candidate, old.spec) as new:
                utterances = [
                    Divergence(
                        name,
                        *logits_apart(old.load(name), new.load(name)),
                        changed=text != new.texts[name],
                        errors_diff=new.errors[name] - old.errors[name] if old.errors else None,
                    )
                    for name, text in old.texts.items()
                ]
            yield build_trace(utterances, old.batches == new.batches)


@contextlib.contextmanager
def _replayed(run: Run, like: ModelSpec | None) -> Iterator[_Replay]:
    allow_imports_from(run.record["config_dirs"])
    origin = Path(run.record.get("launch_folder") or ".")
    stored = run.transcripts()
    with TemporaryDirectory(prefix="speecheval-trace-") as scratch:
        with contextlib.chdir(origin if origin.is_dir() else "."):
            replay = _replay(run, stored, like, Path(scratch))
        if moved := sum(each.pred_text != replay.texts[each.id] for each in stored):
            log.warning("%s now gives %d transcripts other than those stored.", run.id, moved)
        yield replay


def _replay(
    run: Run, stored: Sequence[Transcript], like: ModelSpec | None, scratch: Path
) -> _Replay:
    config = run.record["config"]
    # `device=auto` must not take the trace to another device than the run's.
    parts = Components.of(config | {key: run.row[key] for key in ("device", "threads")})
    target = parts.target()
    with load_corpus(config["data"]) as (corpus, _):
        model = parts.model()
        for what, digest in (("data", corpus.digest), ("model", model.digest)):
            if digest != run.row[f"{what}_hash"]:
                raise RequestError(f"The {what} of {run.id} has changed since. Run it again.")
        _require_same_outputs(run, model.spec, like)
        rate = model.spec.front_end.sample_rate
        load, stride = corpus.loader(rate), model.spec.rule_from_samples.stride
        logits: dict[str, Path] = {}
        texts = dict.fromkeys(corpus.clips, "")
        waiting: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        with parts.recognizer(model, target) as recognizer:
            if not isinstance(recognizer, CtcRecognizer):
                raise UnsupportedError(
                    f"trace=true takes CTC models, and {run.id} ran another kind."
                )
            lengths = {name: clip.samples(rate) for name, clip in corpus.clips.items()}
            batches = recognizer.plan(lengths, parts.padding, parts.placement.batch_size).batches
            for batch in progress(f"Tracing {run.id}", iterable=batches, unit="batch"):
                rows = recognizer.log_probabilities(batch, [load(chunk) for chunk in batch.chunks])
                for chunk, row in zip(batch.chunks, rows, strict=True):
                    if np.isnan(row).any():
                        raise not_finite([chunk.id], recognizer.setup)
                    waiting[chunk.id][chunk.start] = row
                    if len(waiting[chunk.id]) == chunk.parts:
                        joined = _joined(waiting.pop(chunk.id), stride)
                        texts[chunk.id] = recognizer.text({0: joined.argmax(1)})
                        logits[chunk.id] = scratch / f"{len(logits)}.npy"
                        np.save(logits[chunk.id], joined)
    errors = {}
    if run.row["ref_words"] is not None:
        hyps = [Transcript(t.id, t.text, texts[t.id]) for t in stored]
        counts, _ = count_errors(hyps, build(config["normalizer"], "normalizer"))
        errors = {each.id: count.errors for each, count in zip(hyps, counts, strict=True)}
    return _Replay(model.spec, [batch.chunks for batch in batches], logits, texts, errors)


def _require_same_outputs(run: Run, spec: ModelSpec, like: ModelSpec | None) -> None:
    def frame_s(of: ModelSpec) -> float:
        return of.rule_from_samples.stride / of.front_end.sample_rate

    if like and (spec.vocabulary != like.vocabulary or frame_s(spec) != frame_s(like)):
        raise RequestError(
            f"The logits of {run.id} cannot be set beside the baseline's, since the models differ "
            "in vocabulary or frame rate. Leave out trace=true, or name another candidate."
        )


def _joined(windows: Mapping[int, np.ndarray], stride: int) -> np.ndarray:
    """Join windows of `[frames, tokens]`. Each frame is the last one with the decoder's token."""
    starts = sorted(windows)
    rows = [windows[start] for start in starts]
    frames = [start // stride for start in starts]
    best = join_chunks([row.argmax(1) for row in rows], frames)
    joined = np.zeros((len(best), rows[0].shape[1]), rows[0].dtype)
    for row, first in zip(rows, frames, strict=True):
        span = joined[first : first + len(row)]
        take = row[: len(span)].argmax(1) == best[first : first + len(span)]
        span[take] = row[: len(span)][take]
    return joined
