"""The methods paragraphs on streaming and on load tests."""

import re
from collections.abc import Iterator, Sequence

from speecheval.report.methods.wording import in_runs, in_which_runs, values_of
from speecheval.report.study import Entry, Study
from speecheval.results.formatting import joined
from speecheval.results.run import Run
from speecheval.results.scenarios import describe_limit, is_load_test, is_streaming
from speecheval.results.selectors import setting

_CLOCKS = {
    "ideal": "the clock was ideal, so computing took no time",
    "simulated": "the clock was simulated: a chunk's measured computing time began when its audio "
    "had arrived and the previous chunk was done",
    "realtime": "the audio was sent in real time",
}
_WORD_TIMES = {
    "ctm": "the words' times in the audio came from a reference CTM file",
    "own": "the words' times in the audio came from the model's own offline transcript, so the "
    "latencies are relative to those times",
}


def describe_streaming(study: Study) -> Iterator[str]:
    entries = [entry for entry in study.entries if is_streaming(entry.row)]
    if not entries:
        return
    runs = [entry.run for entry in entries]
    chunks = f"each utterance was streamed in chunks of {values_of(runs, 'chunk_s')} s"
    yield in_runs(entries, study.entries, chunks)
    yield from in_which_runs(entries, _how_streamed)
    if any(run.row["emission_delay_p50_ms"] is not None for run in runs):
        yield (
            "A correct word's emission delay runs from the word's end in the audio to the result "
            "after which it, and all words before it, no longer changed."
        )
    if any(run.row["final_latency_p50_ms"] is not None for run in runs):
        yield (
            "First-token latency runs from the start of speech to the first text, and final "
            "latency from the end of speech to the final result."
        )
    yield "Instability is the number of words that later results erased, over the final words."
    yield from in_which_runs(entries, _how_measured)


def describe_load_tests(study: Study) -> Iterator[str]:
    entries = [entry for entry in study.entries if is_load_test(entry.row)]
    if not entries:
        return
    yield in_runs(
        entries, study.entries, "utterances were sent as requests in a seeded random order"
    )
    yield from _describe_loads(entries)
    yield from in_which_runs(entries, _how_served)
    yield (
        "A request's latency runs from the time when it was due to its whole transcript, and so "
        "includes waiting. Each utterance counts once in the error rate."
    )


def _how_streamed(run: Run) -> dict[str, object]:
    """Turn the run's own sentence on how it streamed into a clause. A name keeps its capital."""
    sentence = run.record.get("scenario", {}).get("method", "")
    return {re.sub(r"^The\b", "the", sentence).removesuffix("."): sentence}


def _how_measured(run: Run) -> dict[str, object]:
    row = run.row
    return {
        _CLOCKS[str(row["clock"])]: True,
        **{clause: row["word_times"] == source for source, clause in _WORD_TIMES.items()},
        "the model could not keep up with the audio, so its delay grew": row["keeps_up"] is False,
    }


def _describe_loads(entries: Sequence[Entry]) -> Iterator[str]:
    closed = [entry for entry in entries if entry.row["concurrency"]]
    poisson = [entry for entry in entries if entry not in closed]
    if poisson:
        version = joined(entry.run.record["versions"].get("mlcommons-loadgen") for entry in poisson)
        loadgen = f"MLCommons LoadGen {version}".strip()
        clause = f"the requests arrived as a Poisson process, at times that {loadgen} drew"
        yield in_runs(poisson, entries, clause)
    if closed:
        counts = values_of([entry.run for entry in closed], "concurrency")
        yield in_runs(closed, entries, f"the number of requests in flight was kept at {counts}")


def _how_served(run: Run) -> dict[str, object]:
    row, search = run.row, run.row["rate_search"]
    limit = describe_limit(row) if row["latency_limit_ms"] else ""
    wait_ms = setting(run, "scenario.max_wait_ms") or 0
    batching = f"a queue formed batches of up to {row['batch_size']} requests"
    if wait_ms:
        batching += f", waiting up to {wait_ms:g} ms to fill one"
    return {
        batching: row["batch_size"] > 1,
        f"trials at several rates searched for the highest rate with {limit}": search,
        f"the latency limit was {limit}": limit and not search,
        "the search ended before it converged, so the rate is a lower bound": (
            search and search != "converged" and row["request_rate"]
        ),
        "some utterances were transcribed afterwards, without the load": (
            row["answers_without_load"]
        ),
        "the queue kept growing": row["overloaded"],
        "the client that sent the requests was the bottleneck": (
            row["client_limited"] or search == "client_limited"
        ),
    }
