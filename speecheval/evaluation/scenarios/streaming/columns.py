"""The columns of a streaming run that depend on its references and its normaliser."""

from collections.abc import Iterable, Sequence

import numpy as np

from speecheval.evaluation.scenarios.streaming.measures import Latencies


def latency_samples_s(utterances: Sequence[Latencies]) -> dict[str, list[float]]:
    """Return the measured values of each latency, by the latency's name."""
    return {
        "emission_delay": _known(word.delay_s for each in utterances for word in each.words),
        "first_token": _known(each.first_token_s for each in utterances),
        "final_latency": _known(each.final_latency_s for each in utterances),
    }


def latency_columns(
    utterances: Sequence[Latencies], *, has_word_times: bool
) -> dict[str, float | None]:
    """Return the latencies' percentiles, the share of words with a delay, and the instability."""
    samples_s = latency_samples_s(utterances)
    columns = {
        f"{name}_p{percentile}_ms": _percentile_ms(values_s, percentile)
        for name, values_s in samples_s.items()
        for percentile in (50, 95)
    }
    words = sum(len(each.words) for each in utterances)
    delays = len(samples_s["emission_delay"])
    columns["emission_coverage"] = delays / words if has_word_times and words else None
    final_words = sum(each.final_words for each in utterances)
    erased_words = sum(each.erased_words for each in utterances)
    columns["instability"] = erased_words / final_words if final_words else None
    return columns


def _percentile_ms(values_s: Sequence[float], percentile: int) -> float | None:
    return 1000 * float(np.percentile(values_s, percentile)) if values_s else None


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]
