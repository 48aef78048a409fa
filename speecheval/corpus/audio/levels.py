"""Check that samples are in range, and that channels do not cancel when they are mixed down."""

import numpy as np

from speecheval.corpus.audio.errors import AudioError

# Loud audio can exceed 1 slightly. A far higher peak means that integer samples were not scaled.
_MAX_PEAK = 16
_WINDOW_FRAMES = 4096
BLOCK_FRAMES = 16 * _WINDOW_FRAMES
# A window cancels if the mix has 10 dB less energy than its channels have separately.
_CANCELLED_BELOW = 0.1
# The largest share of the energy that may cancel. Some is allowed, as hum in a pause can cancel.
_MOST_CANCELLED_SHARE = 0.2


class LevelMeter:
    """Refuses out-of-range samples, and measures energy before and after mixing down to mono.

    Pass a recording's `[frames, channels]` blocks to `add` in order. Every block but the last must
    be BLOCK_FRAMES long.
    """

    def __init__(self) -> None:
        self._energies: list[np.ndarray] = []

    def add(self, block: np.ndarray) -> None:
        peak = np.abs(block).max(initial=0)
        if not np.isfinite(peak):
            raise AudioError("holds NaN or infinite samples")
        if peak > _MAX_PEAK:
            raise AudioError(f"reaches {peak:g}, where floats lie between -1 and 1: scale it down")
        if block.shape[1] > 1:
            windows = np.split(block, range(_WINDOW_FRAMES, len(block), _WINDOW_FRAMES))
            self._energies.append(np.array([_energies(each) for each in windows], np.float32))

    def mix_energies(self) -> np.ndarray | None:
        """Return each time window's energy before and after mixing down, as `[windows, 2]`.

        Return None if the recording is already mono.
        """
        return np.concatenate(self._energies) if self._energies else None


def channels_cancel(mix_energies: np.ndarray, start: int, frames: int) -> bool:
    """Tell whether a stretch of audio would lose much of its sound if mixed down to mono."""
    first, last = start // _WINDOW_FRAMES, (start + frames - 1) // _WINDOW_FRAMES
    apart, mixed = mix_energies[first : last + 1].T
    cancelled = apart[mixed < _CANCELLED_BELOW * apart]
    return bool(cancelled.sum() > _MOST_CANCELLED_SHARE * apart.sum())


def _energies(window: np.ndarray) -> tuple[float, float]:
    """Return a window's energy before and after mixing down, ignoring any DC offset."""
    channels = np.ascontiguousarray(window.T)
    return len(window) * channels.var(1).sum(), len(window) * channels.sum(0).var()
