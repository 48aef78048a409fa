"""How runs lie in a grid: a column for each test set, and a row for each system."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from speecheval.compare.systems import why_not_comparable
from speecheval.console import log
from speecheval.results.identity import job_identity
from speecheval.results.names import short_names
from speecheval.results.run import Run
from speecheval.results.selectors import setting
from speecheval.results.settings import format_setting, varying

# A suite sets these for each test set, so they tell systems apart only on one and the same set.
_LANGUAGE = ("model.language", "model.target_lang")
_TELLING = ("data_limit", "data_sample_size", "data_seed", "normalizer", "data_path", "data_hash")
_RESERVED = ("name", "average", "rtfx")


@dataclass(frozen=True)
class Grid:
    """`sets` has the runs that can be compared, by name. `systems` names the system of each run id.

    `keys` are all the settings that vary, and `system_keys` those that are not a test set's.
    """

    sets: Mapping[str, Sequence[Run]]
    systems: Mapping[str, str]
    keys: Sequence[str]
    system_keys: Sequence[str]


def build_grid(runs: Sequence[Run]) -> Grid:
    sets = [part for members in _comparable_sets(runs) for part in _split_by_name(members)]
    keys = varying(runs)
    own = [key for key in keys if not key.startswith(("data", "normalizer", *_LANGUAGE))]
    names = short_names(runs, own or ["model"] * bool(sets[1:]))
    languages = [key for key in keys if key in _LANGUAGE]
    apart = [run for members in sets for run in _in_other_languages(members, names, languages)]
    for run in apart:
        told = [f"{key}={value}" for key in languages if (value := format_setting(run, key))]
        names[run.id] += f", {', '.join(told) or f'{languages[0]}=null'}"
    titled = dict(zip(_titles(sets), sets, strict=True))
    return Grid(titled, _numbered(sets, names, own), keys, own + languages * bool(apart))


def _values(run: Run, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(format_setting(run, key) for key in keys)


def _in_other_languages(
    runs: Sequence[Run], names: Mapping[str, str], keys: Sequence[str]
) -> list[Run]:
    """Of a set's runs that differ in language alone, return those that were not told the set's."""
    seen = defaultdict(set)
    for run in runs:
        seen[names[run.id]].add(_values(run, keys))
    return [
        run
        for run in runs
        if len(seen[names[run.id]]) > 1
        and re.split("[-_]", str(run.row["language"]).lower())[0] not in _values(run, keys)
    ]


def _numbered(
    sets: Sequence[Sequence[Run]], names: Mapping[str, str], keys: Sequence[str]
) -> dict[str, str]:
    """Tell apart the runs of a set that share a name. The newest keeps it."""
    systems: dict[str, Hashable] = {}
    unknown = set()
    for members in sets:
        seen: Counter[Hashable] = Counter()
        for run in sorted(members, key=lambda run: run.row["started_at"], reverse=True):
            seen[key := (names[run.id], _values(run, keys))] += 1
            systems[run.id] = key, seen[key]
            if sets[1:] and seen[key] > 1 and not run.row["model_hash"]:
                unknown.add(names[run.id])
    for name in sorted(unknown):
        log.warning(
            "Several models in memory are named %s, so none of their runs share a row of the "
            "table by test set. Give each a label.", name,
        )  # fmt: skip
    numbers: dict[str, dict[Hashable, int]] = defaultdict(dict)
    numbered = {}
    for run_id, system in systems.items():
        own = numbers[name := names[run_id]]
        number = own.setdefault(run_id if name in unknown else system, len(own) + 1)
        numbered[run_id] = name + f" ({number})" * (number > 1)
    return {run_id: numbered[run_id] for run_id in names}


def latest_in_each_cell(runs: Sequence[Run]) -> list[Run]:
    """Keep the last run of each job. One that gave its data no name repeats one that did."""
    jobs = [job_identity(run.record, named=False) for run in runs]
    first: dict[str, str] = {}
    for job, run in zip(jobs, runs, strict=True):
        if name := given_name(run):
            first.setdefault(job, name)
    cells = ((job, given_name(run) or first.get(job)) for job, run in zip(jobs, runs, strict=True))
    return list(dict(zip(cells, runs, strict=True)).values())


def _comparable_sets(runs: Sequence[Run]) -> list[list[Run]]:
    sets: list[tuple[dict[str, Run], list[Run]]] = []
    for run in runs:
        fitting = (
            each
            for each in sets
            if not all(why_not_comparable(run, other) for other in each[0].values())
        )
        if (found := next(fitting, None)) is None:
            sets.append(found := ({}, []))
        # One run stands for all that have its data in the same order.
        found[0][f"{run.row['data_hash']} {run.row['schema_version']}"] = run
        found[1].append(run)
    return [members for _, members in sets]


def _split_by_name(runs: Sequence[Run]) -> list[list[Run]]:
    """The same data under two names is two test sets. A run that gave no name joins the first."""
    first = next(filter(None, map(given_name, runs)), None)
    parts = defaultdict(list)
    for run in runs:
        parts[given_name(run) or first].append(run)
    return list(parts.values())


def given_name(run: Run) -> str | None:
    name = setting(run, "data.test_set")
    return str(name) if name else None


def _titles(sets: Sequence[Sequence[Run]]) -> list[str]:
    runs = [next(filter(given_name, members), members[0]) for members in sets]
    titles = [str(run.row["test_set"] or run.row["data"]) for run in runs]
    titles = [title + " set" * (title.lower() in _RESERVED) for title in titles]
    titles = [
        f"{title} grouped by {column}" if (column := run.row["data_group_by"]) else title
        for title, run in zip(titles, runs, strict=True)
    ]
    for key in _TELLING:
        seen = defaultdict(set)
        values = [format_setting(run, key) for run in runs]
        for title, value in zip(titles, values, strict=True):
            seen[title].add(value)
        titles = [
            f"{title}, {key.removeprefix('data_')} {value}"
            if value and len(seen[title]) > 1
            else title
            for title, value in zip(titles, values, strict=True)
        ]
    repeats = (titles[:place].count(title) for place, title in enumerate(titles))
    return [title + f" ({n + 1})" * bool(n) for title, n in zip(titles, repeats, strict=True)]
