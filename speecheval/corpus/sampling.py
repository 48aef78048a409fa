"""`data.sample_size`: draw a reproducible random sample of a corpus."""

from collections import Counter
from collections.abc import Sequence

from speecheval.console import log
from speecheval.corpus.options import CorpusOptions
from speecheval.corpus.utterance import Entry, Utterance
from speecheval.io.files import compute_digest


def take_sample(entries: Sequence[Entry], options: CorpusOptions) -> list[Entry]:
    """Return a random sample of `data.sample_size` utterances, or all entries if that is unset."""
    if not options.sample_size:
        return list(entries)
    by_speaker = options.sample_by != "utterance"
    return draw_sample(entries, options.sample_size, options.seed or 0, by_speaker=by_speaker)


def draw_sample(
    entries: Sequence[Entry], size: int, seed: int, *, by_speaker: bool = True
) -> list[Entry]:
    """Return `size` random utterances, in corpus order.

    Problem entries are always kept as well, so that they get reported. With `by_speaker`, each
    speaker contributes the same number of utterances, or all of theirs if they have too few. The
    sample depends only on the seed, ids and speakers. With the same seed, a larger sample contains
    every smaller one.
    """
    utterances = [entry for entry in entries if isinstance(entry, Utterance)]
    if size > len(utterances):
        log.warning("data.sample_size=%d takes all %d utterances.", size, len(utterances))
    drawn: Counter[str | None] = Counter()
    ranks = {}
    for utterance in sorted(utterances, key=lambda each: compute_digest([seed, each.id])):
        speaker = utterance.speaker if by_speaker else None
        drawn[speaker] += 1
        ranks[utterance.id] = drawn[speaker], compute_digest([seed, speaker])
    chosen = set(sorted(ranks, key=ranks.__getitem__)[:size])
    return [each for each in entries if not isinstance(each, Utterance) or each.id in chosen]
