"""Decide which of the attempts in an output folder are the newest.

A name or a selector means the newest attempt of each system on each test set. If that attempt has
no result, an older result is never used in its place.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

from speecheval.console import log
from speecheval.io.files import compute_digest
from speecheval.results.contents import changed_part
from speecheval.results.failures import describe_failed, unusable
from speecheval.results.run import Run
from speecheval.results.schema import CALLED_DIRECTLY
from speecheval.results.selectors import names_content, select_runs, setting


@dataclass(frozen=True)
class History:
    """Attempts, oldest first, and the newest attempt that stands for each of them.

    A history that is narrowed by `where`, `selected` or `named` still knows the newer attempts that
    were left out, so narrowing cannot bring back an old result.
    """

    attempts: Sequence[Run]
    _newest: Mapping[str, Run]

    @classmethod
    def of(cls, attempts: Sequence[Run]) -> Self:
        attempts = _with_known_functions(attempts)
        return cls(attempts, _hand_over_labels(attempts, _find_newest(attempts)))

    def where(self, is_wanted: Callable[[Run], bool]) -> Self:
        return replace(self, attempts=[run for run in self.attempts if is_wanted(run)])

    def selected(self, selector: str) -> Self:
        """Keep the attempts that fit a selector. A hash or an id in it can name an older run."""
        attempts = select_runs(self.attempts, selector)
        return self.of(attempts) if names_content(selector) else replace(self, attempts=attempts)

    def named(self, name: str) -> Self:
        """Keep the attempts that the label `name` means now, or else use `name` as a selector."""
        labelled = self.where(lambda run: run.row["label"] == name and not self.has_lost_label(run))
        return labelled if labelled.attempts else self.selected(name)

    def has_lost_label(self, run: Run) -> bool:
        """Return whether a later command gave the run's label, with its tags, to another model.

        The jobs of a sweep neither lose a label nor take one, as they may share it on purpose.
        """
        if not (run.row["label"] and run.record.get("started_alone")):
            return False
        last = self.last_with_label(run)
        has_same_weights = run.row["model_hash"] and run.row["model_hash"] == last.row["model_hash"]
        return run.request.model != last.request.model and not has_same_weights

    def last_with_label(self, run: Run) -> Run:
        """Return the last attempt outside a sweep that has the label and the tags of `run`."""
        return self._last_with_label.get(_label_and_tags(run), run)

    def takes_label(self, attempt: Run) -> bool:
        """Return whether a successful run of another model has lost the label of `attempt`."""
        return any(
            run.ok and run.row["label"] == attempt.row["label"] and self.has_lost_label(run)
            for run in self.attempts
        )

    @cached_property
    def _last_with_label(self) -> dict[str, Run]:
        alone = (run for run in self.attempts if run.record.get("started_alone"))
        return {_label_and_tags(run): run for run in alone if run.row["label"]}

    def replaced_by(self, run: Run) -> str | None:
        """Return the id of the attempt that makes `run` out of date, or None if it is current."""
        newest = self._newest[run.id]
        return newest.record.get("replaced_by") if newest.id == run.id else newest.id

    def newest(self) -> list[Run]:
        """Return the newest attempt of each system on each test set, oldest first."""
        ids = {run.id for run in self.attempts}
        found = {}
        for run in self.attempts:
            newest = self._newest[run.id]
            if not newest.ok or newest.id in ids:
                found[newest.id] = newest
            elif run.ok:
                reason = f"It was run again as {newest.id}, which is not among the selected runs."
                found[run.id] = unusable(run, "outdated", reason)
        return sorted(found.values(), key=start_order)

    def hides_result(self, failure: Run) -> bool:
        """Return whether an attempt without a result stands for an earlier, successful run."""
        return any(
            run.ok and failure.id in (run.id, self._newest[run.id].id) for run in self.attempts
        )

    def split(self) -> tuple[list[Run], list[Run]]:
        """Return the newest attempts as (usable runs, failures that must fail the command).

        A failure counts if it stands for an earlier result, if it is newer than the usable runs on
        its test set, or if there is no usable run at all. Other failures cause a warning. A request
        that could never run here is left out.
        """
        newest = self.newest()
        runs = [run for run in newest if run.ok]
        failures = []
        for failure in (run for run in newest if not run.ok):
            test_set = failure.request.test_set
            beside = [run for run in runs if run.request.test_set == test_set]
            if self.hides_result(failure):
                failures.append(failure)
            elif failure.row["status"] == "unsupported":
                continue
            elif not runs or (beside and is_newest(failure, beside)):
                failures.append(failure)
            else:
                log.warning("%s", describe_failed(failure))
        return runs, failures


def start_order(run: Run) -> tuple[str, str]:
    return run.row["started_at"], run.id


def is_newest(attempt: Run, others: Sequence[Run]) -> bool:
    return all(start_order(run) <= start_order(attempt) for run in others)


def _label_and_tags(run: Run) -> str:
    return compute_digest([run.row["label"], sorted((setting(run, "tags") or {}).items())])


def _find_newest(attempts: Sequence[Run]) -> dict[str, Run]:
    """Map each attempt's id to the newest attempt that stands for it, which may be itself."""
    newest: dict[str, Run] = {}
    later = _LaterAttempts()
    for run in reversed(attempts):
        if repeats := later.repeats_of(run):
            newest[run.id] = newest[max(repeats, key=start_order).id]
        elif other := later.with_changed_system(run):
            part, test_set = changed_part(run, other), other.row["test_set"]
            reason = f"Its {part} has changed since, as {other.id} on {test_set} shows."
            newest[run.id] = unusable(run, "outdated", reason, replaced_by=other.id)
        else:
            newest[run.id] = run
        later.add(run)
    return newest


