"""Find speech with Silero's voice activity detector.

The detector always runs on the CPU, so that a recording is cut at the same places on any device.
Audio is scanned in independent blocks, so that all cores and shards can work on one recording.
"""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock

from speecheval.batching.plan import Chunk
from speecheval.batching.prefetch import Loader
from speecheval.batching.segments import LONGEST_KEPT_PAUSE_S, Span
from speecheval.batching.shards import WHOLE, Shard
from speecheval.console import progress
from speecheval.io.files import compute_digest

_RATE, _FRAME_SAMPLES = 16_000, 512
_FRAME_S = _FRAME_SAMPLES / _RATE
# Each block is preceded by a lead-in, in which the detector's state settles.
_BLOCK_FRAMES, _LEAD_IN_FRAMES = 1024, 32
_BLOCKS_PER_WORKER = 4
# The detector misses quiet speech and mistakes loud babble for speech, so all audio is scaled to
# -40 dBFS first. Audio below -100 dBFS is digital silence, and is not amplified further.
_LEVEL_RMS, _SILENT_RMS = 1e-2, 1e-5
# Speech is certain if its probability peaks this high. Most phrases do, but babble does not.
_CERTAIN = 0.995
# Audio is loud if it has at least this share of the mean power of the certain speech.
_LOUD_POWER_SHARE = 0.5
# Noise and distortion lower the probability. So loud audio also counts as speech if its probability
# peaks at _LIKELY_PEAK, or if it averages _MASKED_MEAN over what would otherwise be a long pause.
_LIKELY_PEAK, _MASKED_MEAN = 0.9, 0.15
# A quiet or distant voice counts as speech if it has _PROMINENCE times the power of the background,
# which is measured over _BACKGROUND_FRAMES (3 s) on each side and includes any babble.
_PROMINENCE, _BACKGROUND_FRAMES = 8.0, 94
# If less than this share of a recording is certain speech, the detector may be failing on the
# voice, as it does on singing. Every long, loud pause then counts as speech.
_UNFAMILIAR_SPEECH_SHARE = 0.1


class _Scan(NamedTuple):
    """The detector's output for some blocks of audio, and its running time.

    `frames` has one `[2, frames]` array for each block: speech probability and signal power.
    """

    frames: list[np.ndarray]
    detector_s: float


class SpeechDetector:
    """Finds speech in audio that the function `load` returns at `sample_rate`.

    `detector_s` is the time spent running the detector, summed over the evaluation's processes.
    `wall_s` is this process's wall-clock time for finding speech, including reading the audio.
    """

    def __init__(self, load: Loader, sample_rate: int, workers: int, shard: Shard = WHOLE) -> None:
        self._load, self._rate, self._workers, self._shard = load, sample_rate, workers, shard
        self.detector_s = self.wall_s = 0.0

    def find_speech(
        self, stretches: Sequence[Chunk], *, only_certain: bool = False
    ) -> Mapping[Chunk, list[Span]]:
        """Return the spans of speech in each of `stretches`, timed from the utterance's start.

        Spans with a very high speech probability are always returned. Loud spans with a lower
        probability are returned too, unless `only_certain` is set.
        """
        if not stretches:
            return {}
        _load_model()  # Loading is set-up, and is not timed.
        started = time.perf_counter()
        pairs = [(stretch, block) for stretch in stretches for block in self._blocks(stretch)]
        blocks = [block for _, block in pairs]
        folder = self._shard.shared_folder
        scan = self._scan_with_other_shards(blocks, folder) if folder else self._scan(blocks)
        scanned = time.perf_counter()
        by_stretch = defaultdict(list)
        for (stretch, block), frames in zip(pairs, scan.frames, strict=True):
            lead_in = 0 if block.start == stretch.start else _LEAD_IN_FRAMES
            by_stretch[stretch].append(frames[:, lead_in : lead_in + _BLOCK_FRAMES])
        speech = {}
        for stretch, parts in by_stretch.items():
            probabilities, power = np.concatenate(parts, axis=1)
            found = _speech_reaching(_CERTAIN, probabilities)
            if found and not only_certain:
                found = _with_doubtful_speech(found, probabilities, power)
            start_s, end_s = stretch.span(self._rate)
            speech[stretch] = [
                Span(start_s + each.start * _FRAME_S, min(start_s + each.stop * _FRAME_S, end_s))
                for each in found
            ]
        finished = time.perf_counter()
        self.detector_s += scan.detector_s + finished - scanned
        self.wall_s += finished - started
        return speech

    def _blocks(self, stretch: Chunk) -> list[Chunk]:
        frame_samples = _FRAME_S * self._rate
        blocks = []
        for first in range(0, int(np.ceil(stretch.samples / frame_samples)), _BLOCK_FRAMES):
            start = round(max(0, first - _LEAD_IN_FRAMES) * frame_samples)
            end = min(stretch.samples, round((first + _BLOCK_FRAMES) * frame_samples))
            blocks.append(Chunk(stretch.id, stretch.start + start, end - start))
        return blocks

    def _scan(self, blocks: Sequence[Chunk]) -> _Scan:
        """Run the detector on blocks of audio, loading only a few at a time to limit memory."""
        frames: list[np.ndarray] = []
        detector_s, step = 0.0, self._workers * _BLOCKS_PER_WORKER
        detect = partial(_scan_block, rate=self._rate)
        with (
            ThreadPoolExecutor(self._workers, thread_name_prefix="speecheval-vad") as pool,
            progress("Finding speech", total=len(blocks), unit="block") as bar,
        ):
            for first in range(0, len(blocks), step):
                waveforms = list(pool.map(self._load, blocks[first : first + step]))
                started = time.perf_counter()
                frames += pool.map(detect, waveforms)
                detector_s += time.perf_counter() - started
                bar.update(len(waveforms))
        return _Scan(frames, detector_s)

    def _scan_with_other_shards(self, blocks: Sequence[Chunk], folder: Path) -> _Scan:
        """Run the detector on the blocks, dividing the work among the evaluation's shards.

        The shards are processes, and exchange results through `folder`. If a shard has not started
        yet (it may be in a job queue), another shard scans its blocks rather than wait.
        """
        count = self._shard.count
        frames, detector_s = [np.empty(0)] * len(blocks), 0.0
        for offset in range(count):
            index = (self._shard.index + offset) % count
            share = blocks[index::count]
            file = folder / f"speech-{compute_digest(list(map(astuple, share)))}.npz"
            with FileLock(file.with_suffix(".lock")):
                if not file.exists():
                    scan, unfinished = self._scan(share), file.with_suffix(".partial.npz")
                    np.savez(unfinished, *scan.frames, detector_s=scan.detector_s)
                    unfinished.replace(file)
            with np.load(file) as saved:
                frames[index::count] = [saved[f"arr_{i}"] for i in range(len(share))]
                detector_s += float(saved["detector_s"])
        return _Scan(frames, detector_s)


