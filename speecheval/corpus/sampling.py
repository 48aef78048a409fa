"""`data.sample_size`: a seeded sample, spread over the speakers."""

from collections import Counter
from collections.abc import Sequence

from speecheval.console import log
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.io.files import compute_digest


def draw_sample(entries: Sequence[Entry], size: int, seed: int) -> list[Entry]:
    """Take an utterance from each speaker in turn, and return them in corpus order.

    The draw depends on the seed, the ids and the speakers alone, and a larger sample holds every
    smaller one. Bad rows stay, so that they are still reported.
    """
    utterances = [entry for entry in entries if isinstance(entry, Utterance)]
    if size > len(utterances):
        log.warning("data.sample_size=%d takes all %d utterances.", size, len(utterances))
    drawn: Counter[str | None] = Counter()
    turns = {}
    for utterance in sorted(utterances, key=lambda each: compute_digest([seed, each.id])):
        drawn[utterance.speaker] += 1
        turns[utterance.id] = drawn[utterance.speaker], compute_digest([seed, utterance.speaker])
    chosen = set(sorted(turns, key=turns.__getitem__)[:size])
    return [each for each in entries if not isinstance(each, Utterance) or each.id in chosen]
