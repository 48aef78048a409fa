"""Decode Whisper with transformers in fp32, while the encoder runs under the chosen runtime."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import WhisperForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.network_recognizer import LoadedNetworks, Padded
from speecheval.architectures.recognizer import DecoderLabel
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.architectures.whisper.recognizer import EncodedWindows, WhisperRecognizer
from speecheval.architectures.whisper.rules import DEFAULT_MAX_LENGTH
from speecheval.console import log, quiet_libraries
from speecheval.errors import RequestError, first_line
from speecheval.features.front_end import valid_frames
from speecheval.runtimes.pytorch import TorchBackend


class _RuntimeEncoder(nn.Module):
    """Replaces transformers' encoder module with a call to the encoder in the chosen runtime."""

    def __init__(self, encode: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._encode = encode

    def forward(self, input_features: Tensor, **ignored: Any) -> BaseModelOutput:
        return BaseModelOutput(last_hidden_state=self._encode(input_features))


class _Whisper(WhisperForConditionalGeneration):
    """transformers' Whisper, with the function `self.encode` in place of its encoder."""

    encode: Callable[[Tensor], Tensor]
    detected: list[int]

    def get_encoder(self, modality: str | None = None) -> nn.Module:
        return _RuntimeEncoder(self.encode)

    def detect_language(  # type: ignore[override]
        self,
        input_features: Tensor,
        num_segment_frames: int,
        generation_config: Any,
        **ignored: Any,
    ) -> Tensor:
        encoded = self.get_encoder()(input_features[:, :, :num_segment_frames])
        found = super().detect_language(None, encoded, generation_config, num_segment_frames)
        self.detected = found.tolist()
        return found


class _Endings:
    """Records which utterances hit the token limit.

    It is passed to `generate` as a stopping criterion in order to see the tokens, and never stops
    the generation.
    """

    def __init__(self, rows: int, ends: list[int]) -> None:
        self._truncated, self._last = [False] * rows, torch.empty((0, 0))
        self._ends = ends

    def __call__(self, tokens: Tensor, scores: Any, **ignored: Any) -> Tensor:
        if tokens.shape[1] <= self._last.shape[1]:  # A new window has begun.
            self.truncated()
        self._last = tokens
        return torch.zeros(len(tokens), dtype=torch.bool, device=tokens.device)

    def truncated(self) -> list[bool]:
        """Return, for each utterance, whether any of its audio windows hit the token limit."""
        if len(self._last) == len(self._truncated):
            for row, token in enumerate(self._last[:, -1].tolist()):
                self._truncated[row] |= token not in self._ends
        return self._truncated


class TransformersWhisper(WhisperRecognizer):
    decoder = DecoderLabel(
        name="transformers-greedy-fp32",
        description="transformers' greedy decoding, on input padded to 30 s",
        pads_own_input=True,
        detects_language=True,
    )

    def __init__(self, loaded: LoadedNetworks, settings: WhisperDecoder) -> None:
        super().__init__(loaded, settings)
        if not (isinstance(loaded.backend, TorchBackend) and self.label.precision == "fp32"):
            self.ran_elsewhere = "the decoder in PyTorch fp32"
        if settings.unsupported:
            log.info(
                "This checkpoint's generation config sets %s, so transformers runs its decoder, "
                "in fp32.",
                settings.unsupported,
            )
        self._model = settings.checkpoint.load_weights(_Whisper, encoder_layers=0)
        self._model.to(self.device.place)
        generation = self._model.generation_config
        if generation.max_length in (None, DEFAULT_MAX_LENGTH) and not generation.max_new_tokens:
            generation.max_length = self._model.config.max_target_positions

    def _search(
        self, windows: EncodedWindows, features: Padded, *, long_form: bool
    ) -> list[Hypothesis]:
        values, frames = features
        model, generation = self._model, self._model.generation_config
        model.encode = partial(self._encode_window, windows)
        model.detected = [None] * len(values)
        endings = _Endings(len(values), [generation.pad_token_id, generation.eos_token_id])
        try:
            with quiet_libraries():
                tokens = model.generate(
                    values,
                    attention_mask=valid_frames(frames, values.shape[2]).long(),
                    return_timestamps=long_form,
                    num_beams=1,
                    do_sample=False,
                    stopping_criteria=[endings],
                    # With a static cache on a GPU, generate would compile within the timed pass.
                    disable_compile=True,
                    **self.settings.prompt,
                )
        except ValueError as error:
            raise RequestError(f"Whisper cannot decode: {first_line(error)[:300]}") from error
        codes = {token: code[2:-2] for code, token in getattr(generation, "lang_to_id", {}).items()}
        rows = zip(tokens.tolist(), endings.truncated(), model.detected, strict=True)
        return [
            Hypothesis("", ids, truncated=truncated, language=codes.get(language))
            for ids, truncated, language in rows
        ]
