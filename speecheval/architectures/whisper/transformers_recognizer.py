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
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.architectures.whisper.prompts import Tokens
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
    truncated: list[bool]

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

    def generate_with_fallback(self, **arguments: Any) -> Any:  # type: ignore[override]
        """Decode one window of each unfinished utterance, noting those that hit the token limit."""
        found = super().generate_with_fallback(**arguments)
        ends = [self.generation_config.pad_token_id, self.generation_config.eos_token_id]
        for row, sequence in zip(arguments["batch_idx_map"], found[1], strict=True):
            self.truncated[row] |= int(sequence[-1]) not in ends
        return found


class TransformersWhisper(WhisperRecognizer):
    """Decodes with `generate`: greedily if `beam_size` is None, and otherwise by beam search."""

    def __init__(
        self, loaded: LoadedNetworks, settings: WhisperDecoder, beam_size: int | None
    ) -> None:
        name, search = "transformers-greedy-fp32", "transformers' greedy decoding"
        if beam_size:
            name = "transformers-beam-fp32"
            search = f"transformers' beam search with a beam of {beam_size}"
        super().__init__(loaded, settings, name=name, search=search)
        self._beam_size = beam_size or 1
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

    @property
    def _no_timestamps(self) -> int | None:
        return getattr(self._model.generation_config, "no_timestamps_token_id", None)

    def _search(
        self, windows: EncodedWindows, features: Padded, *, timestamps: bool
    ) -> list[Hypothesis]:
        values, frames = features
        self._model.encode = partial(self._encode_window, windows)
        first_window = values[..., : self._window_frames]
        hidden = self._encode_window(windows, first_window)
        # `generate` takes one prompt for its whole batch, so each prompt needs a call of its own.
        rows_by_prompt: dict[Tokens, list[int]] = {}
        for row, chunk in enumerate(windows.batch.chunks):
            rows_by_prompt.setdefault(self._prompts.of(chunk.id), []).append(row)
        found: dict[int, Hypothesis] = {}
        for prompt, rows in rows_by_prompt.items():
            # The window's cache then spares `generate` from encoding these rows again.
            windows.features, windows.hidden = first_window[rows], hidden[rows]
            hypotheses = self._generate((values[rows], frames[rows]), prompt, timestamps=timestamps)
            found.update(zip(rows, hypotheses, strict=True))
        return [found[row] for row in range(len(values))]

    def _generate(self, features: Padded, prompt: Tokens, *, timestamps: bool) -> list[Hypothesis]:
        values, frames = features
        model, generation = self._model, self._model.generation_config
        model.detected, model.truncated = [None] * len(values), [False] * len(values)
        is_one_window = timestamps and values.shape[2] == self._window_frames
        try:
            with quiet_libraries():
                tokens = model.generate(
                    values,
                    attention_mask=valid_frames(frames, values.shape[2]).long(),
                    prompt_ids=torch.tensor(prompt, device=values.device) if prompt else None,
                    return_timestamps=timestamps,
                    force_unique_generate_call=True if is_one_window else None,
                    num_beams=self._beam_size,
                    num_return_sequences=1,
                    do_sample=False,
                    # With a static cache on a GPU, generate would compile within the timed pass.
                    disable_compile=True,
                    **self.settings.language_and_task,
                )
        except ValueError as error:
            raise RequestError(f"Whisper cannot decode: {first_line(error)[:300]}") from error
        codes = {token: code[2:-2] for code, token in getattr(generation, "lang_to_id", {}).items()}
        rows = zip(tokens.tolist(), model.truncated, model.detected, strict=True)
        return [
            Hypothesis("", ids, truncated=truncated, language=codes.get(language))
            for ids, truncated, language in rows
        ]
