"""Turn a streaming run's events into its columns, its files and the lines that it prints."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, cast

from speecheval.console import counted, log
from speecheval.evaluation.scenarios.base import Observations, ScenarioSummary
from speecheval.evaluation.scenarios.streaming.columns import latency_columns, latency_samples_s
from speecheval.evaluation.scenarios.streaming.measures import (
    Latencies,
    backlogs_s,
    keeps_up,
    measure_streams,
)
from speecheval.evaluation.scenarios.streaming.word_times import WordTimes
from speecheval.results.events import Event, by_utterance
from speecheval.results.run_files import json_lines
from speecheval.results.schema import Row
from speecheval.results.text_tables import text_table
from speecheval.scoring.text.writing_systems import join_words

_WIDTH = 100
_SOURCE_NOTES = {
    "ctm": "Latencies are relative to the word times in the CTM file.",
    "own": "Latencies are relative to the model's own offline word times. For times that are "
    "independent of the model, set scenario.word_times to a CTM file.",
    None: "Latencies need word times, which this model does not give. Set scenario.word_times to a "
    "CTM file.",
}


def summarize_streams(
    events: Sequence[Event], word_times: WordTimes, observations: Observations, settings: Row
) -> ScenarioSummary:
    """Measure every utterance. `settings` has `chunk_s`, `right_s`, `clock` and `word_times`."""
    logged = by_utterance(events)
    streams = {name: logged.get(name, []) for name in observations.corpus.clips}
    finals = {name: _final_text(own) for name, own in streams.items()}
    transcripts = observations.corpus.transcripts(finals)
    utterances = measure_streams(transcripts, streams, word_times, observations.normalizer)
    columns: dict[str, Any] = dict(settings)
    columns |= latency_columns(utterances, has_word_times=bool(settings["word_times"]))
    if settings["clock"] != "ideal":
        columns |= _backlog_columns(streams, columns["chunk_s"], columns["right_s"] or 0.0)
    if settings["word_times"] == "ctm":
        _warn_of_untimed(utterances)
    files = {
        "events.jsonl": json_lines(asdict(event) for each in streams.values() for event in each),
        "latencies.jsonl": json_lines(map(asdict, utterances)),
    }
    if settings["word_times"]:
        files["word_times.jsonl"] = json_lines(
            {"id": name, "words": list(map(asdict, word_times.get(name, ())))} for name in streams
        )
    return ScenarioSummary(cast(Row, columns), files, _lines(columns, utterances))


def _final_text(events: Iterable[Event]) -> str:
    words: list[str] = []
    for event in events:
        words[event.kept :] = event.added
    return join_words(words)


def _backlog_columns(streams: Mapping[str, Sequence[Event]], chunk_s: float, right_s: float) -> Row:
    waits_s = [wait_s for events in streams.values() for wait_s in backlogs_s(events)]
    columns = Row(
        keeps_up=keeps_up(streams.values(), chunk_s=chunk_s, right_s=right_s),
        backlog_max_ms=1000 * max(waits_s) if waits_s else None,
    )
    if columns["keeps_up"] is False:
        log.warning(
            "The model cannot keep up with chunks of %g s, so its delay grows with the length of "
            "the audio. Use longer chunks, less context or a faster runtime.",
            chunk_s,
        )
    return columns


def _warn_of_untimed(utterances: Sequence[Latencies]) -> None:
    spoken = [each for each in utterances if each.words]
    if untimed := [each.id for each in spoken if all(word.end is None for word in each.words)]:
        log.warning(
            "scenario.word_times has no reference word of %s, such as %s. The latencies leave "
            "these out.",
            counted(len(untimed), "utterance"),
            untimed[0],
        )


def _lines(columns: Mapping[str, Any], utterances: Sequence[Latencies]) -> list[str]:
    samples_s = latency_samples_s(utterances)
    words = sum(len(each.words) for each in utterances)
    table = [["latency", "p50 ms", "p95 ms", "measured on"]]
    for name, values_s in samples_s.items():
        total = (
            counted(words, "word")
            if name == "emission_delay"
            else counted(len(utterances), "utterance")
        )
        if values_s:
            figures = [f"{columns[f'{name}_p{percentile}_ms']:,.0f}" for percentile in (50, 95)]
            table.append([name.replace("_", " "), *figures, f"{len(values_s):,} of {total}"])
    lines = ["", f"Streamed in chunks of {columns['chunk_s']:g} s, on the {columns['clock']} clock"]
    if len(table) > 1:
        lines.append(text_table(table))
    notes = [_SOURCE_NOTES[columns["word_times"]]]
    if columns["word_times"] and not any(samples_s.values()):
        notes.append("No latency was measured, because no correct word has a time.")
    if columns["instability"] is not None:
        erased = counted(sum(each.erased_words for each in utterances), "word")
        final = sum(each.final_words for each in utterances)
        notes.append(
            f"Instability {columns['instability']:.3f}: {erased} erased for {final:,} final."
        )
    if columns.get("keeps_up") is False:
        waited = columns["backlog_max_ms"]
        backlog = f": a chunk waited up to {waited:,.0f} ms" if waited else ""
        notes.append(f"The model cannot keep up, and its delay grows with the audio{backlog}.")
    return [*lines, *(textwrap.fill(note, _WIDTH) for note in notes), ""]
