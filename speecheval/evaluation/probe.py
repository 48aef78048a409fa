"""The padding probe, which measures whether padding changes a model's output.

speecheval's own networks ignore padding, but a graph that was exported elsewhere may not.
"""

import heapq
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import FrameScores, Recognizer, ScoresFrames
from speecheval.batching.plan import Batch, Chunk, Plan
from speecheval.batching.prefetch import Loader
from speecheval.console import log
from speecheval.export.graph import DYNAMIC_RECIPE

PROBED_UTTERANCES = 3
# The change in log-probability that is allowed. fp32 rounding causes changes of about 1e-4. Lower
# precisions round differently at every shape, and cause far larger ones.
TOLERANCE_FP32, TOLERANCE_REDUCED = 0.01, 1.0
# On a rare frame, a network magnifies rounding errors beyond the tolerance. To recognise such a
# frame, the probe changes the last bit of every sample, in this many random ways...
_NUDGES = 3
# ...and blames padding only if it moves the frame this many times as far as those changes do.
_BEYOND_ROUNDING = 10


@dataclass(frozen=True)
class Probe:
    """How many frames' log-probabilities, and how many transcripts, changed with padding."""

    utterances: list[str]
    largest_difference: float
    tolerance: float
    moved_frames: int
    changed: int

    @property
    def safe(self) -> bool:
        return not self.moved_frames and not self.changed

    def as_record(self) -> dict[str, Any]:
        return asdict(self) | {"safe": self.safe}


@dataclass(frozen=True)
class _Case:
    """Two batches that start with the same audio chunk: `alone` is unpadded, `padded` is padded."""

    alone: Batch
    padded: Batch


def probe_padding(
    recognizer: Recognizer, plan: Plan, load: Loader, *, padding_exact: bool
) -> Probe | None:
    """Run the most heavily padded audio with and without padding, and warn if the outputs differ.

    Return None if no batch is padded, if the runtime cannot run without padding, or if the model
    gives no log-probabilities.
    """
    label = recognizer.label
    if not isinstance(recognizer, ScoresFrames):
        return None
    cases = _choose_cases(recognizer, plan)
    if not cases:
        return None
    is_fp32 = label.precision == "fp32"
    tolerance = TOLERANCE_FP32 if is_fp32 else TOLERANCE_REDUCED
    # In int8, a change in the last bit can flip one rounding, which then flips many more. That
    # could hide a real effect of padding. So int8 gets the allowance for rounding only if neither
    # the network nor its quantisation lets padding or other rows reach the output.
    rows_are_independent = str(label.quantization).startswith(("qdq", DYNAMIC_RECIPE))
    allows_for_rounding = is_fp32 or (padding_exact and rows_are_independent)
    largest, moved, changed = 0.0, 0, 0
    for case in cases:
        waveforms = [load(chunk) for chunk in case.padded.chunks]
        alone = _score_first(recognizer, case.alone, waveforms[:1])
        padded = _score_first(recognizer, case.padded, waveforms, along=alone.hypothesis)
        difference = _difference_by_frame(alone, padded)
        is_moved = difference > tolerance
        if allows_for_rounding and is_moved.any():
            rounding = _rounding_by_frame(recognizer, case.alone, waveforms[0], alone)
            is_moved &= difference > _BEYOND_ROUNDING * rounding
        largest = max(largest, float(np.nan_to_num(difference).max()))
        moved += int(is_moved.sum())
        changed += padded.hypothesis.text != alone.hypothesis.text
    probe = Probe(
        utterances=[case.alone.chunks[0].id for case in cases],
        largest_difference=largest,
        tolerance=tolerance,
        moved_frames=moved,
        changed=changed,
    )
    if not probe.safe:
        remedy = "batch_size=1 padding=longest"
        if plan.rounded:
            remedy += " padding.round_lengths=false"
        log.warning(
            "Padding changes this model's output: log-probabilities moved by up to %.3g, and %d of "
            "%d probed transcripts changed. %s avoids it.",
            largest,
            changed,
            len(cases),
            remedy,
        )
    return probe


def _choose_cases(recognizer: ScoresFrames, plan: Plan) -> list[_Case]:
    """Choose the audio to probe: the most heavily padded chunks that can also run unpadded."""
    rules = recognizer.shape_rules
    candidates, pads_frames = [], False
    for batch in plan.batches:
        for chunk in batch.chunks:
            frames = rules.to_input(chunk.samples)
            pads_frames |= batch.frames > frames
            shape = rules.fit(1, frames)
            if shape and shape[1] == frames and shape != (batch.size, batch.frames):
                candidates.append((Batch((chunk,), *shape), batch))
    if pads_frames and not candidates:
        layout = recognizer.input_layout
        warning = (
            "This graph or engine cannot run without padding, so the effect of padding cannot be "
            "measured."
        )
        if not (layout.lengths or layout.masks):
            warning += " It takes no lengths, so it cannot tell padding from speech."
        log.warning("%s Compare this run with one of a dynamic graph at batch_size=1.", warning)
    cases = []
    for alone, batch in heapq.nlargest(
        PROBED_UTTERANCES, candidates, key=lambda pair: pair[1].frames / pair[0].frames
    ):
        # One other chunk is enough to show whether the rows of a batch affect each other.
        chunks: list[Chunk] = [*alone.chunks, *(c for c in batch.chunks if c not in alone.chunks)]
        shape = rules.fit(min(batch.size, 2), batch.frames) or (batch.size, batch.frames)
        cases.append(_Case(alone, Batch(tuple(chunks[:2]), *shape)))
    return cases


def nudged(waveform: np.ndarray, copies: int) -> np.ndarray:
    """Return copies of a waveform, with each sample moved randomly up or down by one ULP."""
    directions = np.random.default_rng(0).choice([-np.inf, np.inf], (copies, *waveform.shape))
    return np.asarray(np.nextafter(waveform, directions.astype(waveform.dtype)))


def _rounding_by_frame(
    recognizer: ScoresFrames, batch: Batch, waveform: np.ndarray, original: FrameScores
) -> np.ndarray:
    """Measure rounding noise: how far each frame's scores move if samples change by one ULP."""
    differences = []
    for copy in nudged(waveform, _NUDGES):
        scores = _score_first(recognizer, batch, [copy], along=original.hypothesis)
        differences.append(_difference_by_frame(original, scores))
    largest = np.max(differences, axis=0)
    # NaN is never the result of rounding, so such a frame gets no allowance.
    return np.where(np.isfinite(largest), largest, 0)


def _difference_by_frame(first: FrameScores, second: FrameScores) -> np.ndarray:
    """Return each frame's largest absolute difference in log-probability, with NaN as infinity."""
    one, other = first.log_probabilities, second.log_probabilities
    with np.errstate(invalid="ignore"):
        difference = np.where(one == other, 0, np.abs(one - other))
    largest: np.ndarray = np.where(np.isnan(difference), np.inf, difference).max(1)
    return largest


def _score_first(
    recognizer: ScoresFrames,
    batch: Batch,
    waveforms: Sequence[np.ndarray],
    along: Hypothesis | None = None,
) -> FrameScores:
    """Run a batch, and return the per-frame log-probabilities of its first item."""
    paths = {batch.chunks[0]: along} if along else {}
    return recognizer.score_frames(batch, waveforms, paths)[0]
