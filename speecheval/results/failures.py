"""Which failures still stand, and which earlier results they put out of date."""

import re
import shlex
from collections.abc import Iterator, Sequence

from speecheval.console import log
from speecheval.errors import SpeechevalError
from speecheval.io.files import compute_digest
from speecheval.results.identity import flatten, request_identity
from speecheval.results.run import Run
from speecheval.results.schema import INCIDENTAL


def superseded_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """Map the id of each `ok` run whose request failed on its last run to that failure."""
    return {
        run.id: last
        for run, last in _with_latest(runs)
        # What cannot run on one machine says nothing of a result from another.
        if run.ok
        and (last.row["status"] == "failed" or (not last.ok and _host(last) == _host(run)))
    }


def split_current(chosen: Sequence[Run], runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """Return those of `chosen` whose result stands among `runs`, and the failures of the others."""
    superseded = superseded_runs(runs)
    failures = {superseded[run.id].id: superseded[run.id] for run in chosen if run.id in superseded}
    return [run for run in chosen if run.ok and run.id not in superseded], [*failures.values()]


def split_named(named: Sequence[Run], runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """As `split_current`, for the runs that one name fits. Its newest on any data must not fail."""
    current, failures = split_current(named, runs)
    newest = {_data(run): run for run in named if run.row["status"] != "unsupported"}
    for run in standing_failures(runs):
        if run.row["status"] == "failed" and run in named and run not in failures:
            has_older = any(_data(each) == _data(run) for each in current)
            if not current or (has_older and newest[_data(run)] is run):
                failures.append(run)
            elif has_older:
                log.warning("%s", describe_failed(run))
    return current, failures


def would_supersede(failure: Run, runs: Sequence[Run]) -> bool:
    """Tell whether a failure that is not yet stored would put a result out of date."""
    label = failure.row["label"]
    if (
        label
        and failure.row["status"] == "failed"
        and any(run.row["label"] == label for run in runs)
    ):
        return True
    return any(last is failure for last in superseded_runs([*runs, failure]).values())


def standing_failures(runs: Sequence[Run]) -> list[Run]:
    """Return the failed and unsupported runs that are the last of their request."""
    return [run for run, last in _with_latest(runs) if last is run and not run.ok]


def describe_failed(run: Run) -> str:
    row = run.row
    words = f" ({row['overrides']})" if row["overrides"] else ""
    fate = "failed" if row["status"] == "failed" else "cannot run here"
    return f"{run.id}{words} {fate}: {row['error']}"


def no_fallback(name: str, failure: Run) -> SpeechevalError:
    return SpeechevalError(
        f"The newest run of {name} has no result, and no older one is taken in its place. "
        f"{describe_failed(failure)}\nRun it again, "
        "remove it with runs delete=, or name an older run by its id."
    )


def _host(run: Run) -> str:
    return run.record["machine"]["host"]


def _data(run: Run) -> str:
    """Name the data that a run asked for. Empty keys are left out, as later releases add some."""
    node = flatten(run.record["config"].get("data") or {})
    return compute_digest({key: value for key, value in node.items() if value is not None})


def _with_latest(runs: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """Pair each of `runs`, which come oldest first, with the last one of the same request."""
    if all(run.ok for run in runs):
        return
    requests = [_requests(run) for run in runs]
    latest = {key: place for place, keys in enumerate(requests) for key in keys}
    for run, keys in zip(runs, requests, strict=True):
        yield run, runs[max(latest[key] for key in keys)]


def _requests(run: Run) -> tuple[str, ...]:
    """A request is known by its config, and by its words: a failure's config keeps unused keys."""
    config, row = run.record["config"], run.row
    nodes = (config.get(group) or {} for group in ("model", "data"))
    in_memory = any("name" in node and "_target_" not in node for node in nodes)
    if in_memory and not row["label"]:
        return (run.id,)  # Nothing says that two such runs were of the same thing.
    typed = shlex.split(row["overrides"] or "")
    words = sorted(word for word in typed if re.split("[.=]", word)[0] not in INCIDENTAL)
    by_words = compute_digest([words, _data(run), row["label"], row["model_path"]])
    return (request_identity(run.record), by_words)[: 1 + bool(words)]