def _scan_block(waveform: np.ndarray, rate: int) -> np.ndarray:
    """Return `[2, frames]`: each frame's speech probability, and its power."""
    # Imported late, because the GPU tests import this module on a machine with no audio library.
    from speecheval.corpus.audio.recording import resample

    waveform = resample(waveform, rate, _RATE)
    waveform = waveform - waveform.mean()
    probabilities = _load_model().audio_forward(_at_even_level(waveform))
    return np.stack([probabilities, _mean_power(waveform, _FRAME_SAMPLES)], dtype=np.float32)


def _mean_power(waveform: np.ndarray, window_samples: int) -> np.ndarray:
    starts = np.arange(0, len(waveform), window_samples)
    return np.add.reduceat(waveform**2, starts) / np.diff(starts, append=len(waveform))


def _at_even_level(waveform: np.ndarray) -> np.ndarray:
    """Scale audio to a constant loudness, with a gain that changes smoothly over time.

    The gain for each second is set by the loudest of that second and its two neighbours.
    """
    rms = np.pad(np.sqrt(_mean_power(waveform, _RATE)), 1)
    gains = _LEVEL_RMS / np.max([rms[:-2], rms[1:-1], rms[2:]], axis=0).clip(min=_SILENT_RMS)
    middles = (np.arange(len(gains)) + 0.5) * _RATE
    smooth_gains = np.interp(np.arange(len(waveform)), middles, gains)
    return (waveform * smooth_gains).astype(np.float32)


def _speech_reaching(peak: float, probabilities: np.ndarray) -> list[slice]:
    """Return the frame range of each speech segment whose probability reaches `peak`."""
    found = _import_silero().get_speech_timestamps_from_probs(
        probabilities.tolist(), min_speech_duration_ms=0, speech_pad_ms=0
    )
    speech = [slice(s["start"] // _FRAME_SAMPLES, s["end"] // _FRAME_SAMPLES) for s in found]
    return [frames for frames in speech if probabilities[frames].max() >= peak]


def _with_doubtful_speech(
    certain: Sequence[slice], probabilities: np.ndarray, power: np.ndarray
) -> list[slice]:
    """Return the frame ranges of `certain` speech, plus less probable speech that is loud enough.

    Loud enough means nearly as loud as the certain speech, or far louder than the background.
    """
    speech_power = np.concatenate([power[frames] for frames in certain])
    least_power = _LOUD_POWER_SHARE * speech_power.mean()
    is_unfamiliar = len(speech_power) < _UNFAMILIAR_SPEECH_SHARE * len(power)
    possible = _speech_reaching(0, probabilities)
    is_background = np.ones(len(power), bool)
    for frames in possible:
        is_background[frames] = False
    speech = [
        frames
        for frames in possible
        if probabilities[frames].max() >= _CERTAIN
        or (probabilities[frames].max() >= _LIKELY_PEAK and power[frames].mean() >= least_power)
        or _is_prominent(frames, power, is_background)
    ]
    bounded = [slice(0, 0), *speech, slice(len(power), len(power))]
    pauses = (slice(before.stop, after.start) for before, after in pairwise(bounded))
    masked = [
        pause
        for pause in pauses
        if (pause.stop - pause.start) * _FRAME_S > LONGEST_KEPT_PAUSE_S
        and power[pause].mean() >= least_power
        and (is_unfamiliar or probabilities[pause].mean() >= _MASKED_MEAN)
    ]
    return sorted([*speech, *masked], key=lambda frames: frames.start)


def _is_prominent(frames: slice, power: np.ndarray, is_background: np.ndarray) -> bool:
    """Tell whether these frames are far louder than the background around them."""
    nearby = slice(max(0, frames.start - _BACKGROUND_FRAMES), frames.stop + _BACKGROUND_FRAMES)
    background = power[nearby][is_background[nearby]]
    return not background.size or power[frames].mean() > _PROMINENCE * np.median(background)


@cache
def _load_model() -> Any:
    """Load the variant of Silero's ONNX model that takes many frames per call (thread-safe)."""
    return _import_silero().load_silero_vad(sequence=True)


@cache
def _import_silero() -> ModuleType:
    """Import Silero's package, and undo its call of `torch.set_num_threads(1)`."""
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)
    return silero_vad
