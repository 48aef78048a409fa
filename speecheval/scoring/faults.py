"""The faults that only a generative model has, and the words that name them."""

from collections.abc import Mapping, Sequence
from typing import Any

from speecheval.scoring.scripts import mixed_units

# Each fault, with the column that counts it and what a sentence says of it.
FAULTS = {
    "length_limit": ("length_limited", "hit the length limit"),
    "loop": ("looped", "looped"),
    "text_on_silence": ("text_on_silence", "had text on silence"),
}
# People say "no no no no". A loop has this many repeats, over this many words.
_FEWEST_REPEATS, _FEWEST_UNITS, _LONGEST_PHRASE = 4, 10, 40


def find_faults(
    hypothesis: list[str], reference: list[str] | None, *, truncated: bool, is_silent: bool
) -> list[str]:
    """Take normalised words. Repeats that the reference has too are no loop."""
    looped, spoken = (longest_loop(mixed_units(each)) for each in (hypothesis, reference or []))
    found = (truncated, looped > 2 * spoken, is_silent and bool(hypothesis))
    return [name for name, applies in zip(FAULTS, found, strict=True) if applies]


def longest_loop(units: Sequence[str]) -> int:
    """Count the units in the longest run of one repeated phrase; 0 if none is long enough."""
    longest = 0
    for period in range(1, min(_LONGEST_PHRASE, len(units) // _FEWEST_REPEATS) + 1):
        run = period
        for earlier, unit in zip(units, units[period:], strict=False):
            run = run + 1 if unit == earlier else period
            if run >= max(_FEWEST_UNITS, _FEWEST_REPEATS * period):
                longest = max(longest, run)
    return longest


def describe_faults(row: Mapping[str, Any]) -> str | None:
    """Say how many utterances have each fault, and how much of the WER they hold."""
    if not (counts := [f"{row[key]:,} {said}" for key, said in FAULTS.values() if row[key]]):
        return None
    text = f"Of {row['utterances']:,} utterances, {', '.join(counts)}."
    if row["wer"] is None:
        return text
    share = 100 * row["fault_errors"] / row["ref_words"]
    return f"{text} Their errors are {share:.2f} of the WER's {100 * row['wer']:.2f} points."
