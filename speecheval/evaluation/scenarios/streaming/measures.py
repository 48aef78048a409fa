"""Compute an utterance's latencies and revisions from its events. docs/streaming.md defines them.

All words are compared after the normaliser, which gets one word at a time.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from rapidfuzz.distance import Levenshtein

from speecheval.architectures.stream import common_prefix
from speecheval.io.nist import Word
from speecheval.results.events import Event
from speecheval.scoring.alignment import Transcript, texts_without_notation
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.text.writing_systems import mixed_units

# Gives the normalised words of one word. There may be none, or several, as for "twenty-one".
NormalizeWord = Callable[[str], Sequence[str]]

# A stream that ends this far behind, and by more than a chunk, had more than a passing delay.
_FAR_BEHIND_S = 1.0


@dataclass(frozen=True)
class ReferenceWord:
    """A word of the reference. It has a delay if it has times and the final transcript has it."""

    word: str
    start: float | None
    end: float | None
    delay_s: float | None


@dataclass(frozen=True)
class Latencies:
    """One utterance's line of latencies.jsonl."""

    id: str
    first_token_s: float | None
    final_latency_s: float | None
    erased_words: int
    final_words: int
    words: Sequence[ReferenceWord]


def word_normalizer(normalizer: Normalizer) -> NormalizeWord:
    @cache
    def normalize(word: str) -> list[str]:
        return [part for unit in mixed_units([word]) for part in normalizer.words(unit)]

    return normalize


def measure_streams(
    transcripts: Iterable[Transcript],
    events: Mapping[str, Sequence[Event]],
    word_times: Mapping[str, Sequence[Word]],
    normalizer: Normalizer,
) -> list[Latencies]:
    """Measure the stream of each transcript. `events` and `word_times` are keyed by its id."""
    normalize = word_normalizer(normalizer)
    return [
        measure_latencies(
            each.id,
            events.get(each.id, ()),
            reference=None if each.text is None else texts_without_notation(each, normalizer)[0],
            timed_words=word_times.get(each.id, ()),
            normalize=normalize,
        )
        for each in transcripts
    ]


def measure_latencies(
    name: str,
    events: Sequence[Event],
    *,
    reference: str | None,
    timed_words: Sequence[Word],
    normalize: NormalizeWord,
) -> Latencies:
    """Measure one utterance. Without a `reference`, the timed words stand in for it."""
    final_words, appeared_s, erased = _replay(events, normalize)
    timed = [(part, word) for word in timed_words for part in normalize(word.word)]
    spoken = [part for part, _ in timed]
    if reference is not None:
        spoken = [part for word in reference.split() for part in normalize(word)]
    in_timed = _matches(spoken, [part for part, _ in timed])
    in_final = _matches(spoken, final_words)
    words = []
    for place, text in enumerate(spoken):
        start_s = end_s = delay_s = None
        if place in in_timed:
            _, word = timed[in_timed[place]]
            start_s, end_s = round(word.start, 6), round(word.end, 6)
        if place in in_final:
            delay_s = _after(appeared_s[in_final[place]], end_s)
        words.append(ReferenceWord(text, start_s, end_s, delay_s))
    first_text_s = next((event.time_s for event in events if event.added), None)
    return Latencies(
        id=name,
        first_token_s=_after(first_text_s, words[0].start) if words else None,
        final_latency_s=_after(events[-1].time_s, words[-1].end) if words and events else None,
        erased_words=erased,
        final_words=len(final_words),
        words=words,
    )


def backlogs_s(events: Sequence[Event]) -> list[float]:
    """Return how long each chunk waited, after its arrival, for the model to be free.

    The last chunk is left out. It may be short, and so arrive early however fast the model is.
    """
    chunks = events[:-2]
    return [max(0.0, previous.time_s - event.audio_s) for previous, event in pairwise(chunks)]


def keeps_up(streams: Iterable[Sequence[Event]], *, chunk_s: float, right_s: float) -> bool | None:
    """Tell whether the model computes faster than the audio arrives. None if no stream can tell.

    Only the second half of each utterance's chunks counts, as the first windows are short. Nor do
    the chunks of the first `right_s` seconds count, as the model only stores them.
    """
    computing_s = []
    for events in streams:
        chunks = events[:-2]
        later = chunks[len(chunks) // 2 :]
        computing_s += [event.compute_s for event in later if event.audio_s > right_s]
        # One long recording that falls behind must not be hidden by many short ones.
        if (waits_s := backlogs_s(events)) and waits_s[-1] > max(chunk_s, _FAR_BEHIND_S):
            return False
    return sum(computing_s) <= chunk_s * len(computing_s) if computing_s else None


def _replay(
    events: Iterable[Event], normalize: NormalizeWord
) -> tuple[list[str], list[float], int]:
    """Return the final words, the time when each appeared for good, and the words erased."""
    words: list[str] = []
    appeared_s: list[float] = []
    starts = [0]  # For each word as it was shown, the index of its first normalised word.
    erased = 0
    for event in events:
        start = starts[event.kept]
        added: list[str] = []
        del starts[event.kept + 1 :]
        for word in event.added:
            added += normalize(word)
            starts.append(start + len(added))
        same = start + common_prefix(words[start:], added)
        erased += len(words) - same
        words[start:] = added
        appeared_s[same:] = [event.time_s] * (len(words) - same)
    return words, appeared_s, erased


def _matches(reference: list[str], other: list[str]) -> Mapping[int, int]:
    """Align two lists of words, and map each matching reference word's index to the other's."""
    blocks = Levenshtein.opcodes(reference, other).as_matching_blocks()
    return {block.a + step: block.b + step for block in blocks for step in range(block.size)}


def _after(time_s: float | None, earlier_s: float | None) -> float | None:
    return None if time_s is None or earlier_s is None else round(time_s - earlier_s, 6)
