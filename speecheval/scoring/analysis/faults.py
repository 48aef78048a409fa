"""Detect and describe the typical faults of generative models, such as repetition loops."""

from collections.abc import Mapping, Sequence
from typing import Any

from speecheval.scoring.text.writing_systems import mixed_units

# Each fault's name, its column in results.csv, and its wording in the summary.
FAULTS = {
    "length_limit": ("length_limited", "hit the length limit"),
    "loop": ("looped", "looped"),
    "text_on_silence": ("text_on_silence", "had text on silence"),
}
# People do say "no no no no", so a loop needs both enough repeats and enough words in total.
_MIN_REPEATS = 4
_MIN_LOOP_UNITS = 10
_MAX_PHRASE_UNITS = 40


def find_faults(
    hypothesis: list[str], reference: list[str] | None, *, truncated: bool, is_silent: bool
) -> list[str]:
    """Return the names of the faults that a hypothesis has, such as "loop" or "text_on_silence".

    Both word lists must be normalised. People repeat themselves too, so a loop in the hypothesis is
    a fault only if it is over twice as long as the longest loop in the reference.
    """
    has_fault = {
        "length_limit": truncated,
        "loop": _longest_loop(hypothesis) > 2 * _longest_loop(reference or []),
        "text_on_silence": is_silent and bool(hypothesis),
    }
    return [name for name in FAULTS if has_fault[name]]


def _longest_loop(words: Sequence[str]) -> int:
    """Return how many words the longest repetition loop spans, or 0 if there is no loop.

    In scripts written without spaces, each character counts as a word.
    """
    units = mixed_units(words)
    longest = 0
    for period in range(1, min(_MAX_PHRASE_UNITS, len(units) // _MIN_REPEATS) + 1):
        run = period
        for earlier, unit in zip(units, units[period:], strict=False):
            run = run + 1 if unit == earlier else period
            if run >= max(_MIN_LOOP_UNITS, _MIN_REPEATS * period):
                longest = max(longest, run)
    return longest


def describe_faults(row: Mapping[str, Any]) -> str | None:
    """Say how many of a run's utterances have each fault, and how much of the WER they cause.

    `row` is the run's row of results.csv. Return None if no utterance has a fault.
    """
    counts = [f"{row[column]:,} {wording}" for column, wording in FAULTS.values() if row[column]]
    if not counts:
        return None
    text = f"Of {row['utterances']:,} utterances, {', '.join(counts)}."
    if row["wer"] is None:
        return text
    share = 100 * row["fault_errors"] / row["ref_words"]
    return f"{text} Their errors are {share:.2f} of the WER's {100 * row['wer']:.2f} points."
