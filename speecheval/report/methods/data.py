"""The methods paragraph on the test sets."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from speecheval.console import counted
from speecheval.report.study import Group
from speecheval.results.formatting import joined, scored_units
from speecheval.results.migrations import FORMER_OVERFLOWS
from speecheval.results.names import model_names
from speecheval.results.run import Run
from speecheval.results.scenarios import is_streaming
from speecheval.results.schema import Row
from speecheval.results.selectors import setting

_OVERFLOWS = {
    "vad": "in segments cut at the pauses that Silero VAD found",
    "chunk": "in overlapping chunks",
    "long-form": "window by window, by Whisper's long-form decoding",
    **FORMER_OVERFLOWS,
}


def describe_test_sets(groups: Sequence[Group]) -> Iterator[str]:
    language_notes = [_language_notes(group.runs) for group in groups]
    shared = []  # Notes that hold for every test set are stated only once.
    if len(groups) > 1:
        shared = [
            note for note in language_notes[0] if all(note in notes for notes in language_notes)
        ]
    descriptions = [
        _describe_set(group, [note for note in notes if note not in shared])
        for group, notes in zip(groups, language_notes, strict=True)
    ]
    *others, last = (f"on {description}" for description in descriptions)
    yield f"We evaluated {'; '.join(others)}; and {last}." if others else f"We evaluated {last}."
    if shared:
        yield f"For every set, {joined(shared)}."
    rows = [entry.row for group in groups for entry in group.entries]
    if not any(row["chunked"] or row["cut"] or is_streaming(row) for row in rows):
        unit = "segment" if any(row["data_group_by"] for row in rows) else "utterance"
        yield f"Every {unit} went to the model whole."


def _describe_set(group: Group, language_notes: Sequence[str]) -> str:
    row, utterances = group.baseline.row, group.baseline.run.utterances()
    which = group.title if group.is_partial else f"all of {group.title}"
    if group.is_partial and row["data_limit"]:
        unit = "group" if row["data_group_by"] else "row"
        which = f"the first {counted(row['data_limit'], unit)} of {which}"
    if group.is_partial and row["data_sample_size"]:
        by_speaker = setting(group.baseline.run, "data.sample_by") != "utterance"
        has_speakers = any(each["speaker"] for each in utterances)
        how = "spread over speakers" if by_speaker and has_speakers else "drawn"
        which = f"a sample, {how} with seed {row['data_seed']}, of {which}"

    audio_s = sum(each["duration"] for each in utterances)
    size = f"{audio_s / 3600:.2f} hours" if audio_s >= 3600 else f"{audio_s:,.0f} seconds"
    if row["ref_words"] and group.metric == "wer":
        size += f", {counted(row['ref_words'], 'reference word')}"
    details = [size]
    if column := row["data_group_by"]:
        details.append(f"segments were transcribed separately, joined by {column} and scored whole")
    details += [*language_notes, *_special_case_notes(group.runs)]
    return f"{which}, with {scored_units(row)} ({'; '.join(details)})"


def _language_notes(runs: Sequence[Run]) -> list[str]:
    """Return clauses that state a test set's language, and the language set for each model."""
    names = model_names(runs)
    models_by_fact = defaultdict(list)
    for run in runs:
        if language := setting(run, "model.language") or setting(run, "model.target_lang"):
            models_by_fact[f"had the language set to {language}"].append(names[run.id])
        elif run.decoding and run.decoding["detects_language"]:
            models_by_fact["had no language set"].append(names[run.id])
        if setting(run, "model.task") == "translate":
            models_by_fact["translated into English"].append(names[run.id])
    notes = []
    if language := joined(run.row["language"] for run in runs):
        notes.append(f"the language is {language}")
    for fact, models in models_by_fact.items():
        scope = "" if _covers_every_run(models, names) else " in some runs"
        notes.append(f"{joined(models)} {fact}{scope}")
    return notes


def _special_case_notes(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a clause for each special treatment of utterances, with the number affected.

    An example is `3 were mixed down to one channel`.
    """
    names = model_names(runs)
    counts, models = defaultdict(set), defaultdict(list)
    for run in runs:
        for treatment, count in _special_cases(run.row).items():
            if count:
                counts[treatment].add(count)
                models[treatment].append(names[run.id])
    for treatment, affected in models.items():
        how_many = joined((f"{count:,}" for count in sorted(counts[treatment])), "or")
        note = f"{how_many} {'was' if how_many == '1' else 'were'} {treatment}"
        if len(affected) == len(runs):
            yield note
        elif _covers_every_run(affected, names):
            yield f"for {joined(affected)}, {note}"
        else:
            yield f"in some runs of {joined(affected)}, {note}"


def _special_cases(row: Row) -> dict[str, int | None]:
    parts = _OVERFLOWS.get(row["overflow"] or "", "in parts")
    return {
        "unusable or marked to be ignored, and left out": row["skipped"],
        "without a reference, and only timed": row["unlabelled"],
        "mixed down to one channel": row["mixed_down"],
        "scored with sclite's alternatives and optional words": row["with_notation"],
        f"too long for one pass, and transcribed {parts}": row["chunked"],
        "cut short, and scored against the whole reference": row["cut"],
    }


def _covers_every_run(models: Sequence[str], names: Mapping[str, str]) -> bool:
    """Return whether a selection of runs includes every run of each selected model.

    `models` has the model name of each selected run. `names` maps all run ids to model names.
    """
    runs_per_model = Counter(names.values())
    return len(models) == sum(runs_per_model[model] for model in set(models))
