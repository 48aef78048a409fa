"""Two runs on the same utterances, paired."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from speecheval.console import log
from speecheval.errors import RequestError
from speecheval.measure.clock import STAGES
from speecheval.report.divergence import Trace
from speecheval.results.run import Run
from speecheval.results.store import Store
from speecheval.scoring.bootstrap import bootstrap

Margin = Annotated[float, Meta(ge=-1, le=1)]
Verdict = Literal["within", "worse", "inconclusive"]

# With fewer, an interval over batches says more about which they were than about the speed.
_FEWEST_BATCHES = 5


@dataclass(frozen=True)
class Change:
    """An utterance that the two runs transcribed differently. All three texts are raw."""

    id: str
    text: str | None
    baseline: str
    candidate: str
    errors_diff: int | None


@dataclass(frozen=True)
class Comparison:
    """Differences are candidate minus baseline, and a `speedup` above 1 is a faster candidate.

    These fields are compare's JSON. `changes` come worst first.
    """

    baseline: str
    candidate: str
    verdict: Verdict
    margin: float
    baseline_wer: float | None
    candidate_wer: float | None
    wer_diff: float | None
    wer_diff_low: float | None
    wer_diff_high: float | None
    p_value: float | None
    drawn_by: str | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    speedup_over: Literal["passes", "batches"] | None
    same_machine: bool
    utterances: int
    changed: int
    changes: Sequence[Change]
    trace: Trace | None = None


def compare(baseline: Run, candidate: Run, margin: float) -> Comparison:
    pairs = list(zip(baseline.utterances(), candidate.utterances(), strict=False))
    if reason := why_not_comparable(baseline, candidate):
        raise RequestError(f"{baseline.id} and {candidate.id} cannot be compared: {reason}")
    words = baseline.row["ref_words"]
    added = [_errors(b) - _errors(a) if words is not None else None for a, b in pairs]
    difference = interval = None
    if words:
        errors = [count or 0 for count in added]
        difference = sum(errors) / words
        interval = bootstrap(
            errors, [a["ref_words"] for a, _ in pairs], [a["speaker"] for a, _ in pairs]
        )
    low, high = (interval.low, interval.high) if interval else (None, None)
    changes = [
        Change(a["id"], a["text"], a["pred_text"], b["pred_text"], count)
        for (a, b), count in zip(pairs, added, strict=True)
        if a["pred_text"] != b["pred_text"]
    ]
    return Comparison(
        baseline=baseline.id,
        candidate=candidate.id,
        verdict=verdict(low, high, margin),
        margin=margin,
        baseline_wer=baseline.row["wer"],
        candidate_wer=candidate.row["wer"],
        wer_diff=difference,
        wer_diff_low=low,
        wer_diff_high=high,
        p_value=interval.p_value if interval else None,
        drawn_by=interval.unit if interval else None,
        **_speedup(baseline, candidate),
        same_machine=_same_machine(baseline, candidate),
        utterances=len(pairs),
        changed=len(changes),
        changes=sorted(changes, key=lambda change: -(change.errors_diff or 0)),
    )


def find_candidates(store: Store, baseline: Run, name: str | None) -> list[Run]:
    named = store.find_all(name) if name else [run for run in store.runs() if run.ok]
    if name and len(named) == 1:
        if named[0].id == baseline.id:
            log.warning("The baseline and the candidate are the same run.")
        return named
    others = [run for run in named if run.id != baseline.id]
    comparable = [run for run in others if not why_not_comparable(baseline, run)]
    if not comparable:
        raise RequestError(
            f"No other {name or 'ok'} run under {store.dir / 'runs'} has the data and the "
            f"normaliser of {baseline.id}."
        )
    if left_out := len(others) - len(comparable):
        log.info("Runs left out for their other data or normaliser: %d", left_out)
    return comparable


def verdict(low: float | None, high: float | None, margin: float) -> Verdict:
    if low is None or high is None:
        return "inconclusive"
    return "within" if high <= margin else "worse" if low > margin else "inconclusive"


def why_not_comparable(first: Run, second: Run) -> str | None:
    a, b = first.row, second.row
    if a["data_hash"] != b["data_hash"]:
        corpora = [f"{row['data']}, {row['utterances']:,} utterances" for row in (a, b)]
        return (
            f"they ran on different data ({corpora[0]}; {corpora[1]}). "
            "Their ids, references and audio must all be the same."
        )
    if a["normalizer"] != b["normalizer"]:
        return (
            f"they were scored with different normalisers ({a['normalizer']}; {b['normalizer']}). "
            "Run both with the same normalizer=."
        )
    return None


def batch_seconds(batch: Mapping[str, float]) -> float:
    """Return a batch's latency: the time of every stage but `load`, as in the real-time factor."""
    return sum(batch[f"{stage}_s"] for stage in STAGES if stage != "load")


def _errors(utterance: Mapping[str, Any]) -> int:
    return int(utterance["substitutions"] + utterance["deletions"] + utterance["insertions"])


def _same_machine(first: Run, second: Run) -> bool:
    """A CPU and the GPU beside it are one machine. Two kinds of GPU as cuda:0 are not."""
    a, b = ({key: run.record["machine"][key] for key in ("host", "cpu")} for run in (first, second))
    same_device = first.row["device"] == second.row["device"]
    return a == b and (not same_device or first.row["device_name"] == second.row["device_name"])


def _speedup(baseline: Run, candidate: Run) -> dict[str, Any]:
    """The spread is the extremes over repeated passes, or else an interval over shared batches."""
    result = dict.fromkeys(("speedup", "speedup_low", "speedup_high", "speedup_over"))
    if not (baseline.row["rtf"] and candidate.row["rtf"]):
        return result
    result["speedup"] = baseline.row["rtf"] / candidate.row["rtf"]
    old, new = (
        [seconds / run.row["audio_s"] for seconds in run.record["passes_s"]]
        for run in (baseline, candidate)
    )
    if old[1:] and new[1:]:
        low, high = min(old) / max(new), max(old) / min(new)
        return result | {"speedup_low": low, "speedup_high": high, "speedup_over": "passes"}
    batches = baseline.batches(), candidate.batches()
    ours, theirs = ([(b["utterances"], b["audio_s"]) for b in each] for each in batches)
    if ours == theirs and len(ours) >= _FEWEST_BATCHES:
        old, new = ([batch_seconds(batch) for batch in each] for each in batches)
        if interval := bootstrap(old, new, [None] * len(old)):
            low, high = interval.low, interval.high
            return result | {"speedup_low": low, "speedup_high": high, "speedup_over": "batches"}
    return result
