"""Join the hypotheses of the chunks into which long utterances were split for decoding."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.model import SpeechModel
from speecheval.architectures.text_seams import combined, join_in_order
from speecheval.batching.plan import Chunk
from speecheval.batching.segments import Span
from speecheval.evaluation.records import BatchRecord
from speecheval.io.nist import Word


@dataclass(frozen=True)
class DecodedSegment:
    """A continuous span of audio and its hypothesis. Frame indices are relative to the span."""

    span: Span
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Joined:
    """An utterance's decoded segments, in order. There are several only if it was cut at pauses."""

    segments: Sequence[DecodedSegment]
    is_cut_at_pauses: bool

    @property
    def hypothesis(self) -> Hypothesis:
        """The whole utterance's hypothesis: the joined text, without tokens or frame indices."""
        parts = [segment.hypothesis for segment in self.segments]
        return combined(parts, join_in_order(part.text for part in parts))

    def words(self, model: SpeechModel, duration_s: float) -> list[Word]:
        """Return the words, with their times counted from the start of the utterance."""
        words = []
        for segment in self.segments:
            start_s, end_s = segment.span
            for word in model.words(segment.hypothesis, min(end_s, duration_s) - start_s):
                start, end = round(start_s + word.start, 3), round(start_s + word.end, 3)
                words.append(replace(word, start=start, end=end))
        return words


def join_texts(records: Iterable[BatchRecord], model: SpeechModel) -> dict[str, str]:
    """Return each utterance's text by id, from the batch records of one pass over the corpus."""
    records = list(records)
    texts: dict[str, str] = {}
    for record in records:
        texts |= zip((chunk.id for chunk in record.timing.batch.chunks), record.texts, strict=True)
    return texts | {name: each.hypothesis.text for name, each in join_parts(records, model).items()}


def join_parts(records: Iterable[BatchRecord], model: SpeechModel) -> dict[str, Joined]:
    """Join the full hypotheses saved in batch records into one result for each utterance id.

    `records` must come from a single pass over the corpus.
    """
    hypotheses = {
        record.timing.batch.chunks[place]: hypothesis
        for record in records
        for place, hypothesis in record.parts.items()
    }
    return join_chunks(hypotheses, model)


def join_chunks(hypotheses: Mapping[Chunk, Hypothesis], model: SpeechModel) -> dict[str, Joined]:
    """Join the hypotheses of each utterance's chunks, and return them by the utterance's id."""
    by_utterance = defaultdict(list)
    for chunk in hypotheses:
        by_utterance[chunk.id].append(chunk)
    joined = {}
    for name, chunks in by_utterance.items():
        chunks.sort(key=lambda chunk: chunk.start)
        segments = [
            _join_overlapping([(chunk, hypotheses[chunk]) for chunk in members], model)
            for _, members in groupby(chunks, key=lambda chunk: chunk.segment)
        ]
        joined[name] = Joined(segments, is_cut_at_pauses=chunks[0].segment is not None)
    return joined


def _join_overlapping(
    parts: Sequence[tuple[Chunk, Hypothesis]], model: SpeechModel
) -> DecodedSegment:
    (first_chunk, first_hypothesis), (last_chunk, _) = parts[0], parts[-1]
    span = Span(first_chunk.start / model.sample_rate, last_chunk.end / model.sample_rate)
    return DecodedSegment(span, first_hypothesis if len(parts) == 1 else model.join(parts))
