"""`data.sample_size`: a seeded sample, spread over the speakers or over the utterances."""

from collections import Counter
from collections.abc import Sequence

from speecheval.console import log
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.io.files import compute_digest


def take_sample(entries: Sequence[Entry], options: CorpusOptions) -> list[Entry]:
    """Draw the sample that the options ask for, or return everything if they ask for none."""
    if not options.sample_size:
        return list(entries)
    evenly = options.sample_by != "utterance"
    return draw_sample(entries, options.sample_size, options.seed or 0, by_speaker=evenly)


def draw_sample(
    entries: Sequence[Entry], size: int, seed: int, *, by_speaker: bool = True
) -> list[Entry]:
    """Take an utterance from each speaker in turn, or any alike, and return them in corpus order.

    The draw depends on the seed, the ids and the speakers alone, and a larger sample holds every
    smaller one. Bad rows stay, so that they are still reported.
    """
    utterances = [entry for entry in entries if isinstance(entry, Utterance)]
    if size > len(utterances):
        log.warning("data.sample_size=%d takes all %d utterances.", size, len(utterances))
    drawn: Counter[str | None] = Counter()
    turns = {}
    for utterance in sorted(utterances, key=lambda each: compute_digest([seed, each.id])):
        speaker = utterance.speaker if by_speaker else None
        drawn[speaker] += 1
        turns[utterance.id] = drawn[speaker], compute_digest([seed, speaker])
    chosen = set(sorted(turns, key=turns.__getitem__)[:size])
    return [each for each in entries if not isinstance(each, Utterance) or each.id in chosen]
