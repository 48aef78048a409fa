"""One way to call any of transformers' speech processors, whose arguments all differ."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from speecheval.errors import RequestError

if TYPE_CHECKING:
    from speecheval.architectures.pretrained import Pretrained

DEFAULT_INSTRUCTION = "Transcribe the speech into written text."


class ProcessorSettings(Protocol):
    """The parts of a generative model that its processor needs."""

    @property
    def path(self) -> str: ...

    @property
    def checkpoint(self) -> Pretrained: ...

    @property
    def language(self) -> str | None: ...

    @property
    def prompt(self) -> str | None: ...

    @property
    def sample_rate(self) -> int: ...


class Processor:
    """Wraps a transformers processor, inspecting its methods to learn which arguments it takes.

    `language_key` is the name of the processor's language argument, or None if it has none.
    """

    def __init__(self, model: ProcessorSettings) -> None:
        self._processor = processor = model.checkpoint.load("AutoProcessor")
        self._class_name = type(processor).__name__
        self._request = getattr(processor, "apply_transcription_request", None)
        self._parameters = inspect.signature(self._request or processor).parameters
        self._is_chat = not self._request and hasattr(processor, "audio_token")
        keys = (key for key in ("language", "source_language") if key in self._parameters)
        self.language_key = next(keys, None)
        if self._class_name.startswith("SeamlessM4T"):
            raise RequestError(
                f"{model.path} needs a target language that model=hf cannot give it. Wrap its "
                "generate as model=function."
            )
        processor.tokenizer.padding_side = "left"  # Generation continues from a prompt's end.

    def inputs(self, model: ProcessorSettings, waveforms: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return the keyword arguments for `generate`."""
        audio, options = list(waveforms), self._language_and_prompt(model)
        if self._request:
            # Voxtral's processor needs these, because it passes the audio on as a file.
            extra = {"model_id": model.path, "sampling_rate": model.sample_rate, "format": "wav"}
            options |= {key: value for key, value in extra.items() if key in self._parameters}
            return dict(self._request(audio=audio, **options))
        if self._is_chat:
            options = {"text": [self._chat(model.prompt or DEFAULT_INSTRUCTION)] * len(audio)}
        else:
            options |= {"sampling_rate": model.sample_rate, "return_attention_mask": True}
        return dict(self._processor(audio=audio, padding=True, return_tensors="pt", **options))

    def texts(
        self, model: ProcessorSettings, tokens: list[list[int]], inputs: Mapping[str, Any]
    ) -> list[str]:
        """Turn generated tokens into one text for each utterance."""
        parameters = inspect.signature(self._processor.decode).parameters
        options: dict[str, Any] = {}
        if "return_format" in parameters:
            options["return_format"] = "transcription_only"
        if "strip_prefix" in parameters:  # Removes a chat model's words around the transcript.
            options["strip_prefix"] = True
        if "audio_chunk_index" in parameters:
            # Cohere's processor splits long audio, and needs the language to join the pieces.
            options["audio_chunk_index"] = inputs.get("audio_chunk_index")
            if "language" in parameters:
                options["language"] = model.language
            else:
                prompts = inputs["decoder_input_ids"].tolist()
                tokens = [prompt + row for prompt, row in zip(prompts, tokens, strict=True)]
        return list(self._processor.decode(tokens, skip_special_tokens=True, **options))

    def _language_and_prompt(self, model: ProcessorSettings) -> dict[str, Any]:
        """Return the processor's keyword arguments for `model.language` and `model.prompt`.

        Raise if the processor cannot take one of them, or needs a language that is not set.
        """
        options, name, key = {}, self._class_name, self.language_key
        if key and model.language:
            options[key] = model.language
        elif key and self._parameters[key].default is not None:
            raise RequestError(
                f"{name} does not detect the language. Set model.language, such as en."
            )
        elif model.language:
            raise RequestError(f"{name} takes no language. Leave out model.language.")
        if model.prompt and "prompt" in self._parameters:
            options["prompt"] = model.prompt
        elif model.prompt and not self._is_chat:
            raise RequestError(f"{name} takes no prompt. Leave out model.prompt.")
        return options

    def _chat(self, instruction: str) -> str:
        """Return the chat prompt for one user turn that holds the audio and `instruction`."""
        processor, options = self._processor, {"tokenize": False, "add_generation_prompt": True}
        if self._class_name.startswith("GraniteSpeech"):  # Its template takes only plain text.
            turn = [{"role": "user", "content": processor.audio_token + instruction}]
            return str(processor.tokenizer.apply_chat_template(turn, **options))
        parts = [{"type": "audio"}, {"type": "text", "text": instruction}]
        return str(processor.apply_chat_template([{"role": "user", "content": parts}], **options))
