"""The settings of a front end, the presets, and the user's `features=` choice."""

from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, Literal

from speecheval.errors import RequestError
from speecheval.lengths import LengthRule


@dataclass(frozen=True)
class FrontEndConfig:
    """The settings of a front end. docs/models.md explains each one."""

    name: str = "nemo"
    kind: Literal["mel", "waveform"] = "mel"
    sample_rate: int = 16000
    scale: float = 1.0
    preemphasis: float = 0.97
    n_fft: int = 512
    win_length: int = 400
    hop_length: int = 160
    window: Literal["hann", "hann_periodic", "hamming", "blackman", "bartlett", "povey"] = "hann"
    framing: Literal["centered", "kaldi", "kaldi_snip"] = "centered"
    edges: Literal["zero", "reflect"] = "zero"
    frames: Literal["floor", "floor_plus_one", "ceil"] = "floor"
    power: float = 2.0
    n_mels: int = 80
    f_min: float = 0.0
    f_max: float = 0.0
    mel_scale: Literal["slaney", "htk", "kaldi"] = "slaney"
    mel_norm: Literal["slaney", "none"] = "slaney"
    log: Literal["add", "clamp", "whisper", "none"] = "add"
    log_guard: float = 2.0**-24
    normalize: Literal["per_feature", "all_features", "variance", "none"] = "per_feature"
    stack: int = 1

    def __post_init__(self) -> None:
        for key in ("sample_rate", "n_fft", "win_length", "hop_length", "n_mels", "stack"):
            if getattr(self, key) < 1:
                raise RequestError(f"features.{key} must be at least 1, not {getattr(self, key)}.")
        for key in ("scale", "power", "log_guard"):
            if not 0 < getattr(self, key) < inf:
                raise RequestError(f"features.{key} must be above 0, not {getattr(self, key):g}.")
        if self.kind == "waveform":
            return
        if self.win_length > self.n_fft:
            raise RequestError(
                f"features.win_length={self.win_length} exceeds features.n_fft={self.n_fft}."
            )
        if self.n_fft % 2:
            # torchaudio assumes that the last FFT bin is at half the sample rate.
            raise RequestError(f"features.n_fft must be even, not {self.n_fft}.")
        if self.mel_scale == "kaldi" and (self.n_mels < 4 or self.mel_norm != "none"):
            raise RequestError("features.mel_scale=kaldi needs n_mels above 3 and mel_norm=none.")
        if not 0 <= self.f_min < self.top_hz <= self.sample_rate / 2:
            raise RequestError(
                f"The mel bands from {self.f_min:g} to {self.top_hz:g} Hz must lie between 0 and "
                f"half of the sample rate. Change features.f_min or features.f_max."
            )

    @property
    def top_hz(self) -> float:
        """The top of the mel bands. As in Kaldi, an `f_max` <= 0 is an offset from Nyquist."""
        return self.f_max if self.f_max > 0 else self.sample_rate / 2 + self.f_max

    @property
    def width(self) -> int | None:
        """The number of features in one frame, or None if the network takes the raw waveform."""
        return None if self.kind == "waveform" else self.n_mels * self.stack

    @property
    def spectrum_rule(self) -> LengthRule:
        """The formula for the number of spectrogram frames in a given number of samples."""
        hop = self.hop_length
        if self.framing == "centered":
            return LengthRule({"floor": hop, "floor_plus_one": 0, "ceil": 1}[self.frames], hop)
        return LengthRule(self.win_length if self.framing == "kaldi_snip" else hop - hop // 2, hop)

    @property
    def rule(self) -> LengthRule:
        """The formula that converts a number of samples to the length of the network's input."""
        if self.kind == "waveform":
            return LengthRule()
        return self.spectrum_rule.then(LengthRule(self.stack, self.stack))


_NEMO = FrontEndConfig()
_KALDI = FrontEndConfig(
    "kaldi",
    window="povey",
    framing="kaldi",
    f_min=20.0,
    f_max=-400.0,
    mel_scale="kaldi",
    mel_norm="none",
    log="clamp",
    log_guard=2.0**-23,
    normalize="none",
)
PRESETS = {
    preset.name: preset
    for preset in (
        _NEMO,
        replace(_NEMO, name="nemo_legacy", edges="reflect", frames="floor_plus_one"),
        replace(
            _NEMO,
            name="jasper",
            win_length=320,
            n_mels=64,
            edges="reflect",
            frames="ceil",
            log_guard=1e-20,
        ),
        FrontEndConfig(
            "whisper",
            preemphasis=0.0,
            n_fft=400,
            window="hann_periodic",
            edges="reflect",
            log="whisper",
            log_guard=1e-10,
            normalize="none",
        ),
        _KALDI,
        replace(
            _KALDI,
            name="w2v_bert",
            scale=32768.0,
            framing="kaldi_snip",
            f_max=0.0,
            normalize="variance",
            stack=2,
        ),
        FrontEndConfig("waveform", kind="waveform", normalize="variance"),
    )
}
# These presets differ only in framing, so switching between them keeps a model's other settings.
_NEMO_VARIANTS = {"nemo", "nemo_legacy"}


@dataclass(frozen=True)
class FeatureChoice:
    """The user's `features=`: a preset or `auto`, and any settings that override it."""

    preset: str = "auto"
    changes: dict[str, Any] = field(default_factory=dict)

    def resolve(self, own: FrontEndConfig | None) -> FrontEndConfig:
        """Return the front-end settings to use, with the user's overrides applied.

        `own` is the front end that the model was trained with, or None if that is unknown.
        """
        if self.preset == "auto":
            if own is None:
                raise RequestError(
                    "This model does not say which front end it was trained with. "
                    f"Set features= to one of: {', '.join(PRESETS)}."
                )
            return replace(own, **self.changes)
        base = PRESETS[self.preset]
        if own and own.name == base.name:
            base = own
        elif own and {own.name, base.name} == _NEMO_VARIANTS:
            base = replace(own, name=base.name, edges=base.edges, frames=base.frames)
        return replace(base, **self.changes)
