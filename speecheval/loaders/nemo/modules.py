"""NeMo's encoder and head as one module, patched so that its ONNX export still masks padding."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from speecheval.features.front_end import valid_frames


class NemoNetwork(nn.Module):
    def __init__(self, encoder: nn.Module, decoder: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def encode(self, audio_signal: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(audio_signal=audio_signal, length=length)[:2]

    def forward(self, audio_signal: Tensor, length: Tensor) -> Any:
        return self.decoder(encoder_output=self.encode(audio_signal, length)[0]).float()

    def prepared(self) -> "NemoNetwork":
        """Patch NeMo's layers to compute their masks from the input's shape, and return self.

        Unpatched, NeMo enlarges a precomputed mask for longer inputs. An exported graph cannot.
        """
        for module in self.modules():
            replacements = _MASKING.get(type(module).__name__, {})
            for name, function in replacements.items():
                setattr(module, name, partial(function, module))
            if replacements and hasattr(module, "max_len"):
                # NeMo compares the input's length with this, which would limit an export's length.
                module.max_len = 0  # type: ignore[assignment]
        return self


class NemoTransducerEncoder(NemoNetwork):
    """A transducer's encoder, followed by `self.decoder`, a projection to the joint's width."""

    def forward(self, audio_signal: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
        encoded, length = self.encode(audio_signal, length)
        return self.decoder(encoded.transpose(1, 2)).float().transpose(1, 2), length.long()


def _leave_alone(*arguments: Any, **options: Any) -> None:
    """Do nothing. This replaces the NeMo methods that enlarge a precomputed padding mask."""


def _zero_padding(module: nn.Module, x: Tensor, lens: Tensor) -> Tensor:
    return x * valid_frames(lens, x.shape[2])[:, None]


def _valid_mask(
    module: nn.Module, seq_lens: Tensor, max_audio_length: int, device: Any = None
) -> Tensor:
    return valid_frames(seq_lens, max_audio_length)[:, None]


_MASKING: dict[str, dict[str, Any]] = {
    "ConvASREncoder": {"update_max_sequence_length": _leave_alone},
    "MaskedConv1d": {"update_masked_length": _leave_alone, "mask_input": _zero_padding},
    "SqueezeExcite": {"set_max_len": _leave_alone, "make_pad_mask": _valid_mask},
}
