"""Warnings about a corpus that can be evaluated, but perhaps not as the user intends."""

from collections.abc import Sequence

from speecheval.console import counted, log
from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.utterance import Utterance
from speecheval.scoring.sclite_notation import log_notation_use


def log_notices(corpus: Corpus) -> None:
    clips, scored = list(corpus.clips.values()), corpus.join(corpus.transcripts({}))
    log_notation_use((each.text or "", each.sclite) for each in scored)
    _warn_of(
        [clip for clip in clips if clip.is_mixed],
        "have several channels and name none, so the channels are mixed down to one. "
        "data.channel selects a channel.",
    )
    _warn_of(
        [clip for clip in clips if clip.utterance.first_channel and clip.recording.channels > 1],
        "have several channels and name none, so the first channel is used, as in Kaldi. "
        "data.channel selects another.",
    )
    _warn_of_shared_audio(clips)
    if corpus.groups:
        log.info("Scoring %s as %s.", counted(len(clips), "segment"), counted(len(scored), "group"))
    if corpus.skipped:
        skipped = counted(len(corpus.skipped), "utterance")
        log.warning("Skipping %s; the run's skipped.jsonl says why.", skipped)
    unlabelled = [each.id for each in scored if each.text is None]
    if 0 < len(unlabelled) < len(scored):
        log.warning(
            "%d of %d utterances, such as %s, have no reference. They are transcribed and "
            "timed, but do not count towards the error rates.",
            len(unlabelled),
            len(scored),
            unlabelled[0] if corpus.groups else corpus.clips[unlabelled[0]].utterance.where,
        )
    _warn_of(
        [clip for clip in clips if clip.utterance.offset_s is None and not clip.is_whole],
        "give a duration shorter than their file, so the rest of the file is not used.",
    )


def _warn_of(clips: Sequence[Clip], what: str) -> None:
    if clips:
        log.warning("%d utterances, such as %s, %s", len(clips), clips[0].utterance.where, what)


def _warn_of_shared_audio(clips: Sequence[Clip]) -> None:
    """Warn of different references for the same audio, a sign that segment times were not read."""
    first_seen: dict[object, Utterance] = {}
    for clip in clips:
        utterance = clip.utterance
        place = utterance.audio_key, utterance.track, utterance.channel, clip.start, clip.frames
        first = first_seen.setdefault(place, utterance)
        if first.text != utterance.text:
            log.warning(
                "%s and %s have the very same audio and different references. If they are "
                "segments or sides of a call, their times or channels were not read.",
                first.where,
                utterance.where,
            )
            return
