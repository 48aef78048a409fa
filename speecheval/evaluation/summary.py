"""Compute a run's scores, speed figures and output files from the results of its batches.

This module does not run the model or write anything. It does read audio, to look for missed speech
and for silent utterances.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, cast

from speecheval.architectures.model import SpeechModel
from speecheval.console import log
from speecheval.corpus.audio.recording import RESAMPLER
from speecheval.corpus.corpus import Corpus
from speecheval.errors import SpeechevalError
from speecheval.evaluation.failed_requests import describe_requests
from speecheval.evaluation.faults import fault_columns, with_faults
from speecheval.evaluation.joining import Joined, join_parts, join_texts
from speecheval.evaluation.long_audio import describe_long_audio
from speecheval.evaluation.records import BatchRecord, Conditions, Measurement, ShardOutcome
from speecheval.evaluation.scenarios.base import Observations, Scenario
from speecheval.io.nist import Word
from speecheval.measure.timings import Pass, batch_records, covered_s, median_pass, speed_columns
from speecheval.results.run_files import run_files
from speecheval.results.schema import Row
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.score import Scoring, score

# The other fields of `Conditions` become the columns of the same names.
_NOT_COLUMNS = ("decoding", "engine_hash", "shared_hotwords_hash", "batches", "plan_hash")


@dataclass(frozen=True)
class Summary:
    """What is stored for a run: its results.csv columns, run.json metadata, and files by name."""

    row: Row
    metadata: Mapping[str, Any]
    files: Mapping[str, str]


def summarize(
    corpus: Corpus,
    model: SpeechModel,
    scoring: Scoring,
    shards: Sequence[Measurement],
    timestamps: bool = False,
    *,
    scenario: Scenario,
    timed: bool = True,
) -> Summary:
    """Score the shards' transcripts. If `timed` is false, leave out all time and memory figures."""
    conditions, first = _shared_conditions(shards), shards[0].outcome
    outcomes = [shard.outcome for shard in shards]
    records = [record for shard in shards for record in shard.records]
    passes = _passes(records, conditions, model, max(each.segment_wall_s for each in outcomes))
    reported = median_pass(passes)
    hyps = passes[reported].transcripts
    unsteady = sum(any(p.transcripts[name] != text for p in passes) for name, text in hyps.items())
    if unsteady:
        log.warning("%d transcripts differ between passes; the median pass's are kept.", unsteady)
    transcripts = corpus.transcripts(hyps)
    reported_records = sorted((r for r in records if r.repeat == reported), key=lambda r: r.index)
    joined = join_parts(reported_records, model)
    hypotheses = {name: each.hypothesis for name, each in joined.items()}
    long_audio = describe_long_audio(
        corpus, model, joined, find_missed=scenario.finds_missed_speech
    )
    if timestamps:
        transcripts = _with_words(transcripts, joined, model, corpus)
    # Only a decoder that generates text reports truncation, and only it can have these faults.
    can_have_faults = any(each.truncated is not None for each in hypotheses.values())
    if can_have_faults:
        transcripts = with_faults(transcripts, hypotheses, corpus, scoring.normalizer)
    segments, transcripts = transcripts, corpus.join(transcripts)
    accuracy = score(transcripts, scoring.normalizer, scoring.metric)
    durations_s = {name: clip.duration_s for name, clip in corpus.model_inputs.items()}
    audio_s = sum((durations_s | dict(first.cut)).values())
    resumed_batches = sum(shard.resumed_batches for shard in shards)
    row = Row(
        model_path=model.path,
        model_hash=model.digest,
        device=first.device and ",".join(sorted({str(each.device) for each in outcomes})),
        threads=first.threads,
        shards=len(shards),
        resumed=resumed_batches > 0,
        normalizer=scoring.normalizer.label,
        data_hash=corpus.digest,
        utterances=len(transcripts),
        unlabelled=sum(each.text is None for each in transcripts),
        mixed_down=sum(clip.is_mixed for clip in corpus.clips.values()),
        skipped=len(corpus.skipped),
        chunked=len(first.chunked),
        overflow=first.overflow,
        cut=len(first.cut),
        dropped_pause_s=long_audio.dropped_pause_s,
        missed_speech_s=long_audio.missed_speech_s,
        audio_s=audio_s,
        padding_safe=first.padding_probe["safe"] if first.padding_probe else None,
    )
    row |= cast(Row, {k: v for k, v in asdict(conditions).items() if k not in _NOT_COLUMNS})
    if corpus.perturbed:
        row |= cast(Row, corpus.perturbed.columns())
    if accuracy:
        row |= cast(Row, accuracy.columns())
    times_batches = timed and scenario.times_batches
    if times_batches:
        row |= cast(Row, speed_columns(passes, audio_s))
    if timed:
        row |= _resource_columns(outcomes)
    if resumed_batches:  # The largest batch runs first, so it was probably not among the rest.
        row |= Row(first_batch_ms=None, peak_rss_mb=None, peak_gpu_mb=None)
    if can_have_faults:
        row |= cast(Row, fault_columns(transcripts, accuracy))
    request_columns, failures = describe_requests(reported_records, model)
    row |= request_columns
    own = scenario.summarize(
        Observations(
            log=[line for record in reported_records for line in record.log],
            untimed_log=[line for outcome in outcomes for line in outcome.untimed_log],
            corpus=corpus,
            model=model,
            normalizer=scoring.normalizer,
        )
    )
    row |= own.columns
    interval = accuracy and accuracy.interval
    metadata: dict[str, Any] = {
        "machine": first.machine,
        "versions": first.versions,
        "model_revision": model.revision,
        "model_files_hash": model.files_digest,
        "front_end": asdict(model.front_end) if model.front_end else None,
        "decoding": conditions.decoding,
        "unordered_data_hash": corpus.unordered_digest,
        "audio_hash": corpus.audio_digest,
        "resampler": RESAMPLER,
        "interval": interval and {"drawn_by": interval.unit, "units": interval.units},
        "passes_s": [each.timed_s for each in passes] if times_batches else [],
        "chunked": first.chunked,
        "cut": first.cut,
        "engine_hash": conditions.engine_hash,
        "shared_hotwords_hash": conditions.shared_hotwords_hash,
        "padding_probe": first.padding_probe,
        "output_errors": [
            max(each) for each in zip(*(o.output_errors for o in outcomes), strict=True)
        ],
        "resumed_batches": resumed_batches,
        "shards": [_describe_shard(shard) for shard in shards] if len(shards) > 1 else None,
    }
    if own.lines or own.details:
        metadata["scenario"] = {"summary": list(own.lines), **own.details}
    batches = batch_records(passes, model.sample_rate) if times_batches else []
    files = run_files(
        corpus,
        segments,
        normalizer=scoring.normalizer,
        score=accuracy,
        batches=batches,
        extra_fields=long_audio.utterance_fields,
    )
    return Summary(row, metadata, {**files, **first.files, **failures, **own.files})


