"""Read Whisper's special tokens and maximum output length, as the transformers library does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.errors import RequestError, suggestion

# transformers' default `max_length`. A checkpoint with this value has set no limit of its own.
DEFAULT_MAX_LENGTH = 20
# Settings that transformers applies and our search does not, each with the value that turns it off.
_NOT_APPLIED = {
    "bad_words_ids": None,
    "condition_on_prev_tokens": False,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_unique_generate_call": False,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "no_speech_threshold": None,
    "repetition_penalty": 1,
    "sequence_bias": None,
    "stop_strings": None,
    "watermarking_config": None,
}


def longest_prompt(positions: int) -> int:
    """Return the most tokens of earlier text that a decoder with `positions` was trained on."""
    return positions // 2 - 1


def unsupported_settings(generation: Mapping[str, Any]) -> list[str]:
    """Return the settings of a generation config that only transformers' decoder applies."""
    found = [key for key, off in _NOT_APPLIED.items() if generation.get(key) not in (None, off)]
    ends = generation.get("eos_token_id")
    if isinstance(ends, list) and len(set(ends)) > 1:
        found.append("more than one eos_token_id")
    # With this flag transformers ignores Whisper's own keys, and builds a different prompt.
    if generation.get("_from_model_config") and generation.get("lang_to_id"):
        found.append("_from_model_config")
    return found


@dataclass(frozen=True)
class WhisperRules:
    """The special tokens and maximum output length for Whisper's search.

    `start_tokens` come before the text of each window. The language token among them is None if the
    language is to be detected. `languages` maps each language's code to its token.
    """

    start_tokens: Sequence[int | None]
    end: int
    no_timestamps: int | None
    languages: Mapping[str, int]
    suppressed: Sequence[int]
    suppressed_at_start: Sequence[int]
    max_initial_timestamp: int | None
    max_length: int
    max_new_tokens: int | None
    positions: int

    @classmethod
    def of(
        cls,
        config: Mapping[str, Any],
        generation: Mapping[str, Any],
        *,
        language: str | None,
        task: str | None,
    ) -> "WhisperRules":
        languages = {
            code[2:-2]: token for code, token in (generation.get("lang_to_id") or {}).items()
        }
        positions, stated = config["max_target_positions"], generation.get("max_length")
        end = generation["eos_token_id"]
        return cls(
            start_tokens=_start_tokens(config, generation, languages, language=language, task=task),
            end=end[0] if isinstance(end, list) else end,
            no_timestamps=generation.get("no_timestamps_token_id"),
            languages=languages,
            suppressed=generation.get("suppress_tokens") or (),
            suppressed_at_start=generation.get("begin_suppress_tokens") or (),
            max_initial_timestamp=generation.get("max_initial_timestamp_index"),
            max_length=positions if stated in (None, DEFAULT_MAX_LENGTH) else stated,
            max_new_tokens=generation.get("max_new_tokens"),
            positions=positions,
        )

    def start_tokens_for(self, *, timestamps: bool) -> list[int | None]:
        plain = [each for each in self.start_tokens if each is None or each != self.no_timestamps]
        return plain if timestamps or self.no_timestamps is None else [*plain, self.no_timestamps]

    def limit(self, given: int, window_number: int) -> int:
        """Return the maximum number of tokens for one 30 s window.

        The limit includes the `given` tokens, which are the prompt and the start tokens. As in
        transformers, it grows with each window of an utterance, unless `max_new_tokens` is set.
        """
        if self.max_new_tokens:
            return min(self.positions, given + self.max_new_tokens)
        growth = min(given, longest_prompt(self.positions))
        return min(self.positions, self.max_length + (window_number + 1) * growth)


def _start_tokens(
    config: Mapping[str, Any],
    generation: Mapping[str, Any],
    languages: Mapping[str, int],
    *,
    language: str | None,
    task: str | None,
) -> list[int | None]:
    if (language or task) and generation.get("is_multilingual") is False:
        raise RequestError("This Whisper is English-only. Leave out model.language and model.task.")
    language, task = language or generation.get("language"), task or generation.get("task")
    start: list[int | None] = [generation["decoder_start_token_id"]]
    if language is None and task is None:
        forced = generation.get("forced_decoder_ids") or config.get("forced_decoder_ids") or []
        tokens = [token for _, token in forced] if forced and forced[0][0] == 1 else []
        forces_language = bool(tokens) and tokens[0] is not None
        if languages and not forces_language:
            start.append(None)
        return start + [token for token in tokens if token is not None]
    tasks = generation.get("task_to_id") or {}
    if task and task not in tasks:
        raise RequestError(f"This checkpoint's generation config has no token for the task {task}.")
    if language:
        start.append(_language_token(language, languages))
    elif languages:
        start.append(None)
    if tasks:
        start.append(tasks[task or "transcribe"])
    return start


def _language_token(language: str, languages: Mapping[str, int]) -> int:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.lower().removeprefix("<|").removesuffix("|>")
    code = TO_LANGUAGE_CODE.get(name, name)
    if code not in languages:
        known = suggestion(name, languages) if languages else "Its generation config lists none."
        raise RequestError(f"Unsupported language for this Whisper: {language}. {known}")
    return languages[code]
