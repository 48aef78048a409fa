"""Put each utterance together from the hypotheses of its chunks, in whichever batch they ran."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from speecheval.architectures.base import AnyModel, Model, ModelSpec
from speecheval.architectures.ctc.search import join_hypotheses
from speecheval.architectures.hypothesis import Hypothesis
from speecheval.architectures.text_seams import join_in_order, trim_overlap
from speecheval.architectures.transducer.seams import join_at_seams
from speecheval.architectures.words import timed_words
from speecheval.batching.plan import Chunk
from speecheval.batching.segments import Span
from speecheval.evaluation.records import BatchRecord
from speecheval.io.nist import Word

_Part = tuple[Chunk, Hypothesis]


@dataclass(frozen=True)
class Segment:
    """An unbroken stretch of audio that the model was given. Frames count from its start."""

    span: Span
    hypothesis: Hypothesis


@dataclass(frozen=True)
class Joined:
    """An utterance's segments, in order. It has only one unless it was cut at pauses."""

    segments: Sequence[Segment]
    is_cut_at_pauses: bool

    @property
    def hypothesis(self) -> Hypothesis:
        """The whole utterance's text, without tokens or frames."""
        parts = [segment.hypothesis for segment in self.segments]
        return _with_text(parts, join_in_order(part.text for part in parts))

    def words(self, spec: ModelSpec, duration_s: float) -> list[Word]:
        """Return the words, with their times counted from the start of the utterance."""
        words = []
        for segment in self.segments:
            start_s, end_s = segment.span
            own_s = min(end_s, duration_s) - start_s
            words += [
                replace(
                    word, start=round(start_s + word.start, 3), end=round(start_s + word.end, 3)
                )
                for word in timed_words(segment.hypothesis, spec.vocabulary, spec.frame_s, own_s)
            ]
        return words


def frame_spec(model: AnyModel) -> ModelSpec | None:
    """Return the spec of a CTC model or a transducer, whose tokens have times, and else None."""
    return model.spec if isinstance(model, Model) and not model.decoder else None


def join_texts(records: Iterable[BatchRecord], model: AnyModel) -> dict[str, str]:
    """Return the text of every utterance in one pass's records."""
    records = list(records)
    texts: dict[str, str] = {}
    for record in records:
        texts |= zip((chunk.id for chunk in record.timing.batch.chunks), record.texts, strict=True)
    return texts | {name: each.hypothesis.text for name, each in join_parts(records, model).items()}


def join_parts(records: Iterable[BatchRecord], model: AnyModel) -> dict[str, Joined]:
    """Join the hypotheses that one pass's records have kept in `parts`."""
    by_utterance: dict[str, list[_Part]] = defaultdict(list)
    for record in records:
        for place, hypothesis in record.parts.items():
            chunk = record.timing.batch.chunks[place]
            by_utterance[chunk.id].append((chunk, hypothesis))
    joined = {}
    for name, parts in by_utterance.items():
        parts.sort(key=lambda part: part[0].start)
        by_segment = groupby(parts, key=lambda part: part[0].segment)
        segments = [_join_overlapping(list(members), model) for _, members in by_segment]
        joined[name] = Joined(segments, is_cut_at_pauses=parts[0][0].segment is not None)
    return joined


def _join_overlapping(parts: Sequence[_Part], model: AnyModel) -> Segment:
    chunks, hypotheses = [chunk for chunk, _ in parts], [hypothesis for _, hypothesis in parts]
    span = Span(chunks[0].start / model.sample_rate, chunks[-1].end / model.sample_rate)
    if len(parts) == 1:
        return Segment(span, hypotheses[0])
    spec = frame_spec(model)
    if spec is None:
        return Segment(span, _with_text(hypotheses, _join_by_text(parts)))
    starts = [(chunk.start - chunks[0].start) // spec.rule_from_samples.stride for chunk in chunks]
    if spec.search:
        return Segment(span, join_at_seams(hypotheses, starts, spec.vocabulary, spec.frame_s))
    return Segment(span, join_hypotheses(hypotheses, starts, spec.vocabulary))


def _join_by_text(parts: Sequence[_Part]) -> str:
    kept, start = [], 0
    for (left_chunk, left), (right_chunk, right) in pairwise(parts):
        shared = left_chunk.end - right_chunk.start
        end, next_start = trim_overlap(
            left.text, right.text, shared / left_chunk.samples, shared / right_chunk.samples
        )
        kept.append(left.text[start:end].strip())
        start = next_start
    return join_in_order([*kept, parts[-1][1].text[start:]])


def _with_text(parts: Sequence[Hypothesis], text: str) -> Hypothesis:
    """Return `text` with the parts' commonest language, as truncated if any part was."""
    languages = Counter(part.language for part in parts)
    flags = [part.truncated for part in parts if part.truncated is not None]
    return Hypothesis(
        text, truncated=any(flags) if flags else None, language=languages.most_common(1)[0][0]
    )
