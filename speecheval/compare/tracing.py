"""`trace=true`: repeats stored runs, and compares their log-probabilities frame by frame."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from speecheval.architectures.frame_format import FrameFormat
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.batching.plan import Chunk
from speecheval.compare.replay import reopen, version_change
from speecheval.compare.stored_normalizer import stored_normalizer
from speecheval.compare.trace import Trace, UtteranceTrace, build_trace
from speecheval.console import log
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError, UnsupportedError
from speecheval.evaluation.joining import join_chunks
from speecheval.results.run import Run
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.error_counts import count_errors

# Log-probabilities are clipped at this value. Lower ones do not affect decoding, and may be -inf.
_FLOOR = -100.0


@dataclass(frozen=True, kw_only=True)
class _Rerun:
    """The outputs from repeating a stored run.

    Each utterance's log-probabilities are kept in a file, because those of a whole corpus would not
    fit in memory.
    """

    frame_format: FrameFormat
    batches: Sequence[Sequence[Chunk]]
    hypotheses: Mapping[Chunk, Hypothesis]
    files: Mapping[str, Path]
    texts: Mapping[str, str]
    errors: Mapping[str, int]

    def log_probabilities(self, utterance: str) -> np.ndarray:
        """Return a `[frames, tokens]` array. It is empty if the audio was too short to run."""
        if utterance not in self.files:
            return np.zeros((0, len(self.frame_format.vocabulary.tokens)))
        return np.load(self.files[utterance])


def traces(baseline: Run, candidates: Sequence[Run]) -> Iterator[Trace]:
    """Run the baseline and each candidate again, and yield each candidate's differences.

    Only one model is loaded at a time.
    """
    with TemporaryDirectory(prefix="speecheval-trace-") as baseline_folder:
        old = _rerun(baseline, Path(baseline_folder), baseline=None)
        for candidate in candidates:
            with TemporaryDirectory(prefix="speecheval-trace-") as candidate_folder:
                new = _rerun(candidate, Path(candidate_folder), baseline=old)
                utterances = [_trace_utterance(name, old, new) for name in old.texts]
            yield build_trace(utterances, same_batches=old.batches == new.batches)


def _trace_utterance(name: str, baseline: _Rerun, candidate: _Rerun) -> UtteranceTrace:
    old, new = _shared_frames(baseline.log_probabilities(name), candidate.log_probabilities(name))
    differences = np.abs(np.maximum(old, _FLOOR) - np.maximum(new, _FLOOR))
    has_reference = name in baseline.errors
    return UtteranceTrace(
        id=name,
        frames=len(old),
        largest_difference=float(differences.max(initial=0)),
        flipped_frames=int((old.argmax(1) != new.argmax(1)).sum()),
        changed=baseline.texts[name] != candidate.texts[name],
        errors_diff=candidate.errors[name] - baseline.errors[name] if has_reference else None,
    )


def _shared_frames(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep only the frames for which both runs have log-probabilities.

    The longer array is truncated. Frames that are NaN in either array are dropped, because NaN
    marks silence that was not fed to the model.
    """
    frames = min(len(old), len(new))
    old, new = old[:frames], new[:frames]
    is_shared = ~(np.isnan(old[:, 0]) | np.isnan(new[:, 0]))
    return old[is_shared], new[is_shared]


def _rerun(run: Run, folder: Path, baseline: _Rerun | None) -> _Rerun:
    """Repeat a stored run, save its log-probabilities in `folder`, and unload the model."""
    stored = run.transcripts()  # Read first, because `reopen` changes the working folder.
    with reopen(run) as (evaluator, corpus):
        if change := version_change(run, evaluator):
            log.warning("%s The trace shows the installed version.", change)
        model = evaluator.model
        frame_format = _require_comparable_frames(run, model.frame_format, baseline)
        load = corpus.loader(model.sample_rate)
        batches = evaluator.plan(corpus.lengths(model.sample_rate), load).batches
        # Scores that depend on earlier tokens are comparable only along the same tokens.
        along: Mapping[Chunk, Hypothesis] = {}
        if baseline and frame_format.depends_on_tokens:
            along = baseline.hypotheses
            if any(chunk not in along for batch in batches for chunk in batch.chunks):
                raise UnsupportedError(
                    "trace=true follows the baseline's tokens through each chunk, but these runs "
                    "cut long audio differently. Give both the same padding."
                )
        hypotheses: dict[Chunk, Hypothesis] = {}
        files: dict[str, Path] = {}
        unfinished: dict[str, dict[Chunk, np.ndarray]] = defaultdict(dict)
        for chunk, scores in evaluator.score_frames(batches, load, f"Tracing {run.id}", along):
            hypotheses[chunk] = scores.hypothesis
            unfinished[chunk.id][chunk] = scores.log_probabilities
            if len(unfinished[chunk.id]) == chunk.parts:
                files[chunk.id] = folder / f"{len(files)}.npy"
                np.save(files[chunk.id], frame_format.join(unfinished.pop(chunk.id)))
        joined = join_chunks(hypotheses, model)
        texts = {
            name: joined[name].hypothesis.text if name in joined else "" for name in corpus.clips
        }
        errors = _count_errors(run, stored, corpus, texts)
    return _Rerun(
        frame_format=frame_format,
        batches=[batch.chunks for batch in batches],
        hypotheses=hypotheses,
        files=files,
        texts=texts,
        errors=errors,
    )


def _require_comparable_frames(
    run: Run, frame_format: FrameFormat | None, baseline: _Rerun | None
) -> FrameFormat:
    if frame_format is None:
        raise UnsupportedError(
            "trace=true needs log-probabilities for each frame, as CTC models and transducers "
            f"give. The model of {run.id} gives none."
        )
    if baseline and frame_format != baseline.frame_format:
        raise RequestError(
            f"The logits of {run.id} cannot be compared with the baseline's. The models differ in "
            "vocabulary or frame rate, or only one is a transducer. Leave out trace=true, or name "
            "another candidate."
        )
    return frame_format


def _count_errors(
    run: Run, stored: Sequence[Transcript], corpus: Corpus, texts: Mapping[str, str]
) -> dict[str, int]:
    """Return the number of word errors in each of `texts`, by utterance id.

    `texts` are the transcripts from repeating `run`. Warn if they differ from those in `stored`.
    """
    new_texts = {each.id: each.pred_text for each in corpus.join(corpus.transcripts(texts))}
    if changed := sum(each.pred_text != new_texts[each.id] for each in stored):
        log.warning("%s now gives %d transcripts other than those stored.", run.id, changed)
    labelled = [replace(t, pred_text=new_texts[t.id]) for t in stored if t.text is not None]
    counts, _ = count_errors(labelled, stored_normalizer(run, import_function=True))
    return {each.id: count.errors for each, count in zip(labelled, counts, strict=True)}
