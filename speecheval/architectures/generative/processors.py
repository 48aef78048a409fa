"""transformers' processors each take speech in their own way. This asks each by its signature."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from speecheval.architectures.generative.model import GenerativeModel
from speecheval.errors import RequestError

DEFAULT_INSTRUCTION = "Transcribe the speech into written text."


class Processor:
    def __init__(self, model: GenerativeModel) -> None:
        self._own = own = model.checkpoint.load("AutoProcessor")
        self._request = getattr(own, "apply_transcription_request", None)
        self._takes = inspect.signature(self._request or own).parameters
        self._is_chat = not self._request and hasattr(own, "audio_token")
        names = (each for each in ("language", "source_language") if each in self._takes)
        self.language_key = next(names, None)
        if type(own).__name__.startswith("SeamlessM4T"):
            raise RequestError(
                f"{model.path} needs a target language that model=hf cannot give it. Wrap its "
                "generate as model=function."
            )
        own.tokenizer.padding_side = "left"  # Generation goes on from a prompt's end.

    def inputs(self, model: GenerativeModel, waveforms: Sequence[np.ndarray]) -> dict[str, Any]:
        audio, told = list(waveforms), self._told(model)
        if self._request:
            # Voxtral's passes the audio on as a file.
            needs = {"model_id": model.path, "sampling_rate": model.sample_rate, "format": "wav"}
            told |= {key: value for key, value in needs.items() if key in self._takes}
            return dict(self._request(audio=audio, **told))
        if self._is_chat:
            text = self._chat(model.prompt or DEFAULT_INSTRUCTION)
            return dict(
                self._own(text=[text] * len(audio), audio=audio, padding=True, return_tensors="pt")
            )
        options = {"padding": True, "return_attention_mask": True, "return_tensors": "pt"}
        return dict(self._own(audio=audio, sampling_rate=model.sample_rate, **options, **told))

    def texts(
        self, model: GenerativeModel, tokens: list[list[int]], inputs: Mapping[str, Any]
    ) -> list[str]:
        takes, options = inspect.signature(self._own.decode).parameters, dict[str, Any]()
        if "return_format" in takes:
            options["return_format"] = "transcription_only"
        if "strip_prefix" in takes:  # An assistant's words around the transcript.
            options["strip_prefix"] = True
        if "audio_chunk_index" in takes:  # Cohere's cut long audio, and join it by its language.
            options["audio_chunk_index"] = inputs.get("audio_chunk_index")
            if "language" in takes:
                options["language"] = model.language
            else:
                prompts = inputs["decoder_input_ids"].tolist()
                tokens = [prompt + row for prompt, row in zip(prompts, tokens, strict=True)]
        return list(self._own.decode(tokens, skip_special_tokens=True, **options))

    def _told(self, model: GenerativeModel) -> dict[str, Any]:
        """Return the language and the prompt under the processor's names, or refuse them."""
        told, name, key = {}, type(self._own).__name__, self.language_key
        if key and model.language:
            told[key] = model.language
        elif key and self._takes[key].default is not None:
            raise RequestError(
                f"{name} does not detect the language. Set model.language, such as en."
            )
        elif model.language:
            raise RequestError(f"{name} takes no language. Leave out model.language.")
        if model.prompt and "prompt" in self._takes:
            told["prompt"] = model.prompt
        elif model.prompt and not self._is_chat:
            raise RequestError(f"{name} takes no prompt. Leave out model.prompt.")
        return told

    def _chat(self, instruction: str) -> str:
        """Granite's template takes plain text, and the others' take typed parts."""
        own, options = self._own, {"tokenize": False, "add_generation_prompt": True}
        if type(own).__name__.startswith("GraniteSpeech"):
            turn = [{"role": "user", "content": own.audio_token + instruction}]
            return str(own.tokenizer.apply_chat_template(turn, **options))
        parts = [{"type": "audio"}, {"type": "text", "text": instruction}]
        return str(own.apply_chat_template([{"role": "user", "content": parts}], **options))
