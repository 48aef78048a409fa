"""What the page's explorer shows: each utterance's reference, and each run's edits to it."""

from collections.abc import Sequence
from typing import Any

from speecheval.report.analysis import corpus_columns
from speecheval.report.clips import encode_clips
from speecheval.report.study import Group, Study
from speecheval.results.caveats import placement_mark
from speecheval.results.run import Run
from speecheval.scoring.alignment import error_kind
from speecheval.scoring.metrics import UNITS, Metric, split_units
from speecheval.scoring.normalizers import built_in
from speecheval.scoring.outputs import Output

# The page holds this many hypotheses, or more if that leaves a test set with under two runs.
_MOST_HYPOTHESES = 200_000
_MOST_RUNS = 12


def explorer_data(study: Study, clips: int) -> list[dict[str, Any]]:
    utterances = sum(group.baseline.run.row["utterances"] for group in study.groups)
    most = min(_MOST_RUNS, max(2, _MOST_HYPOTHESES // utterances))
    return [_test_set(group, most, clips) for group in study.groups]


def _test_set(group: Group, most: int, clips: int) -> dict[str, Any]:
    entries = sorted(group.featured(most), key=lambda entry: entry.number)
    outputs, cells, metric = group.read(group.baseline).outputs, corpus_columns(group), group.metric
    runs, errors = [], dict.fromkeys(outputs, 0)
    for entry in entries:
        own = group.read(entry).outputs
        hypotheses = [_hypothesis(own[name], first, metric) for name, first in outputs.items()]
        missed = _missed_speech(entry.run, list(outputs))
        label = entry.label + placement_mark(entry.row)
        runs.append({"name": label, "hypotheses": hypotheses, "missed": missed})
        for name, output in own.items():
            errors[name] += output.reference is not None and output.tally(metric)[0]
    worst = sorted(filter(errors.get, errors), key=lambda name: -errors[name])[:clips]
    newest = max((entry.run for entry in group.entries), key=lambda run: run.row["started_at"])
    audio = encode_clips(newest, worst) if worst else {}
    columns = dict.fromkeys(key for own in cells.values() for key in own)
    return {
        "name": group.title,
        "metric": metric.upper(),
        "unit": UNITS[metric],
        # Schema 1 stored no normalised texts, and a user's own rules are not run again.
        "isRaw": any(
            e.run.row["schema_version"] == 1 and not built_in(e.run.row["normalizer"])
            for e in entries
        ),
        "leftOut": len(group.entries) - len(entries),
        "ids": list(outputs),
        "texts": [each.transcript.text for each in outputs.values()],
        "references": [_spaced(each.reference, metric) for each in outputs.values()],
        "seconds": [round(each.transcript.duration_s or 0, 1) for each in outputs.values()],
        "columns": [[key, [cells[name].get(key, "") for name in outputs]] for key in columns],
        "audio": [[place, audio[name]] for place, name in enumerate(outputs) if name in audio],
        "runs": runs,
    }


def _missed_speech(run: Run, ids: Sequence[str]) -> dict[int, list[list[float]]]:
    """Return the start and end of each stretch of missed speech, by its utterance's place."""
    if not run.row["missed_speech_s"]:
        return {}
    spans = {each["id"]: each.get("missed_speech") for each in run.utterances()}
    return {place: own for place, name in enumerate(ids) if (own := spans[name])}


def _spaced(words: list[str] | None, metric: Metric) -> str | None:
    return None if words is None else " ".join(split_units(words, metric))


def _hypothesis(output: Output, first: Output, metric: Metric) -> Any:
    """Return the text if there is no reference, and else the edits, as [place, kind, text].

    A kind is S, D, I, or C for a correct compound. A run that has settled sclite's notation in its
    own way gives an object, with its reference and the length that counts.
    """
    if output.reference is None:
        return output.transcript.pred_text
    edits: list[Sequence[Any]] = []
    place = 0
    for pair in output.pairs(metric):
        size = len(pair[0].split())
        if pair[0] != pair[1]:
            edits += [(place, error_kind(pair) or "C", pair[1])]
            edits += [(place + later, "C", "") for later in range(1, size)]
        place += size
    length = output.tally(metric)[1]
    if output.reference == first.reference and length == place:
        return edits
    return {"edits": edits, "reference": _spaced(output.reference, metric), "length": length}
