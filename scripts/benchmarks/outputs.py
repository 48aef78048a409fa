"""A network's hypotheses and log-probabilities on a corpus, to hold against another setting's."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from speecheval.architectures.frames import FrameRecognizer
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.batching.plan import Chunk, Plan


class Output(NamedTuple):
    hypothesis: Hypothesis
    log_probs: np.ndarray


def recognize(
    recognizer: FrameRecognizer,
    plan: Plan,
    load: Callable[[Chunk], np.ndarray],
    baseline: Mapping[str, Output],
) -> dict[str, Output]:
    """A transducer's log-probabilities are taken along the baseline's path, if there is one."""
    found = {}
    for batch in plan.batches:
        ids = [chunk.id for chunk in batch.chunks]
        encoded = recognizer.encode_waveforms(batch, list(map(load, batch.chunks)))
        own = recognizer.hypotheses(batch, encoded)
        along = [baseline[name].hypothesis for name in ids] if baseline else own
        rows = map(np.copy, recognizer.rows(batch, encoded, along))
        found |= zip(ids, map(Output, own, rows), strict=True)
    return found


def divergence(baseline: Mapping[str, Output], found: Mapping[str, Output]) -> float:
    """Return a frame's mean KL divergence from the baseline."""
    old, new = (np.concatenate([side[k].log_probs for k in found]) for side in (baseline, found))
    return float((np.exp(old) * (old - new)).sum(1).mean())


def texts(found: Mapping[str, Output]) -> dict[str, str]:
    return {name: each.hypothesis.text for name, each in found.items()}
