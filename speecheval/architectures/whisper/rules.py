"""Whisper's prompt and limits, read from a checkpoint's settings as transformers reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from speecheval.errors import RequestError, suggestion

# What transformers takes, or has saved, for a checkpoint that states no length.
LIBRARYS_MAX_LENGTH = 20
# Settings that would change transformers' greedy text, with the value at which each does nothing.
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


def unsupported_settings(generation: Mapping[str, Any]) -> list[str]:
    """Name the settings of a generation config that only transformers' decoder applies."""
    found = [key for key, idle in _NOT_APPLIED.items() if generation.get(key) not in (None, idle)]
    ends = generation.get("eos_token_id")
    if isinstance(ends, list) and len(set(ends)) > 1:
        found.append("more than one eos_token_id")
    # With this flag transformers ignores Whisper's own keys, and so builds another prompt.
    if generation.get("_from_model_config") and generation.get("lang_to_id"):
        found.append("_from_model_config")
    return found


@dataclass(frozen=True)
class WhisperRules:
    """`prompt` has None where a language is to be detected. `languages` go from code to token."""

    prompt: Sequence[int | None]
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
        language: str | None,
        task: str | None,
    ) -> "WhisperRules":
        languages = {
            code[2:-2]: token for code, token in (generation.get("lang_to_id") or {}).items()
        }
        positions, stated = config["max_target_positions"], generation.get("max_length")
        end = generation["eos_token_id"]
        return cls(
            _prompt(config, generation, languages, language, task),
            end[0] if isinstance(end, list) else end,
            generation.get("no_timestamps_token_id"),
            languages,
            generation.get("suppress_tokens") or (),
            generation.get("begin_suppress_tokens") or (),
            generation.get("max_initial_timestamp_index"),
            positions if stated in (None, LIBRARYS_MAX_LENGTH) else stated,
            generation.get("max_new_tokens"),
            positions,
        )

    def prompt_for(self, *, timestamps: bool) -> list[int | None]:
        if timestamps and self.no_timestamps is None:
            raise RequestError(
                "Audio beyond 30 s needs timestamps, and this checkpoint's generation config has "
                "no no_timestamps_token_id."
            )
        plain = [each for each in self.prompt if each is None or each != self.no_timestamps]
        return plain if timestamps or self.no_timestamps is None else [*plain, self.no_timestamps]

    def limit(self, prompt_length: int, window: int) -> int:
        """Count the most tokens, prompt included. transformers adds a prompt for each window."""
        if self.max_new_tokens:
            return min(self.positions, prompt_length + self.max_new_tokens)
        return min(self.positions, self.max_length + (window + 1) * prompt_length)


def _prompt(
    config: Mapping[str, Any],
    generation: Mapping[str, Any],
    languages: Mapping[str, int],
    language: str | None,
    task: str | None,
) -> list[int | None]:
    if (language or task) and generation.get("is_multilingual") is False:
        raise RequestError("This Whisper is English-only. Leave out model.language and model.task.")
    language, task = language or generation.get("language"), task or generation.get("task")
    start, tasks = generation["decoder_start_token_id"], generation.get("task_to_id") or {}
    if language is None and task is None:
        forced = generation.get("forced_decoder_ids") or config.get("forced_decoder_ids") or []
        tokens = [token for _, token in forced] if forced and forced[0][0] == 1 else []
        detects = bool(languages) and not any(each is not None for each in tokens[:1])
        return [start, *[None] * detects, *(each for each in tokens if each is not None)]
    if task and task not in tasks:
        raise RequestError(f"This checkpoint's generation config has no token for the task {task}.")
    own = [_language_token(language, languages)] if language else [None] * bool(languages)
    return [start, *own, *([tasks[task or "transcribe"]] if tasks else [])]


def _language_token(language: str, languages: Mapping[str, int]) -> int:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    name = language.lower().removeprefix("<|").removesuffix("|>")
    if (code := TO_LANGUAGE_CODE.get(name, name)) not in languages:
        known = suggestion(name, languages) if languages else "Its generation config lists none."
        raise RequestError(f"Unsupported language for this Whisper: {language}. {known}")
    return languages[code]
