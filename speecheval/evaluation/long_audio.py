"""What a run stores about where long audio was cut, and about speech that the model missed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from speecheval.architectures.model import SpeechModel
from speecheval.batching.segments import Span
from speecheval.corpus.corpus import Corpus
from speecheval.evaluation.joining import Joined
from speecheval.evaluation.missed_speech import find_missed_speech


@dataclass(frozen=True)
class LongAudio:
    """Two columns of the row, and extra fields for each utterance's line in utterances.jsonl."""

    dropped_pause_s: float
    missed_speech_s: float | None
    utterance_fields: Mapping[str, Mapping[str, Any]]


def describe_long_audio(
    corpus: Corpus, model: SpeechModel, joined: Mapping[str, Joined]
) -> LongAudio:
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    dropped_s = 0.0
    for name, utterance in joined.items():
        if utterance.is_cut_at_pauses:
            spans = [segment.span for segment in utterance.segments]
            fields[name]["segments"] = _rounded(spans)
            duration_s = corpus.clips[name].samples(model.sample_rate) / model.sample_rate
            dropped_s += max(0.0, duration_s - _total_s(spans))
    missed = find_missed_speech(corpus, model, joined)
    for name, spans in missed.items():
        fields[name] |= {"missed_speech_s": _total_s(spans), "missed_speech": _rounded(spans)}
    missed_s = _total_s(span for spans in missed.values() for span in spans) if missed else None
    return LongAudio(round(dropped_s, 2), missed_s, dict(fields))


def _total_s(spans: Iterable[Span]) -> float:
    return round(sum((span.duration_s for span in spans), 0.0), 3)


def _rounded(spans: Iterable[Span]) -> list[list[float]]:
    return [[round(start_s, 3), round(end_s, 3)] for start_s, end_s in spans]
