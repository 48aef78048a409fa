"""STM, CTM and SegLST files, matched by time where both sides have it, and else by recording."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from speecheval.console import log
from speecheval.io.nist import Segment, Word
from speecheval.scoring.matching import Line, Texts
from speecheval.scoring.normalizers import is_unscored

Side = tuple[str, str]  # A recording and a channel.
Timed = Mapping[Side, Sequence[tuple[Segment, Line]]]


def share_times(ref: Texts | None, hyps: Sequence[Texts]) -> tuple[Texts | None, Sequence[Texts]]:
    """Bring the references and the hypotheses to the same utterances."""
    every = [each for each in (ref, *hyps) if each]
    if not any(map(_is_timed, every)):
        return ref, hyps
    if ref and _is_timed(ref) and ref.format != "ctm":
        matched = [_in_segments(ref, hyp) for hyp in hyps]
        if None not in matched:
            return ref, [each for each in matched if each]
    elif all(each.format != "ctm" and each.lines.keys() & every[0].lines.keys() for each in every):
        return ref, hyps
    log.info("Scoring each recording as one utterance, since the files share no segments.")
    timed = [_by_side(each) for each in every]
    if ref:
        _warn_of_overlap(timed[0])
    sides = {side for each in timed for side in each}
    ignored = {
        side: [segment for segment, line in entries if is_unscored(line.text)]
        for side, entries in (_by_side(ref) if ref else {}).items()
    }
    if any(ignored.values()) and any(hyp.format != "ctm" for hyp in hyps):
        log.warning(
            "Only a CTM file's word times can leave out exactly the stretches to be ignored."
        )
    joined = [
        _joined(each, own, sides, ignored) if own else each
        for each, own in zip(every, timed, strict=True)
    ]
    return (joined[0], joined[1:]) if ref else (None, joined)


def _is_timed(texts: Texts) -> bool:
    return texts.format in ("stm", "ctm") or any(line.segment for line in texts.lines.values())


def _warn_of_overlap(references: Timed) -> None:
    overlapped = [
        recording
        for (recording, _), entries in references.items()
        for (earlier, _), (later, _) in pairwise(entries)
        if later.speaker != earlier.speaker and later.start_s < earlier.end_s - 0.1
    ]
    if overlapped:
        log.warning(
            "Speakers overlap in %s. Their segments are joined in order of start time, so this is "
            "the plain WER, which can exceed MeetEval's cpWER or ORC-WER.",
            overlapped[0],
        )


def _by_side(texts: Texts) -> Timed:
    sides = defaultdict(list)
    from_zero = any(line.segment and line.segment.channel == "0" for line in texts.lines.values())
    letters = {"0": "A", "1": "B"} if from_zero else {"1": "A", "2": "B"}
    for line in texts.lines.values():
        if segment := line.segment:
            channel = segment.channel.upper()
            sides[segment.recording, letters.get(channel, channel)].append((segment, line))
    return {side: sorted(entries, key=lambda e: e[0].start_s) for side, entries in sides.items()}


def _in_segments(ref: Texts, hyp: Texts) -> Texts | None:
    """Give each of the reference's segments its hypothesis, or return None if none fits."""
    if not _is_timed(hyp):
        return hyp if hyp.lines.keys() & ref.lines.keys() else None
    references, lines = _by_side(ref), {}
    for side, entries in _by_side(hyp).items():
        if side not in references:
            lines["-".join(side)] = replace(entries[0][1], id="-".join(side))
            continue
        segments = [segment for segment, _ in references[side]]
        places = (
            _by_midpoint(segments, entries) if hyp.format == "ctm" else _by_span(segments, entries)
        )
        if places is None:
            return None
        found = defaultdict(list)
        for place, (segment, _) in zip(places, entries, strict=True):
            found[place].append(segment)
        for place, (_, line) in enumerate(references[side]):
            if hyp.format == "ctm" or place in found:
                text = " ".join(segment.text for segment in found[place])
                words = _words(found[place]) if hyp.format == "ctm" else None
                lines[line.id] = Line(hyp.name, line.id, text, words=words)
    return Texts(hyp.name, lines)


def _by_midpoint(segments: Sequence[Segment], words: Sequence[tuple[Segment, Line]]) -> list[int]:
    """As in sclite, a word goes to the first segment to end after its midpoint, or the last."""
    if any(later.start_s < earlier.end_s - 0.1 for earlier, later in pairwise(segments)):
        log.warning(
            "Segments of %s overlap, and words there go to the earlier.", segments[0].recording
        )
    ends = list(accumulate((segment.end_s for segment in segments), max))
    return [min(bisect_right(ends, _midpoint(word)), len(ends) - 1) for word, _ in words]


def _by_span(
    segments: Sequence[Segment], others: Sequence[tuple[Segment, Line]]
) -> list[int] | None:
    def span(segment: Segment) -> tuple[float, float]:
        return round(segment.start_s, 2), round(segment.end_s, 2)

    places = {span(segment): place for place, segment in enumerate(segments)}
    places_by_speaker = {(span(s), s.speaker): place for place, s in enumerate(segments)}
    if any(span(segment) not in places for segment, _ in others):
        return None
    return [places_by_speaker.get((span(s), s.speaker), places[span(s)]) for s, _ in others]


def _joined(
    texts: Texts, timed: Timed, sides: set[Side], ignored: Mapping[Side, Sequence[Segment]]
) -> Texts:
    """A recording is named by its file, and with its channel if it has several."""
    channels = Counter(recording for recording, _ in sides)
    lines = {}
    for side, entries in timed.items():
        name = side[0] if channels[side[0]] == 1 else "-".join(side)
        kept = [
            segment
            for segment, line in entries
            if not is_unscored(line.text)
            and not any(s.start_s <= _midpoint(segment) < s.end_s for s in ignored.get(side, ()))
        ]
        first, text = entries[0][1], " ".join(segment.text for segment in kept)
        words = _words(kept) if texts.format == "ctm" else None
        lines[name] = Line(first.origin, name, text, sclite=first.sclite, words=words)
    return replace(texts, lines=lines)


def _words(segments: Sequence[Segment]) -> list[Word]:
    return [Word(each.text, each.start_s, each.end_s) for each in segments]


def _midpoint(segment: Segment) -> float:
    return (segment.start_s + segment.end_s) / 2
