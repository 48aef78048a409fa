"""What a finished run prints."""

import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from speecheval.console import counted
from speecheval.measure.clock import STAGES
from speecheval.results.run import Run
from speecheval.results.store import Store

if TYPE_CHECKING:
    from speecheval.execution.sweep import Outcome


def text_table(rows: Sequence[Sequence[Any]], right_from: int = 1) -> str:
    """Line up columns; those from `right_from` on go to the right."""
    cells = [["" if value is None else str(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            value.rjust(width) if index >= right_from else value.ljust(width)
            for index, (value, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def accuracy_lines(row: Mapping[str, Any]) -> list[str]:
    if row["ref_words"] is None:
        return ["WER   none: the corpus has no references"]
    counts = (
        f"{row['substitutions']:,} substituted, {row['deletions']:,} deleted, "
        f"{row['insertions']:,} inserted in {counted(row['ref_words'], 'word')}"
    )
    if row["wer"] is None:
        return [f"WER   none: {counts}"]
    interval = "" if row["wer_low"] is None else f" [{row['wer_low']:.2%}, {row['wer_high']:.2%}]"
    return [f"WER   {row['wer']:.2%}{interval}   {counts}", f"CER   {row['cer']:.2%}"]


def _stage_table(row: Mapping[str, Any]) -> str:
    figures = {"s": ".3f", "p50_ms": ".1f", "p95_ms": ".1f"}
    stages = [
        [stage, *(format(row[f"{stage}_{name}"], spec) for name, spec in figures.items())]
        for stage in STAGES
    ]
    return text_table([["stage", "total s", "p50 ms", "p95 ms"], *stages])


def _heading(row: Mapping[str, Any]) -> str:
    how = f"{row['model_path']}, timed from end to end"
    if row["device"]:
        how = (
            f"{row['model_path']} under {row['runtime']}: {row['precision']} on {row['device']}, "
            f"{counted(row['threads'], 'thread')}"
        )
    notes = [
        f"{row['label']}: {how}" if row["label"] else how,
        row["shards"] > 1 and f"in each of {row['shards']} shards",
        f"batch size {row['batch_size']}",
        row["overlap"] and "overlapped",
        row["resumed"] and "resumed",
    ]
    return ", ".join(filter(None, notes))


def summary(run: Run, store: Store) -> str:
    row, folder = run.row, run.folder or store.folder(run.id)
    lines = []
    if row["ref_words"] is None:
        lines += [f"{each.id}  {each.pred_text}" for each in run.transcripts()] + [""]
    notes = [f", {row[key]:,} {key}" for key in ("skipped", "chunked", "cut") if row[key]]
    lines += [
        _heading(row),
        f"{' '.join(filter(None, [row['data'], row['data_split']]))}: "
        f"{counted(row['utterances'], 'utterance')}, "
        f"{row['audio_s']:,.1f} s of audio{''.join(notes)}",
        "",
        *accuracy_lines(row),
    ]
    if row["rtf"] is not None:
        spread = "" if row["rtf_spread"] is None else f", spread {row['rtf_spread']:.1%}"
        lines += [f"RTF   {row['rtf']:.4g}   {row['rtfx']:,.1f} times real time{spread}"]
        if row["overlap"] or row["shards"] > 1:
            lines += [f"Wall  {row['wall_rtfx']:,.1f} times real time, over {row['wall_s']:,.2f} s"]
        if row["drift"]:
            lines += [f"Drift {row['drift']:+.0%} in time over the run, allowing for batch length"]
        lines += ["", _stage_table(row)]
    if (profile := folder / "profile.txt").exists():
        trace = f"Trace {folder / 'trace.json'} opens in Perfetto."
        lines += ["", profile.read_text(encoding="utf-8").rstrip(), trace]
    return "\n".join([*lines, "", f"Row added to {store.csv}", f"Run folder   {folder}"])


def outcome_table(
    outcomes: Sequence["Outcome"], figures: Mapping[str, Callable[[Mapping[str, Any]], str]]
) -> str:
    """List every job, with `figures` of those that ran, and the reasons of those that did not."""
    keys = list(outcomes[0].swept)
    table: list[list[object]] = [["job", *keys, "status", *figures]]
    reasons: dict[str, list[str]] = {}
    for number, outcome in enumerate(outcomes, 1):
        row = outcome.row
        ok = row["status"] == "ok"
        status = (
            "ok, earlier"
            if row.get("earlier")
            else "ok, resumed"
            if row.get("resumed")
            else row["status"]
        )
        shown = [figure(row) if ok else "" for figure in figures.values()]
        table.append([number, *outcome.swept.values(), status, *shown])
        if not ok:
            reasons.setdefault(row["error"], []).append(str(number))
    notes = [
        textwrap.fill(
            f"{'Jobs' if numbers[1:] else 'Job'} {', '.join(numbers)}: {reason}",
            100, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False,
        )
        for reason, numbers in reasons.items()
    ]  # fmt: skip
    counts = Counter(outcome.row["status"] for outcome in outcomes)
    tally = ", ".join(f"{counts[s]} {s}" for s in ("ok", "unsupported", "failed") if counts[s])
    return "\n".join([text_table(table, right_from=len(keys) + 2), "", *notes, f"{tally}."])