def _resource_columns(outcomes: Sequence[ShardOutcome]) -> Row:
    first = outcomes[0]
    return Row(
        setup_s=max(each.setup_s for each in outcomes),
        first_batch_ms=first.first_batch_ms,
        peak_rss_mb=max(each.peak_rss_mb for each in outcomes),
        peak_gpu_mb=first.peak_gpu_mb and max(each.peak_gpu_mb or 0 for each in outcomes),
    )


def _shared_conditions(shards: Sequence[Measurement]) -> Conditions:
    """Return the runtime, device type and other conditions that all shards ran under.

    Raise if the shards differ, because they are merged into a single row of results.
    """
    for name in (field.name for field in fields(Conditions)):
        values = sorted({str(getattr(shard.conditions, name)) for shard in shards})
        # Machines with separate caches each build an engine, and no two builds are identical.
        if len(values) > 1 and name != "engine_hash":
            raise SpeechevalError(
                f"The shards cannot be merged, as their {name} differs: {' and '.join(values)}. "
                "Run them on one kind of machine, in one environment."
            )
    return shards[0].conditions


def _passes(
    records: Iterable[BatchRecord],
    conditions: Conditions,
    model: SpeechModel,
    segment_wall_s: float,
) -> list[Pass]:
    """Group the batch records by repeat, and return one `Pass` over the corpus for each repeat.

    `segment_wall_s`, the time taken once to find pauses in long audio, is added to every pass.
    """
    by_repeat = defaultdict(list)
    for record in sorted(records, key=lambda each: (each.repeat, each.index)):
        by_repeat[record.repeat].append(record)
    passes = []
    for members in by_repeat.values() or [[]]:
        if [record.index for record in members] != list(range(conditions.batches)):
            raise SpeechevalError(
                f"A pass has {len(members)} records for the plan's {conditions.batches} batches."
            )
        wall_s = segment_wall_s + covered_s(record.span for record in members)
        timings = [record.timing for record in members]
        passes.append(Pass(join_texts(members, model), timings, wall_s, _contention(members)))
    return passes


def _contention(records: Sequence[BatchRecord]) -> float | None:
    lost = [record.lost_s for record in records if record.lost_s is not None]
    elapsed_s = sum(record.span[1] - record.span[0] for record in records)
    return min(1.0, sum(lost) / elapsed_s) if lost and elapsed_s else None


def _with_words(
    transcripts: Sequence[Transcript],
    joined: Mapping[str, Joined],
    model: SpeechModel,
    corpus: Corpus,
) -> list[Transcript]:
    def words(each: Transcript) -> list[Word]:
        duration_s = corpus.model_inputs[each.id].duration_s
        return joined[each.id].words(model, duration_s) if each.id in joined else []

    return [replace(each, words=words(each)) for each in transcripts]


def _describe_shard(shard: Measurement) -> dict[str, Any]:
    return {
        "host": shard.outcome.machine["host"],
        "device": shard.outcome.device,
        "batches": len(shard.records),
        "resumed_batches": shard.resumed_batches,
        "wall_s": covered_s(record.span for record in shard.records),
    }
