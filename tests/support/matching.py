"""Compare a loaded model with the library that trained it, with no config and no stored run."""

import numpy as np

from tests.support.data import read_waveforms
from tests.support.families import TOLERANCE
from tests.support.networks import cpu_evaluator, plan_and_loader, transcribe


def score(evaluator, waveforms):
    """Return `[frames, tokens]` for each waveform, by its name."""
    with evaluator:
        plan, load = plan_and_loader(evaluator, waveforms)
        scored = evaluator.score_frames(plan.batches, load, "")
        return {chunk.id: scores.log_probabilities for chunk, scores in scored}


def assert_model_matches(upstream, corpus, model, runtime="torch", **settings):
    """Compare with the `log_probabilities` and `transcript` that `upstream` gives a waveform."""
    waveforms = read_waveforms(corpus)
    found = score(cpu_evaluator(model, runtime, **settings), waveforms)
    for name, audio in waveforms.items():
        np.testing.assert_allclose(found[name], upstream.log_probabilities(audio), atol=TOLERANCE)
    wanted = {name: upstream.transcript(audio) for name, audio in waveforms.items()}
    assert transcribe(model, waveforms, runtime, **settings) == wanted
    assert all(wanted.values()), wanted