class _LaterAttempts:
    """An index of attempts, added newest first, that keeps the newest attempt under each key."""

    def __init__(self) -> None:
        self._by_request: dict[tuple[str, str | None], Run] = {}
        self._by_task: dict[tuple[str, str, str], Run] = {}
        self._by_system: dict[tuple[str, str], Run] = {}

    def add(self, run: Run) -> None:
        request = run.request
        # That one machine cannot run a request says nothing about a result from another machine.
        host = run.record["machine"]["host"] if run.row["status"] == "unsupported" else None
        for key in request.keys:
            self._by_request.setdefault((key, host), run)
        if run.ok:
            for platform in (request.platform, request.requested_platform):
                self._by_task.setdefault((request.system, platform, request.task), run)
                self._by_system.setdefault((request.system, platform), run)
                self._by_system.setdefault((request.system_in_any_language, platform), run)

    def repeats_of(self, run: Run) -> list[Run]:
        """Return the later attempts that take the place of `run`.

        Two results of one request are both current if they ran the same model on two platforms,
        such as two machines or two versions of a runtime.
        """
        request = run.request
        keys = product(request.keys, (None, run.record["machine"]["host"]))
        retries = [self._by_request[key] for key in keys if key in self._by_request]
        if not run.ok:
            return retries
        repeats = [retry for retry in retries if not retry.ok]
        if here := self._by_task.get((request.system, request.platform, request.task)):
            repeats.append(here)
        anywhere = self._by_task.get((request.system, request.requested_platform, request.task))
        if anywhere and changed_part(run, anywhere):
            repeats.append(anywhere)
        return repeats

    def with_changed_system(self, run: Run) -> Run | None:
        """Return a later run of the same system, on any test set, with other files or code."""
        request = run.request
        systems = request.system, request.system_in_any_language
        for key in product(systems, (request.platform, request.requested_platform)):
            other = self._by_system.get(key)
            if run.ok and other and changed_part(run, other):
                return other
        return None


def _hand_over_labels(attempts: Sequence[Run], newest: Mapping[str, Run]) -> dict[str, Run]:
    """Let the last attempt with a label stand for the earlier ones, even if it named another model.

    The jobs of a sweep may share a label on purpose, so they neither lose nor take one. Nor is a
    label handed over if several results share it.
    """
    by_label = defaultdict(list)
    for run in attempts:
        is_current = newest[run.id] is run and run.row["status"] != "unsupported"
        if run.request.label and is_current and run.record.get("started_alone", True):
            by_label[run.request.label].append(run)
    handed_over: dict[str, Run] = {}
    for runs in by_label.values():
        results = [run for run in runs if run.ok]
        if len(results) == 1:
            handed_over |= {run.id: runs[-1] for run in runs[: runs.index(results[0]) + 1]}
    return {run_id: handed_over.get(run.id, run) for run_id, run in newest.items()}


def _with_known_functions(attempts: Sequence[Run]) -> list[Run]:
    """Record `runtime=function` or `runtime=api` for attempts that ended before the model loaded.

    Until a `_target_` is loaded, nothing shows that it is a function. Its other runs do show that.
    """
    runtimes = {
        setting(run, "model._target_"): run.row["runtime"]
        for run in attempts
        if run.row["runtime"] in CALLED_DIRECTLY
    }

    def recognised(run: Run) -> Run:
        target = setting(run, "model._target_")
        if run.ok or not target or target not in runtimes:
            return run
        row = run.record["row"] | {"runtime": runtimes[target]}
        if runtimes[target] == "function":
            row["model_path"] = target
        return replace(run, record=run.record | {"row": row})

    return [recognised(run) for run in attempts]
