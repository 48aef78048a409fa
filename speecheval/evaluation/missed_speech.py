"""Find speech, as the detector sees it, for which the model gave no words."""

from collections.abc import Mapping

from speecheval.architectures.base import AnyModel
from speecheval.architectures.words import wordless_spans
from speecheval.batching.plan import Chunk
from speecheval.batching.segments import Span
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.vad import SpeechDetector
from speecheval.evaluation.joining import Joined, frame_spec
from speecheval.measure.machine import usable_cores

# Anything shorter is more likely the edge of a neighbouring word than a word of its own.
_SHORTEST_SPEECH_S = 0.25


def find_missed_speech(
    corpus: Corpus, model: AnyModel, joined: Mapping[str, Joined]
) -> dict[str, list[Span]]:
    """Return the missed speech of every utterance that can be checked, which may be none.

    Every utterance of a CTC model or a transducer can. Other models give no word times, so only
    their recordings that were cut at pauses are checked, for segments with no words at all.
    The detector scans only the stretches without words, and its time is not part of the RTF.
    """
    spec, rate = frame_spec(model), model.sample_rate
    missed: dict[str, list[Span]] = {
        name: []
        for name in corpus.clips
        if spec or (name in joined and joined[name].is_cut_at_pauses)
    }
    stretches = []
    for name in sorted(missed.keys() & joined.keys()):
        for segment in joined[name].segments:
            hypothesis, duration_s = segment.hypothesis, segment.span.duration_s
            if spec:
                wordless = wordless_spans(hypothesis, spec.vocabulary, spec.frame_s, duration_s)
            else:
                has_words = any(map(str.isalnum, hypothesis.text))
                wordless = [] if has_words else [Span(0.0, duration_s)]
            for span in wordless:
                start, end = (round((segment.span.start_s + edge_s) * rate) for edge_s in span)
                stretches.append(Chunk(name, start, end - start))
    detector = SpeechDetector(corpus.loader(rate), rate, usable_cores())
    for stretch, speech in detector.find_speech(stretches, only_certain=True).items():
        missed[stretch.id] += [span for span in speech if span.duration_s >= _SHORTEST_SPEECH_S]
    return missed
