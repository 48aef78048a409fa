"""Find audio in which the voice activity detector hears speech, but the model gave no words."""

from collections.abc import Mapping

from speecheval.architectures.model import SpeechModel
from speecheval.batching.plan import Chunk
from speecheval.batching.segments import Span
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.vad import SpeechDetector
from speecheval.evaluation.joining import Joined
from speecheval.measure.machine import usable_cores

# Anything shorter is more likely the edge of a neighbouring word than a word of its own.
_SHORTEST_SPEECH_S = 0.25


def find_missed_speech(
    corpus: Corpus, model: SpeechModel, joined: Mapping[str, Joined]
) -> dict[str, list[Span]]:
    """Return the spans of missed speech, if any, for every utterance that can be checked.

    If the model gives word times, all utterances can be checked. Otherwise only recordings that
    were cut at pauses are checked, for segments that have no words at all. The detector scans
    only the stretches without words, and its time is not part of the RTF.
    """
    rate = model.sample_rate
    missed: dict[str, list[Span]] = {
        name: []
        for name in corpus.clips
        if model.gives_word_times or (name in joined and joined[name].is_cut_at_pauses)
    }
    stretches = []
    for name in sorted(missed.keys() & joined.keys()):
        for segment in joined[name].segments:
            for span in model.wordless_spans(segment.hypothesis, segment.span.duration_s):
                start, end = (round((segment.span.start_s + edge_s) * rate) for edge_s in span)
                stretches.append(Chunk(name, start, end - start))
    detector = SpeechDetector(corpus.loader(rate), rate, usable_cores())
    for stretch, speech in detector.find_speech(stretches, only_certain=True).items():
        missed[stretch.id] += [span for span in speech if span.duration_s >= _SHORTEST_SPEECH_S]
    return missed
