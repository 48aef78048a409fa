"""The files of a run folder, other than run.json."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speecheval.corpus.clip import Clip
from speecheval.corpus.corpus import Corpus
from speecheval.corpus.groups import join_missed_speech
from speecheval.io.csv_text import csv_text
from speecheval.io.ids import plain_id
from speecheval.io.nist import ctm_line
from speecheval.results.secrets import mask_corpus_urls
from speecheval.scoring.alignment import Transcript, normalize
from speecheval.scoring.normalizers import Normalizer
from speecheval.scoring.score import Score


def run_files(
    corpus: Corpus,
    segments: Sequence[Transcript],
    *,
    normalizer: Normalizer,
    score: Score | None,
    batches: Sequence[Mapping[str, Any]],
    extra_fields: Mapping[str, Mapping[str, Any]],
) -> dict[str, str]:
    """Return the content of each file, by name.

    `segments` are what the model transcribed, which `data.group_by` joins for scoring.
    `extra_fields` are stored with the segment whose id they are under.
    """
    transcripts = corpus.join(segments)
    extra = join_missed_speech(corpus.groups, extra_fields) if corpus.groups else extra_fields
    scored = scored_fields(transcripts, normalizer, score)
    utterances = (
        {
            "id": each.id,
            **corpus.audio_fields(each.id),
            **_texts(each),
            **counts,
            **extra.get(each.id, {}),
        }
        for each, counts in zip(transcripts, scored, strict=True)
    )
    files = {
        "utterances.jsonl": _json_lines(utterances),
        "hyp.txt": "".join(f"{plain_id(t.id)} {t.pred_text}".rstrip() + "\n" for t in transcripts),
        "batches.csv": _table(batches),
        "skipped.jsonl": _json_lines(mask_corpus_urls(asdict(each)) for each in corpus.skipped),
        **(breakdown_files(score) if score else {}),
    }
    files = {name: content for name, content in files.items() if content}
    if corpus.groups:
        files["segments.jsonl"] = _json_lines(
            {
                "id": each.id,
                **corpus.clips[each.id].audio_fields(),
                **_texts(each),
                **extra_fields.get(each.id, {}),
            }
            for each in segments
        )
    if segments[0].words is not None:
        files["hyp.ctm"] = _ctm(corpus, segments)
    return files


def _texts(transcript: Transcript) -> dict[str, str | None]:
    return {
        "speaker": transcript.speaker,
        "text": transcript.text,
        "pred_text": transcript.pred_text,
    }


def _ctm(corpus: Corpus, transcripts: Sequence[Transcript]) -> str:
    """Segments go under their recording's name and times, as an STM file has them.

    Where every utterance is a whole file, or files share a name, each goes under its own id.
    """
    clips = corpus.clips
    files = {
        clip.utterance.audio for clip in clips.values() if isinstance(clip.utterance.audio, Path)
    }
    by_recording = (
        any(map(_is_segment, clips.values()))
        and all(isinstance(clip.utterance.audio, Path) for clip in clips.values())
        and len({file.stem for file in files}) == len(files)
    )
    entries = []
    for each in transcripts:
        clip = clips[each.id]
        place = plain_id(each.id), "A", 0.0
        if by_recording:
            own = clip.utterance
            side = chr(ord("A") + (own.channel or own.side or 0))
            place = plain_id(Path(str(own.audio)).stem), side, clip.start / clip.recording.rate
        entries += [(*place, word) for word in each.words or ()]
    entries.sort(key=lambda entry: (*entry[:2], entry[2] + entry[3].start))
    return "".join(ctm_line(name, side, word, offset_s) for name, side, offset_s, word in entries)


def _is_segment(clip: Clip) -> bool:
    """An STM file's line is one even where it spans its whole recording."""
    return clip.utterance.sclite or (clip.utterance.offset_s is not None and not clip.is_whole)


def scored_fields(
    transcripts: Sequence[Transcript], normalizer: Normalizer, score: Score | None
) -> Iterator[dict[str, Any]]:
    """Yield each utterance's counts, and its texts as they were scored.

    With those stored, comparing runs needs nobody's normaliser.
    """
    counts = iter(score.counts if score else ())
    for each in transcripts:
        labelled = each.text is not None
        words = normalize(each, normalizer)
        yield {
            **(next(counts)._asdict() if labelled else {}),
            "normalized_text": " ".join(words.reference) if labelled else None,
            "normalized_pred_text": " ".join(words.hypothesis),
            **({"meta": mask_corpus_urls(_plain(each.meta))} if each.meta else {}),
            **({} if each.words is None else {"words": [asdict(word) for word in each.words]}),
            **({} if each.faults is None else {"faults": each.faults}),
            **({"detected_language": each.detected_language} if each.detected_language else {}),
            **({"sclite": True} if each.uses_notation else {}),
        }


def breakdown_files(score: Score) -> dict[str, str]:
    return {
        "speakers.csv": _table(score.by_speaker()),
        "lengths.csv": _table(score.by_length()),
        "confusions.csv": _table(score.commonest_confusions()),
        "worst.txt": score.worst(),
    }


def _json_lines(records: Iterable[Mapping[str, Any]]) -> str:
    text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    # Some readers take these for line ends, and JSON does not escape them.
    return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)


def _plain(value: Any) -> Any:
    """Convert what `meta` may hold and JSON cannot, such as an array, a date or NaN."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, int | float | None):
        return None if isinstance(value, float) and not math.isfinite(value) else value
    return str(value).encode(errors="backslashreplace").decode()


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    return csv_text(rows, list(rows[0])) if rows else ""
