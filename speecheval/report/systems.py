"""One side of a comparison: a system's transcripts by id, from a run or from anywhere else."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.io.ids import plain_id
from speecheval.results.run import Run
from speecheval.scoring.metrics import Metric, tally
from speecheval.scoring.normalizers import Normalizer, built_in, current_label, none
from speecheval.scoring.wer import Transcript


@dataclass(frozen=True, slots=True)
class Output:
    """`reference` and `hypothesis` are the normalised words. `stored` has a run's own tallies."""

    transcript: Transcript
    reference: list[str] | None
    hypothesis: list[str]
    stored: Mapping[str, tuple[int, int]]

    def tally(self, metric: Metric) -> tuple[int, int]:
        return self.stored.get(metric) or tally(self.reference or [], self.hypothesis, metric)


@dataclass(frozen=True)
class System:
    name: str
    outputs: Mapping[str, Output]
    run: Run | None = None

    @property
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
        tallies = [each.tally(metric) for each in self.labelled]
        length = sum(length for _, length in tallies)
        return sum(errors for errors, _ in tallies) / length if length else None


def score_system(
    name: str, transcripts: Sequence[Transcript], normalizer: Normalizer, run: Run | None = None
) -> System:
    words = normalizer.words
    outputs = {
        each.id: Output(
            each, None if each.text is None else words(each.text), words(each.pred_text), {}
        )
        for each in transcripts
    }
    return System(name, outputs, run)


def read_system(run: Run, among: Sequence[Run] = ()) -> System:
    """Take a run as it was scored. No code that its record names is run.

    If it has older rules than others that it is `among`, it is scored again by today's.
    """
    label = run.row["normalizer"]
    is_outdated = any(other.row["normalizer"] == current_label(label) != label for other in among)
    if is_outdated and (normalizer := built_in(label)):
        log.info("Scoring %s again from its raw texts, as %s.", run.id, normalizer.label)
        return score_system(run.id, run.transcripts(), normalizer, run)
    rows, outputs = run.utterances(), {}
    words = none if "normalized_pred_text" in rows[0] else _former_normalizer(run)
    for row in rows:
        text, pred_text = (row.get(f"normalized_{key}", row[key]) for key in ("text", "pred_text"))
        transcript = Transcript(row["id"], row["text"], row["pred_text"], row["speaker"])
        reference = None if text is None else words(text).split()
        outputs[row["id"]] = Output(transcript, reference, words(pred_text).split(), _stored(row))
    return System(run.id, outputs, run)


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
    return None


def require_comparable(first: Run, second: Run, *, rescored: bool = False) -> None:
    for run in (first, second):
        run.require_ok()
    if reason := why_not_comparable(first, second, rescored=rescored):
        raise RequestError(f"{first.id} and {second.id} cannot be compared: {reason}")
