"""Measure whether padding moves a network's output, since a foreign graph cannot be made exact."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from speecheval.architectures.frames import FrameRecognizer
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.recognizer import Recognizer
from speecheval.batching.plan import Batch, Chunk, Plan
from speecheval.console import log
from speecheval.export.graph import DYNAMIC_RECIPE

PROBED_UTTERANCES = 3
# In log-probability. fp32 rounds to about 1e-4; the others round differently at every shape.
TOLERANCE_FP32, TOLERANCE_REDUCED = 0.01, 1.0
# A network can magnify fp32's rounding at an odd frame. There, padding is blamed only for what is
# well beyond the effect of changing the samples' last bit.
_NUDGES, _BEYOND_ROUNDING = 3, 10


@dataclass(frozen=True)
class Probe:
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


def probe_padding(
    recognizer: Recognizer, plan: Plan, load: Callable[[Chunk], np.ndarray], *, padding_exact: bool
) -> Probe | None:
    """Run the most padded chunks alone and padded, and warn if they differ.

    Return None if the plan pads nothing, or if the runtime takes no unpadded shape.
    """
    if not isinstance(recognizer, FrameRecognizer):
        return None
    frames_of, fit = recognizer.shape_rules.to_input, recognizer.shape_rules.fit
    padded = [
        (chunk, batch)
        for batch in plan.batches
        for chunk in batch.chunks
        if batch.size > 1 or batch.frames > frames_of(chunk.samples)
    ]
    possible = [
        (chunk, batch, shape)
        for chunk, batch in padded
        if (shape := fit(1, frames_of(chunk.samples)))
        and shape[1] == frames_of(chunk.samples)
        and shape != (batch.size, batch.frames)
    ]
    if not possible:
        if any(batch.frames > frames_of(chunk.samples) for chunk, batch in padded):
            log.warning(
                "This graph or engine takes no unpadded shape, so the effect of padding cannot be "
                "measured%s. Compare this run with one of a dynamic graph at batch_size=1.",
                "" if recognizer.input_layout.lengths or recognizer.input_layout.masks
                else ", and with no lengths it cannot tell padding from speech",
            )  # fmt: skip
        return None
    chosen = heapq.nlargest(
        PROBED_UTTERANCES, possible, key=lambda entry: entry[1].frames / entry[2][1]
    )
    exact = recognizer.label.precision == "fp32"
    tolerance = TOLERANCE_FP32 if exact else TOLERANCE_REDUCED
    # A last bit that tips one int8 rounding tips others after it. That would hide a real leak, so
    # it is an excuse only in a network that has none.
    keeps_rows_apart = str(recognizer.label.quantization).startswith(("qdq", DYNAMIC_RECIPE))
    excusable = exact or (padding_exact and keeps_rows_apart)
    worst, moved, changed = 0.0, 0, 0
    for chunk, batch, own_shape in chosen:
        run_alone, waveform = partial(_first_row, recognizer, [chunk], own_shape), load(chunk)
        path, alone = run_alone([waveform])
        mates = [mate for mate in batch.chunks if mate is not chunk][:1]
        shape = fit(min(batch.size, 2), batch.frames) or (batch.size, batch.frames)
        waveforms = [waveform, *map(load, mates)]
        other, among = _first_row(recognizer, [chunk, *mates], shape, waveforms, path)
        difference = _difference_by_frame(alone, among)
        beyond = difference > tolerance
        if excusable and beyond.any():
            rounding = _rounding_by_frame(partial(run_alone, along=path), waveform, alone)
            beyond &= difference > _BEYOND_ROUNDING * rounding
        worst = max(worst, float(np.nan_to_num(difference).max()))
        moved += int(beyond.sum())
        changed += other.text != path.text
    probe = Probe([chunk.id for chunk, _, _ in chosen], worst, tolerance, moved, changed)
    if not probe.safe:
        log.warning(
            "Padding changes this model's output: log-probabilities moved by up to %.3g, and %d of "
            "%d probed transcripts changed. batch_size=1 padding=longest%s avoids it.",
            worst, changed, len(chosen), " padding.round_lengths=false" * plan.rounded,
        )  # fmt: skip
    return probe


def nudged(waveform: np.ndarray, copies: int) -> np.ndarray:
    """Return copies of a waveform, with each sample moved to a neighbouring float."""
    directions = np.random.default_rng(0).choice([-np.inf, np.inf], (copies, *waveform.shape))
    return np.asarray(np.nextafter(waveform, directions.astype(waveform.dtype)))


def _rounding_by_frame(
    run: Callable[[Sequence[np.ndarray]], tuple[Hypothesis, np.ndarray]],
    waveform: np.ndarray,
    output: np.ndarray,
) -> np.ndarray:
    """Return how far each frame of `output` moves when the samples go to neighbouring floats."""
    outputs = (run([each])[1] for each in nudged(waveform, _NUDGES))
    moves = np.max([_difference_by_frame(output, each) for each in outputs], axis=0)
    # A frame that is not a number excuses nothing.
    return np.where(np.isfinite(moves), moves, 0)


def _difference_by_frame(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        difference = np.where(one == other, 0, np.abs(one - other))
    largest: np.ndarray = np.where(np.isnan(difference), np.inf, difference).max(1)
    return largest


def _first_row(
    recognizer: FrameRecognizer,
    chunks: Sequence[Chunk],
    shape: tuple[int, int],
    waveforms: Sequence[np.ndarray],
    along: Hypothesis | None = None,
) -> tuple[Hypothesis, np.ndarray]:
    """Return the first chunk's hypothesis, and its log-probabilities `along` that or another."""
    batch = Batch(tuple(chunks), *shape)
    encoded = recognizer.encode_waveforms(batch, waveforms)
    own, *others = recognizer.hypotheses(batch, encoded)
    return own, recognizer.rows(batch, encoded, [along or own, *others])[0]
