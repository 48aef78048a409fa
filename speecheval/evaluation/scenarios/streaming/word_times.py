"""The times at which the words were spoken: from a CTM file, or from the model's offline pass."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path

from speecheval.architectures.hypothesis import Hypothesis
from speecheval.batching.plan import Batch, Chunk
from speecheval.console import counted
from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError
from speecheval.evaluation.joining import join_chunks
from speecheval.evaluation.scenarios.base import Feed, progress_over
from speecheval.evaluation.scenarios.offline import Offline
from speecheval.io.files import compute_digest
from speecheval.io.ids import plain_id
from speecheval.io.nist import NistSegment, Word
from speecheval.io.tables import Problem, list_problems
from speecheval.results.run_files import ctm_sources
from speecheval.scoring.formats.text_lines import timed_lines
from speecheval.scoring.formats.texts import Line, Texts
from speecheval.scoring.matching.by_time import by_channel

WordTimes = Mapping[str, Sequence[Word]]

# An aligner's last frame may reach this far beyond the end of the audio.
_OVERHANG_S = 0.5
# Rounding, or a shared frame, may make two successive words overlap by this much.
_OVERLAP_S = 0.1
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class CtmTimes:
    """Each utterance's words by id, timed in the audio that the model gets, and their hash."""

    words: WordTimes
    digest: str


def offline_word_times(batches: Sequence[Batch], feed: Feed) -> WordTimes:
    """Transcribe the batches' utterances as `scenario=offline` would, and return their words."""
    lengths = {chunk.id: chunk.samples for batch in batches for chunk in batch.chunks}
    planned = feed.plan_offline(lengths).batches
    results = Offline().run(planned, replace(feed, needs_details=lambda *_: True))
    hypotheses: dict[Chunk, Hypothesis] = {}
    with closing(results), progress_over(planned, "Timing the words offline") as bar:
        for batch, result in zip(planned, results, strict=True):
            hypotheses |= {batch.chunks[place]: each for place, each in result.parts.items()}
            bar.update(len(batch.chunks))
    return {
        name: joined.words(feed.model, lengths[name] / feed.model.sample_rate)
        for name, joined in join_chunks(hypotheses, feed.model).items()
    }


def read_ctm_times(path: Path, corpus: Corpus) -> CtmTimes:
    """Read the corpus's word times. The file's lines about other audio are not used.

    A line names an utterance, or the recording of which utterances are segments, as hyp.ctm does.
    """
    by_name, sources = _read_ctm(path), ctm_sources(corpus)
    words = {}
    for utterance, clip in corpus.clips.items():
        name, offset_s = sources[utterance].name, sources[utterance].offset_s
        if name not in by_name:
            name, offset_s = plain_id(utterance), 0.0
        lines = _own_channel(by_name.get(name, {}), clip, names_clip=name == plain_id(utterance))
        words[utterance] = _words_within(lines, clip, offset_s=offset_s, path=path)
    if not any(words.values()):
        found = f"It has names such as {next(iter(by_name))}" if by_name else "It is empty"
        raise RequestError(
            f"scenario.word_times={path} has no words for this corpus. {found}, and its first "
            f"column should hold names such as {next(iter(sources.values())).name}."
        )
    digest = compute_digest(
        {name: [(w.word, w.start, w.end) for w in own] for name, own in words.items()}
    )
    as_heard = {name: [w.stretched(1 / corpus.speed) for w in own] for name, own in words.items()}
    return CtmTimes(as_heard, digest)


def _read_ctm(path: Path) -> dict[str, dict[str, list[NistSegment]]]:
    """Return a CTM file's words by name and channel, in the order of their midpoints."""
    lines = list(timed_lines(path, "ctm"))
    if problems := [each for each in lines if isinstance(each, Problem)]:
        heading = f"scenario.word_times has {counted(len(problems), 'line')} that cannot be read:"
        raise list_problems(heading, problems[:_PROBLEMS_SHOWN])
    texts = Texts(str(path), {each.id: each for each in lines if isinstance(each, Line)})
    by_name: dict[str, dict[str, list[NistSegment]]] = defaultdict(dict)
    for (name, channel), entries in by_channel(texts).items():
        by_name[name][channel] = sorted((segment for segment, _ in entries), key=_midpoint_s)
    all_channels = [words for channels in by_name.values() for words in channels.values()]
    _refuse_repeats(all_channels, path)
    _refuse_end_times(all_channels, path)
    return dict(by_name)


def _refuse_repeats(channels: Sequence[Sequence[NistSegment]], path: Path) -> None:
    """Refuse a line that is given twice. A word with no duration may really be said twice."""
    for word, count in Counter(chain.from_iterable(channels)).items():
        if count > 1 and word.end_s > word.start_s:
            raise RequestError(
                f"In {path}, the word {word.text!r} of {word.recording} at {word.start_s:g} s is "
                "listed twice. Remove the repeated lines."
            )


def _refuse_end_times(channels: Sequence[Sequence[NistSegment]], path: Path) -> None:
    """Refuse a file whose words overlap, if each of its durations could be the word's end."""
    for word in chain.from_iterable(channels):
        if round(word.end_s - word.start_s, 6) < round(word.start_s, 6):
            return
    for word, following in chain.from_iterable(map(pairwise, channels)):
        if word.end_s > following.start_s + _OVERLAP_S:
            raise RequestError(
                f"In {path}, the word {word.text!r} of {word.recording} ends at {word.end_s:g} s, "
                f"but the next word starts at {following.start_s:g} s. The fourth column seems to "
                "hold each word's end. Give each word's start and duration, in seconds."
            )


def _own_channel(
    channels: Mapping[str, list[NistSegment]], clip: Clip, *, names_clip: bool
) -> list[NistSegment]:
    """Return the lines of the clip's channel, or of all channels if the clip names none."""
    utterance = clip.utterance
    index = utterance.side if utterance.channel is None else utterance.channel
    if len(channels) == 1 and (index is None or names_clip):
        return next(iter(channels.values()))
    if index is None:
        return sorted(chain.from_iterable(channels.values()), key=_midpoint_s)
    return channels.get(chr(ord("A") + index), [])


def _words_within(
    lines: Sequence[NistSegment], clip: Clip, *, offset_s: float, path: Path
) -> list[Word]:
    """Return the words whose midpoints lie in the clip, which starts at `offset_s` in the file."""
    counts_from_recording = offset_s > 0 or clip.start == 0
    recording_s = clip.recording.frames / clip.recording.rate
    audio_s = recording_s if counts_from_recording else clip.duration_s
    if lines and (last := lines[-1]).end_s > audio_s + _OVERHANG_S:
        raise RequestError(
            f"In {path}, the word {last.text!r} of {last.recording} ends at {last.end_s:g} s, but "
            f"the audio lasts {audio_s:.2f} s. Give each word's start and duration, in seconds."
        )
    first, stop = (
        bisect_left(lines, edge_s, key=_midpoint_s)
        for edge_s in (offset_s, offset_s + clip.duration_s)
    )
    return [Word(w.text, w.start_s - offset_s, w.end_s - offset_s) for w in lines[first:stop]]


def _midpoint_s(word: NistSegment) -> float:
    return (word.start_s + word.end_s) / 2
