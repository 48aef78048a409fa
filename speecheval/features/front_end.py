"""Compute features from waveforms. An utterance gets the same features in any batch."""

import torch
from torch import Tensor
from torch.nn import functional

from speecheval.features.config import FrontEndConfig

_STD_GUARD = 1e-5
_VARIANCE_GUARD = 1e-7
_WHISPER_RANGE_LOG10 = 8.0


class FrontEnd:
    """Computes features in fp32 on one device, with no dither."""

    def __init__(self, config: FrontEndConfig, place: torch.device | str = "cpu") -> None:
        self.config = config
        if config.kind == "mel":
            self._window = _window(config).to(place)
            self._filters = _mel_filters(config).to(place)

    def __call__(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, `[batch, mels, frames]`, and each utterance's number of frames.

        `waveforms` is `[batch, samples]`, padded with zeros. Frames past an utterance's end are
        zero. With `kind="waveform"`, the output has the same shape as the input.
        """
        config = self.config
        if config.scale != 1:
            waveforms = waveforms * config.scale
        if config.kind == "waveform":
            return self._normalize(waveforms[:, None], lengths)[:, 0], lengths
        transform = self._centered if config.framing == "centered" else self._kaldi
        spectrum = transform(waveforms, lengths)
        power = spectrum.real.square() + spectrum.imag.square()
        if config.power != 2:
            power = power.pow(config.power / 2)
        frames = config.spectrum_rule.of(lengths)
        features = self._normalize(self._log(self._filters @ power, frames), frames)
        if config.stack == 1:
            return features, frames
        stacked = features.unfold(2, config.stack, config.stack).permute(0, 3, 1, 2).flatten(1, 2)
        frames = frames // config.stack
        return stacked * valid_frames(frames, stacked.shape[2])[:, None], frames

    def _centered(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        config, samples = self.config, waveforms.shape[1]
        if config.preemphasis:
            previous = functional.pad(waveforms[:, :-1], (1, 0))
            waveforms = (waveforms - config.preemphasis * previous) * valid_frames(lengths, samples)
        margin = config.n_fft // 2
        if config.edges == "zero":
            padded = functional.pad(waveforms, (margin, margin))
        else:
            padded = _mirror(waveforms, lengths, margin, repeat_edge=False)
        spectrum = torch.stft(
            padded,
            config.n_fft,
            hop_length=config.hop_length,
            win_length=config.win_length,
            window=self._window,
            center=False,
            return_complex=True,
        )
        return spectrum[:, :, : config.spectrum_rule(samples)]

    def _kaldi(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """Return the spectrum as Kaldi does, with mean removal and pre-emphasis in each frame."""
        config = self.config
        size, count = config.win_length, config.spectrum_rule(waveforms.shape[1])
        if config.framing == "kaldi":
            waveforms = _mirror(waveforms, lengths, size, repeat_edge=True)
            waveforms = waveforms[:, size + config.hop_length // 2 - size // 2 :]
        frames = waveforms.unfold(1, size, config.hop_length)[:, :count]
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - config.preemphasis * torch.cat([frames[..., :1], frames[..., :-1]], 2)
        return torch.fft.rfft(frames * self._window, config.n_fft).transpose(1, 2)

    def _log(self, mels: Tensor, frames: Tensor) -> Tensor:
        guard = self.config.log_guard
        match self.config.log:
            case "add":
                return (mels + guard).log()
            case "clamp":
                return mels.clamp(min=guard).log()
            case "whisper":
                masked = mels * valid_frames(frames, mels.shape[2])[:, None]
                logs = masked.clamp(min=guard).log10()
                floor = logs.amax((1, 2), keepdim=True) - _WHISPER_RANGE_LOG10
                return (torch.maximum(logs, floor) + 4) / 4
        return mels

    def _normalize(self, values: Tensor, lengths: Tensor) -> Tensor:
        config = self.config
        mask = valid_frames(lengths, values.shape[2])[:, None]
        values = values * mask
        if config.normalize == "none":
            return values
        axes, count = [2], lengths[:, None, None]
        if config.normalize == "all_features":
            axes, count = [1, 2], count * values.shape[1]
        centred = (values - values.sum(axes, keepdim=True) / count) * mask
        # The models' own libraries divide a waveform's variance by n, and a spectrum's by n - 1.
        freedom = count if config.kind == "waveform" else (count - 1).clamp(min=1)
        variance = centred.square().sum(axes, keepdim=True) / freedom
        if config.normalize == "variance":
            return centred / (variance + _VARIANCE_GUARD).sqrt()
        return centred / (variance.sqrt() + _STD_GUARD)


def valid_frames(lengths: Tensor, frames: int) -> Tensor:
    """Return a `[batch, frames]` mask that is false on padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


def _mirror(waveforms: Tensor, lengths: Tensor, margin: int, *, repeat_edge: bool) -> Tensor:
    """Pad each waveform with `margin` reflected samples at both ends.

    A waveform is reflected at its own length, and not at the end of the batch's zero padding.
    """
    length = lengths[:, None]
    steps = torch.arange(-margin, margin, device=waveforms.device)
    outside = torch.where(steps < 0, steps, steps + length)
    period = (2 * length - (0 if repeat_edge else 2)).clamp(min=1)
    inside = outside % period
    inside = torch.where(inside < length, inside, period - inside - int(repeat_edge))
    padded = functional.pad(waveforms, (margin, margin))
    return padded.scatter_(1, outside + margin, waveforms.gather(1, inside))


def _window(config: FrontEndConfig) -> Tensor:
    if config.window == "povey":
        return torch.hann_window(config.win_length, periodic=False).pow(0.85)
    shape, _, periodic = config.window.partition("_")
    window: Tensor = getattr(torch, f"{shape}_window")(config.win_length, periodic=bool(periodic))
    return window


def _mel_filters(config: FrontEndConfig) -> Tensor:
    """Return the mel filter bank, `[mels, n_fft // 2 + 1]`."""
    import torchaudio

    if config.mel_scale == "kaldi":
        banks, _ = torchaudio.compliance.kaldi.get_mel_banks(
            num_bins=config.n_mels,
            window_length_padded=config.n_fft,
            sample_freq=config.sample_rate,
            low_freq=config.f_min,
            high_freq=config.top_hz,
            vtln_low=100.0,
            vtln_high=-500.0,
            vtln_warp_factor=1.0,
        )
        return functional.pad(banks, (0, 1))
    filters: Tensor = torchaudio.functional.melscale_fbanks(
        n_freqs=config.n_fft // 2 + 1,
        f_min=config.f_min,
        f_max=config.top_hz,
        n_mels=config.n_mels,
        sample_rate=config.sample_rate,
        norm=None if config.mel_norm == "none" else "slaney",
        mel_scale=config.mel_scale,
    )
    return filters.T.contiguous()
