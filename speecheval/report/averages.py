"""Which test sets a system's average error rate covers, and that average's interval."""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from math import hypot, inf
from statistics import fmean

from speecheval.compare.grid import given_name, with_perturbation
from speecheval.report.study import Group, Rate, Study
from speecheval.results.formatting import describe_skipped
from speecheval.results.run import Run
from speecheval.results.selectors import setting
from speecheval.results.settings import ambiguous_keys, format_setting

AVERAGE = "average"


def set_names(study: Study) -> list[str]:
    """Return the titles of the table's test sets, including any on which every run failed."""
    return [*_counted_sets(study), *study.failed_sets]


def average_columns(study: Study, titles: Sequence[str]) -> dict[str, list[str]]:
    """Map the name of each average column to the test sets that it covers, out of `titles`."""
    grouped = by_perturbation(study, titles)
    if len(grouped) == 1:
        return {AVERAGE: list(titles)}
    return {
        with_perturbation(AVERAGE, perturbation): members
        for perturbation, members in grouped.items()
        if len(members) > 1
    }


def has_average(study: Study) -> bool:
    return any(len(titles) > 1 for titles in average_columns(study, set_names(study)).values())


def left_out_notes(study: Study) -> list[str]:
    """Return notes that say which test sets were left out of the table, and why."""
    kept = _counted_sets(study)
    left_out = defaultdict(list)
    for group in sorted(study.groups, key=lambda group: group.baseline.error is None):
        if group.baseline.error is None:
            left_out["there are no references"].append(group.title)
        elif group.title not in kept:
            row = group.baseline.row
            size = f" ({describe_skipped(row)})" if row["skipped"] else ""
            left_out["the same set has a larger or newer run"].append(group.title + size)
    return [f"Left out, because {why}: {'; '.join(titles)}." for why, titles in left_out.items()]


def plain_average(rates: Sequence[Rate]) -> Rate:
    """Return the unweighted mean of independent rates. It has no value if any rate is missing.

    The interval comes from the method of variance estimates recovery (Zou and Donner, 2008): on
    each side, the distances from the rates to the ends of their intervals are added in quadrature.
    """
    values, below, above = [], [], []
    for value, low, high in rates:
        if value is None:
            return Rate(None)
        values.append(value)
        if low is not None and high is not None:
            below.append(value - low)
            above.append(high - value)
    if not values:
        return Rate(None)
    mean = fmean(values)
    if len(below) < len(values):
        return Rate(mean)
    return Rate(mean, mean - hypot(*below) / len(values), mean + hypot(*above) / len(values))


def by_perturbation(study: Study, titles: Sequence[str]) -> dict[str | None, list[str]]:
    """Group the titles of test sets by their perturbation. The clean sets come first."""
    perturbations = {group.title: group.material.perturbation for group in study.groups}
    # A test set on which every run failed leaves its gap in the first average.
    first = None if None in perturbations.values() else study.groups[0].material.perturbation
    grouped = defaultdict(list)
    for title in titles:
        grouped[perturbations.get(title, first)].append(title)
    return dict(sorted(grouped.items(), key=lambda item: item[0] is not None))


def _counted_sets(study: Study) -> list[str]:
    """Return the titles of the test sets that count in the average error rate.

    If several test sets come from one corpus, such as the whole corpus and a sample or a run that
    skipped rows, only the largest counts. Ties go to the newest.
    """
    named = [entry.run for entry in study.entries if given_name(entry.run)]
    names = {_source(run): given_name(run) for run in named}

    def corpus(group: Group) -> Hashable:
        run = next(filter(given_name, group.runs), group.baseline.run)
        source = run.row["data_hash"] if run.row["data"] == "memory" else run.row["data_path"]
        # A quick trial on part of a corpus often lacks the name that a suite gives to the corpus.
        known_as = names.get(_source(run)) if _is_subset(group) else None
        name = given_name(run) or known_as or (run.row["test_set"], source)
        scoring = format_setting(run, "normalizer"), run.row["data_group_by"]
        return name, scoring, group.material.perturbation

    def preference(group: Group) -> tuple[float, str]:
        row = group.baseline.row
        size = row["utterances"] if _is_subset(group) else inf
        return size, group.newest_run.row["started_at"]

    scored = [group for group in study.groups if group.baseline.error is not None]
    preferred = {corpus(group): group.title for group in sorted(scored, key=preference)}
    return [group.title for group in scored if group.title in preferred.values()]


def _is_subset(group: Group) -> bool:
    return group.is_partial or bool(group.baseline.row["skipped"])


def _source(run: Run) -> Hashable:
    """Identify the corpus that a run read, whichever part of it the run evaluated."""
    row = run.row
    if row["data"] == "memory":
        return row["data_hash"]
    path = os.path.join(run.record.get("launch_folder") or "", str(row["data_path"] or ""))
    return row["data"], os.path.normpath(path), setting(run, "data.subset"), row["data_split"]


def share_audio(groups: Collection[Group]) -> bool:
    """Return whether any two test sets have the same audio, even with different `data.group_by`."""
    rows = [group.baseline.row for group in groups]
    corpora = [(row["data"], row["data_path"], row["data_split"]) for row in rows]
    groupings = [row["data_group_by"] for row in rows]
    is_regrouped = bool(ambiguous_keys(zip(corpora, groupings, strict=True)))
    return is_regrouped or len({row["data_hash"] for row in rows}) < len(rows)
