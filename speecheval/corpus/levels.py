"""Checks on the samples themselves, the same for files and arrays: their range, and their mix."""

import numpy as np

from speecheval.corpus.compressed import AudioError

# Loud audio can pass 1 a little. Far beyond that, the floats are on the scale of integers.
_MAX_PEAK = 16
_WINDOW_FRAMES = 4096
# Unrelated channels add up to the sum of their energies. A window cancels if its sum is 10 dB less.
_CANCELLED_BELOW = 0.1
# Hum in a pause may cancel too, so windows count by their energy.
_MOST_CANCELLED_SHARE = 0.2


class LevelMeter:
    """Refuses samples out of range, and measures what mixing the channels down would erase.

    It takes a recording's blocks of `[frames, channels]` in order. Every block but the last must be
    a multiple of 4,096 frames long.
    """

    def __init__(self) -> None:
        self._energies: list[np.ndarray] = []

    def add(self, block: np.ndarray) -> None:
        if not np.isfinite(peak := np.abs(block).max(initial=0)):
            raise AudioError("holds NaN or infinite samples")
        if peak > _MAX_PEAK:
            raise AudioError(f"reaches {peak:g}, where floats lie between -1 and 1: scale it down")
        if block.shape[1] > 1:
            windows = np.split(block, range(_WINDOW_FRAMES, len(block), _WINDOW_FRAMES))
            self._energies.append(np.array([_energies(each) for each in windows], np.float32))

    def mix_energies(self) -> np.ndarray | None:
        """Return `[windows, 2]`: the channels' own energy and that of their sum. None for mono."""
        return np.concatenate(self._energies) if self._energies else None


def channels_cancel(mix_energies: np.ndarray, start: int, frames: int) -> bool:
    """Tell whether mixing down would erase much of the sound in a stretch of a recording."""
    first, last = start // _WINDOW_FRAMES, (start + frames - 1) // _WINDOW_FRAMES
    apart, mixed = mix_energies[first : last + 1].T
    cancelled = apart[mixed < _CANCELLED_BELOW * apart]
    return bool(cancelled.sum() > _MOST_CANCELLED_SHARE * apart.sum())


def _energies(window: np.ndarray) -> tuple[float, float]:
    """Variances leave out a constant offset, which is no sound."""
    channels = np.ascontiguousarray(window.T)
    return len(window) * channels.var(1).sum(), len(window) * channels.sum(0).var()
