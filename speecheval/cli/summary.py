"""What a finished run prints."""

import textwrap
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from speecheval.console import counted
from speecheval.measure.clock import STAGES
from speecheval.measure.contention import is_contended
from speecheval.results.caveats import accuracy_mark, caveats_in_words, mark_notes, speed_mark
from speecheval.results.run import Run
from speecheval.results.selectors import with_adapter
from speecheval.results.store import Store
from speecheval.scoring.faults import describe_faults
from speecheval.scoring.numbers import describe_number_errors

if TYPE_CHECKING:
    from speecheval.execution.sweep import Outcome
    from speecheval.scoring.subsets import Subset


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

    def rate(metric: str) -> str:
        low, high = row[f"{metric}_low"], row[f"{metric}_high"]
        return f"{metric.upper()}   {row[metric]:.2%}" + (
            "" if low is None else f" [{low:.2%}, {high:.2%}]"
        )

    lines = {"wer": f"{rate('wer')}   {counts}", "cer": rate("cer")}
    formatting = {
        "cased_wer": "case-sensitive WER",
        "punctuation_error_rate": "punctuation error rate",
    }
    if rates := [
        f"{name} {row[key]:.2%}" for key, name in formatting.items() if row[key] is not None
    ]:
        lines["formatting"] = f"      {', '.join(rates)}"
    if sentence := describe_number_errors(row.get("number_error_share")):
        lines["numbers"] = _note(sentence)
    if (metric := row["metric"] or "wer") != "wer":
        lines.pop(metric, None)
        return [f"{rate(metric)}   the metric for this corpus", *lines.values()]
    return list(lines.values())


def _note(text: str) -> str:
    """Indent a remark under the error rates."""
    return textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)


def subset_lines(subsets: Sequence["Subset"], metric: str) -> list[str]:
    """Return a table for each column of `by=`."""
    from speecheval.report.wording import percent
    from speecheval.scoring.metrics import UNITS
    from speecheval.scoring.subsets import NO_VALUE

    lines = []
    for column, members in groupby(subsets, lambda each: each.column):
        table = [[column, "utterances", f"{UNITS[metric]}s", f"{metric.upper()} %", "difference"]]
        table += [
            [
                each.value or NO_VALUE, f"{each.utterances:,}", f"{each.length:,}",
                percent(each.error, each.error_low, each.error_high),
                percent(each.error_diff, each.error_diff_low, each.error_diff_high, "+"),
            ]
            for each in members
        ]  # fmt: skip
        is_paired = any(row[-1] for row in table[1:])
        lines += ["", text_table([row if is_paired else row[:-1] for row in table])]
    return lines


def error_cells(
    rows: Sequence[Mapping[str, Any]],
) -> tuple[str, Callable[[Mapping[str, Any]], str]]:
    """Return the heading and the formatter of a column of error rates, each in its run's metric."""
    metrics = sorted({row["metric"] or "wer" for row in rows if row["wer"] is not None})

    def cell(row: Mapping[str, Any]) -> str:
        metric = row["metric"] or "wer"
        name = f"{metric.upper()} " * bool(metrics[1:])
        rate = "" if row[metric] is None else f"{name}{row[metric]:.2%}"
        if rate and row["data_group_by"]:
            rate += f" by {row['data_group_by']}"
        return rate + accuracy_mark(row)

    return "/".join(metrics).upper() or "WER", cell


def speed_cell(row: Mapping[str, Any], column: str = "rtfx") -> str:
    return "" if row[column] is None else f"{row[column]:,.1f}{speed_mark(row)}"


def _stage_table(row: Mapping[str, Any]) -> str:
    figures = {"s": ".3f", "p50_ms": ".1f", "p95_ms": ".1f"}
    stages = [
        [stage, *(format(row[f"{stage}_{name}"], spec) for name, spec in figures.items())]
        for stage in STAGES
    ]
    if row["segment_s"]:
        stages.insert(1, ["segment", f"{row['segment_s']:.3f}", "", ""])
    return text_table([["stage", "total s", "p50 ms", "p95 ms"], *stages])


def _heading(run: Run) -> str:
    row = run.row
    model = f"{row['model_path']}{with_adapter(run)}"
    how = f"{model}, timed from end to end"
    if row["device"]:
        how = (
            f"{model} under {row['runtime']}: {row['precision']} on {row['device']}, "
            f"{counted(row['threads'], 'thread')}"
        )
    notes = [
        f"{row['label']}: {how}" if row["label"] else how,
        row["shards"] > 1 and f"in each of {row['shards']} shards",
        f"batch size {row['batch_size']}",
        row["implementation"] == "stock" and "stock implementation",
        row["overlap"] and "overlapped",
        row["resumed"] and "resumed",
    ]
    return ", ".join(filter(None, notes))


def _corpus_line(row: Mapping[str, Any]) -> str:
    scored = counted(row["utterances"], "utterance")
    if row["data_group_by"]:
        scored = f"{counted(row['utterances'], 'group')} by {row['data_group_by']}"
    facts = [scored, f"{row['audio_s']:,.1f} s of audio"]
    counts = {
        "skipped": "skipped",
        "chunked": "split at pauses" if row["overflow"] == "vad" else "chunked",
        "cut": "cut",
        "mixed_down": "mixed down",
    }
    facts += [f"{row[column]:,} {what}" for column, what in counts.items() if row[column]]
    if row["dropped_pause_s"]:
        facts += [f"{row['dropped_pause_s']:,.1f} s of pauses not transcribed"]
    if row["unlabelled"] and row["ref_words"] is not None:
        facts += [f"{row['unlabelled']:,} without a reference"]
    return f"{' '.join(filter(None, [row['data'], row['data_split']]))}: {', '.join(facts)}"


def summary(run: Run, store: Store) -> str:
    row, folder = run.row, run.folder or store.folder(run.id)
    lines = []
    if row["ref_words"] is None:
        lines += [f"{each.id}  {each.pred_text}" for each in run.transcripts()] + [""]
    lines += [_heading(run), _corpus_line(row), "", *accuracy_lines(row)]
    lines += [_note(each) for each in caveats_in_words(row)]
    if faults := describe_faults(row):
        lines += [_note(faults)]
    if row["rtf"] is not None:
        spread = "" if row["rtf_spread"] is None else f", spread {row['rtf_spread']:.1%}"
        lines += [f"RTF   {row['rtf']:.4g}   {row['rtfx']:,.1f} times real time{spread}"]
        if is_contended(row["contention"]):
            lines += [f"Busy  {row['contention']:.0%} of the timed pass was lost to other work"]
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
    notes += mark_notes(outcome.row for outcome in outcomes)
    counts = Counter(outcome.row["status"] for outcome in outcomes)
    tally = ", ".join(f"{counts[s]} {s}" for s in ("ok", "unsupported", "failed") if counts[s])
    return "\n".join([text_table(table, right_from=len(keys) + 2), "", *notes, f"{tally}."])
