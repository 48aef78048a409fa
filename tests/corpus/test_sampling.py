from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from speecheval import Problem, Utterance
from speecheval.corpus.sampling import draw_sample


def corpus(counts):
    return [
        Utterance(f"{speaker}-{n}", "a.wav", speaker=speaker)
        for speaker, count in enumerate(counts)
        for n in range(count)
    ]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.integers(1, 40), st.integers(0, 9))
def test_a_sample_is_spread_over_speakers_nested_and_blind_to_the_order_of_rows(counts, size, seed):
    entries = corpus(counts)
    sample = draw_sample(entries, size, seed)
    assert len(sample) == min(size, len(entries))
    assert sample == [each for each in entries if each in sample]
    assert sample == draw_sample(entries[::-1], size, seed)[::-1]
    assert set(sample) <= set(draw_sample(entries, size + 1, seed))
    drawn = Counter(each.speaker for each in sample)
    most = max(drawn.values())
    assert all(drawn[str(n)] >= min(count, most - 1) for n, count in enumerate(counts))


def test_the_seed_decides_and_bad_rows_are_still_reported():
    entries = [*corpus([20, 20]), Problem("file:3", "no audio")]
    samples = {tuple(draw_sample(entries, 4, seed)) for seed in range(5)}
    assert len(samples) == 5
    assert all(sample[-1] is entries[-1] for sample in samples)
