"""Scores a stored run's transcripts again, with another normaliser or other references."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

import msgspec

from speecheval.compare.grid import given_name
from speecheval.compare.references import (
    NewReferences,
    ReferenceFile,
    match_references,
    read_reference_files,
)
from speecheval.compare.stored_normalizer import stored_normalizer
from speecheval.compare.stored_texts import StoredUtterance, read_utterances
from speecheval.config.member import Member
from speecheval.evaluation.faults import fault_columns
from speecheval.evaluation.scenarios.streaming.columns import latency_columns
from speecheval.evaluation.scenarios.streaming.measures import measure_streams
from speecheval.io.files import compute_digest
from speecheval.results.formatting import round_measurements
from speecheval.results.rescored import RescoredRun
from speecheval.results.run import Run
from speecheval.results.run_files import scored_fields
from speecheval.results.scenarios import is_streaming
from speecheval.results.schema import Row
from speecheval.scoring.alignment import Transcript, normalize
from speecheval.scoring.analysis.faults import find_faults
from speecheval.scoring.error_counts import Counts
from speecheval.scoring.formats.texts import Texts
from speecheval.scoring.matching.by_id import OnMismatch
from speecheval.scoring.matching.files import TranscriptReader
from speecheval.scoring.normalizers import Normalizer, basic, has_language_rules
from speecheval.scoring.score import score


@dataclass(frozen=True)
class Rescoring:
    """References, a normaliser and speakers to use in place of those that the runs stored."""

    references: Sequence[ReferenceFile] = ()
    normalizer: Member | None = None
    on_mismatch: OnMismatch = "fail"
    speakers: Mapping[str, str] | None = None

    @property
    def reference_texts(self) -> list[Texts]:
        return [file.texts for file in self.references]

    def input_files(self) -> list[Path]:
        """Return the files of references and replacements that were read."""
        files = [file for texts in self.reference_texts for file in texts.files]
        rules = self.chosen_normalizer.replacements if self.chosen_normalizer else None
        return [*files, rules.path] if rules else files

    @cached_property
    def chosen_normalizer(self) -> Normalizer | None:
        return self.normalizer.build() if self.normalizer else None


@dataclass(frozen=True)
class RescoringKeys:
    """The config keys with which a command is told to score stored transcripts again."""

    ref: str | None = None
    normalizer: dict[str, object] | None = None
    on_mismatch: OnMismatch = "fail"

    def read(self, reader: TranscriptReader) -> Rescoring:
        return Rescoring(
            references=read_reference_files(self.ref, reader),
            normalizer=Member("normalizer", self.normalizer) if self.normalizer else None,
            on_mismatch=self.on_mismatch,
        )


class Rescorer:
    """Applies a Rescoring to the runs on the test sets of `runs`."""

    def __init__(self, rescoring: Rescoring, runs: Sequence[Run]) -> None:
        self._references = match_references(rescoring.references, runs, rescoring.on_mismatch)
        self._normalizer = rescoring.chosen_normalizer
        self._with_language = _normalizers_with_language(rescoring, runs)

    def rescore(self, run: Run) -> Run:
        """Return `run` with new scores, or `run` itself if nothing changes for its test set."""
        normalizer = self.normalizer(run)
        references = self._references.get(run.row["data_hash"])
        if not (normalizer or references):
            return run
        return _rescored(run, normalizer or stored_normalizer(run), references)

    def normalizer(self, run: Run) -> Normalizer | None:
        """Return the normaliser that the user chose, as it applies to the test set of `run`."""
        return self._with_language.get(run.row["data_hash"], self._normalizer)

    def transcripts(self, run: Run) -> list[Transcript]:
        """Return a run's transcripts, with the new references if its test set has some."""
        references = self._references.get(run.row["data_hash"])
        return [each.transcript for each in read_utterances(run, references)]


def _normalizers_with_language(rescoring: Rescoring, runs: Sequence[Run]) -> dict[str, Normalizer]:
    """Give `normalizer=basic` the language of each named test set, as a run of a suite does.

    The result is keyed by `data_hash`. It is empty if the user set `normalizer.language`.
    """
    config, chosen = rescoring.normalizer, rescoring.chosen_normalizer
    if not (config and chosen) or config.get("language") or chosen.function is not basic:
        return {}
    languages = {
        run.row["data_hash"]: run.row["language"]
        for run in runs
        if given_name(run) and has_language_rules(str(run.row["language"]))
    }
    return {key: config.with_keys(language=each).build() for key, each in languages.items()}


def _rescored(run: Run, normalizer: Normalizer, references: NewReferences | None) -> RescoredRun:
    """Compute every column and utterance field that a new run would store differently."""
    stored = read_utterances(run, references)
    has_faults = any(each.transcript.faults is not None for each in stored)
    transcripts = [
        _with_faults(each, normalizer) if has_faults else each.transcript for each in stored
    ]
    accuracy = score(transcripts, normalizer, run.record["config"].get("metric") or "auto")

    row = {**run.record["row"], "mer": None, "mer_low": None, "mer_high": None}
    row |= {"normalizer": normalizer.label, "unlabelled": sum(t.text is None for t in transcripts)}
    if accuracy:
        row |= accuracy.columns()
    if has_faults:
        row |= fault_columns(transcripts, accuracy)
    if is_streaming(run.row):
        row |= round_measurements(_streaming_columns(run, stored, normalizer))
    record = run.record.copy()
    record["row"] = cast(Row, row)
    interval = accuracy.interval if accuracy else None
    record["interval"] = {"drawn_by": interval.unit, "units": interval.units} if interval else None
    if references and (audio_hash := record.get("audio_hash")):
        # Runs from before and after the references were corrected are now on the same data.
        texts = sorted((each.id, each.text) for each in transcripts)
        record["unordered_data_hash"] = compute_digest([audio_hash, texts])

    new_fields = scored_fields(transcripts, normalizer, accuracy)
    utterances = [
        {name: value for name, value in old.fields.items() if name not in Counts._fields}
        | {"text": each.text, "speaker": each.speaker, "sclite": each.uses_notation, **new}
        for old, each, new in zip(stored, transcripts, new_fields, strict=True)
    ]
    return RescoredRun(
        run.folder,
        record,
        run.files,
        normalizer=normalizer,
        stored_label=run.row["normalizer"],
        references=references.source if references else None,
        utterances_json=msgspec.json.encode(utterances),
    )


def _streaming_columns(
    run: Run, utterances: Sequence[StoredUtterance], normalizer: Normalizer
) -> dict[str, float | None]:
    """Measure the latencies again, leaving out the utterances that are no longer scored."""
    streams = [part for each in utterances if not each.has_lost_reference for part in each.parts]
    latencies = measure_streams(streams, run.events(), run.word_times(), normalizer)
    return latency_columns(latencies, has_word_times=bool(run.row["word_times"]))


def _with_faults(utterance: StoredUtterance, normalizer: Normalizer) -> Transcript:
    """Look for loops and for text on silence again, because both depend on the normalised texts.

    Whether audio without a reference is silent, and whether the model hit its length limit, cannot
    be told from the texts. The stored faults answer those two questions.
    """
    stored, faults = utterance.transcript.faults or (), []
    for part in utterance.parts:
        words = normalize(part, normalizer)
        reference = None if part.text is None else words.reference
        faults += find_faults(
            words.hypothesis,
            reference,
            truncated="length_limit" in stored,
            is_silent="text_on_silence" in stored if reference is None else not reference,
        )
    return replace(utterance.transcript, faults=list(dict.fromkeys(faults)))
