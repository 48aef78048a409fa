"""Where a speaker stops, so that long audio can be cut there."""

import numpy as np

_HOP_S, _PAUSE_HOPS = 0.01, 25
# A pause has at most this share of the mean power around it.
_QUIET = 0.01


def find_pause(waveform: np.ndarray, rate: int) -> int | None:
    """Return the middle of the longest quiet stretch of a quarter of a second or more."""
    hop = round(_HOP_S * rate)
    if len(waveform) < hop * _PAUSE_HOPS:
        return None
    power = np.square(waveform[: len(waveform) // hop * hop].reshape(-1, hop)).mean(1)
    smooth = np.convolve(power, np.full(_PAUSE_HOPS, 1 / _PAUSE_HOPS), "valid")
    edges = np.flatnonzero(np.diff(smooth <= _QUIET * power.mean(), prepend=False, append=False))
    if not len(edges):
        return None
    starts, ends = edges[::2], edges[1::2]
    longest = (ends - starts).argmax()
    return int(starts[longest] + ends[longest] - 1 + _PAUSE_HOPS) * hop // 2
