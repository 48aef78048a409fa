"""One side of a comparison: a system's transcripts by id, from a run or from anywhere else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.results.run import Run
from speecheval.scoring.alignment import Transcript
from speecheval.scoring.metrics import Metric
from speecheval.scoring.normalizers import (
    Normalizer,
    built_in,
    current_label,
    merges_compounds,
    none,
)
from speecheval.scoring.outputs import Output, error_rate, score_output
from speecheval.scoring.score import score


@dataclass(frozen=True)
class System:
    name: str
    outputs: Mapping[str, Output]
    run: Run | None = None

    @cached_property
    def labelled(self) -> list[Output]:
        return [each for each in self.outputs.values() if each.reference is not None]

    def with_speakers(self, speakers: Mapping[str, str]) -> "System":
        known = {plain_id(str(name)): speaker for name, speaker in speakers.items()}
        if unknown := [name for name in self.outputs if plain_id(name) not in known]:
            raise RequestError(f"speakers lacks {len(unknown)} of the ids, such as {unknown[0]}.")
        outputs = {
            name: replace(each, transcript=replace(each.transcript, speaker=known[plain_id(name)]))
            for name, each in self.outputs.items()
        }
        return replace(self, outputs=outputs)

    def error(self, metric: Metric) -> float | None:
        return error_rate(self.labelled, metric)


def score_system(
    name: str, transcripts: Sequence[Transcript], normalizer: Normalizer, run: Run | None = None
) -> System:
    return System(name, {each.id: score_output(each, normalizer) for each in transcripts}, run)


def read_system(run: Run, among: Sequence[Run] = ()) -> System:
    """Take a run as it was scored. No code that its record names is run.

    If it has older rules than others that it is `among`, it is scored again by today's.
    """
    label = run.row["normalizer"]
    if is_outdated(run, among) and (normalizer := built_in(label)):
        log.info("Scoring %s again from its raw texts, as %s.", run.id, normalizer.label)
        return score_system(run.id, run.transcripts(), normalizer, run)
    rows, outputs, merges = run.utterances(), {}, merges_compounds(label)
    words = none if "normalized_pred_text" in rows[0] else _former_normalizer(run)
    for row, transcript in zip(rows, run.transcripts(rows), strict=True):
        text = row.get("normalized_text", row["text"])
        hypothesis = words(row.get("normalized_pred_text", row["pred_text"])).split()
        reference = None if text is None else words(text).split()
        outputs[row["id"]] = Output(transcript, reference, hypothesis, _stored(row), merges)
    return System(run.id, outputs, run)


def is_outdated(run: Run, among: Sequence[Run]) -> bool:
    """Tell whether a run must be scored again, because others were scored by other rules.

    The rules of `basic` differ between releases, and schema 1 took sclite's notation for words.
    """
    label = run.row["normalizer"]
    today = current_label(label)
    if label != today:
        labels = {other.row["normalizer"] for other in among}
        if any(each != label and current_label(each) == today for each in labels):
            return True
    lacks_notation = run.row["schema_version"] == 1 and not run.row["with_notation"]
    return lacks_notation and any(other.row["with_notation"] for other in among)


def scored_row(run: Run, among: Sequence[Run]) -> Mapping[str, Any]:
    """Return a run's row, with today's normaliser and scores if `read_system` scores it again."""
    if not (is_outdated(run, among) and (normalizer := built_in(run.row["normalizer"]))):
        return run.row
    scores = score(run.transcripts(), normalizer, run.record["config"].get("metric") or "auto")
    return run.row | (scores.columns() if scores else {}) | {"normalizer": normalizer.label}


def _former_normalizer(run: Run) -> Callable[[str], str]:
    """Schema 1 stored counts, and no normalised texts."""
    if normalizer := built_in(label := run.row["normalizer"]):
        return normalizer.function
    log.warning(
        "%s does not store its texts as %s normalised them, so changes, disagreement and the mixed "
        "error rate are of its raw texts. Give compare that normalizer= to score it again.",
        run.id, label,
    )  # fmt: skip
    return none


def _stored(row: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    if row["text"] is None:
        return {}
    errors = row["substitutions"] + row["deletions"] + row["insertions"]
    return {"wer": (errors, row["ref_words"]), "cer": (row["char_errors"], row["ref_chars"])}


def why_not_comparable(first: Run, second: Run, *, rescored: bool = False) -> str | None:
    a, b = first.row, second.row
    contents = [run.record.get("unordered_data_hash") or run.id for run in (first, second)]
    if a["data_hash"] != b["data_hash"] and contents[0] != contents[1]:
        if a["data_group_by"] != b["data_group_by"]:
            groupings = [f"data.group_by={row['data_group_by'] or 'null'}" for row in (a, b)]
            return (
                f"their segments were grouped differently for scoring ({'; '.join(groupings)}). "
                "Run both with the same data.group_by."
            )
        corpora = [f"{row['data']}, {row['utterances']:,} utterances" for row in (a, b)]
        return (
            f"they ran on different data ({corpora[0]}; {corpora[1]}). "
            "Their ids, references and audio must all be the same."
        )
    if current_label(a["normalizer"]) != current_label(b["normalizer"]) and not rescored:
        return (
            f"they were scored with different normalisers ({a['normalizer']}; {b['normalizer']}). "
            "Give normalizer= to score both again."
        )
    is_one_way = bool(a["with_notation"]) == bool(b["with_notation"])
    if not (is_one_way or rescored or built_in(a["normalizer"])):
        return (
            "only one of them was scored with sclite's notation. Give normalizer= to score both "
            "again."
        )
    return None


def require_comparable(first: Run, second: Run, *, rescored: bool = False) -> None:
    for run in (first, second):
        run.require_ok()
    if reason := why_not_comparable(first, second, rescored=rescored):
        raise RequestError(f"{first.id} and {second.id} cannot be compared: {reason}")
