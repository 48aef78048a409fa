"""`compare`: did a setting cost accuracy, and how much faster is it?"""

import textwrap
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Literal

from msgspec import Meta

from speecheval.cli.summary import text_table
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import checked, open_store
from speecheval.io.files import to_json
from speecheval.report.comparison import Comparison, Margin, compare, find_candidates
from speecheval.report.divergence import Trace
from speecheval.report.settings import label, varying
from speecheval.report.wording import marked, points, speedup, wer_difference, word_pairs

_SPREADS = {
    "passes": "the extremes over the passes",
    "batches": "95% interval over the batches of one pass",
    None: "repeats=3 on both runs gives a spread",
}


@dataclass(frozen=True)
class _Request:
    baseline: str
    candidate: str | None = None
    margin: Margin = 0.002
    trace: bool = False
    show: Annotated[int, Meta(ge=0)] = 10
    format: Literal["text", "json"] = "text"


def main(arguments: Arguments) -> int:
    config = load_config("compare", arguments)
    request, store = checked(_Request, config), open_store(config)
    baseline = store.find(request.baseline)
    baseline.require_ok()
    candidates = find_candidates(store, baseline, request.candidate)
    comparisons = [compare(baseline, each, request.margin) for each in candidates]
    if request.trace:
        from speecheval.evaluation.trace import traces

        pairs = zip(comparisons, traces(baseline, candidates), strict=True)
        comparisons = [replace(comparison, trace=trace) for comparison, trace in pairs]
    if request.format == "json":
        print(to_json([asdict(each) for each in comparisons]), end="")
    else:
        keys = varying([baseline, *candidates])
        lines = [f"baseline   {baseline.id}  {label(baseline, keys)}"]
        for run, comparison in zip(candidates, comparisons, strict=True):
            lines += ["", f"candidate  {run.id}  {label(run, keys)}"]
            lines += _comparison_lines(comparison, request.show)
            lines += ["", *_trace_lines(comparison.trace, request.show)] if comparison.trace else []
        print("\n".join(lines))
    return int(any(comparison.verdict != "within" for comparison in comparisons))


def _comparison_lines(found: Comparison, show: int) -> list[str]:
    lines = [f"verdict    {found.verdict}, at a margin of {points(found.margin)}"]
    if found.wer_diff is None:
        lines += ["WER        none: the corpus has no reference words"]
    else:
        evidence = "too few utterances for an interval"
        if found.p_value is not None:
            p_value = "p < 0.01" if found.p_value < 0.01 else f"p = {found.p_value:.3f}"
            evidence = f"{p_value}, drawn by {found.drawn_by}"
        lines += [
            f"WER        {found.baseline_wer:.2%} -> {found.candidate_wer:.2%}: "
            f"{wer_difference(found)} points, {evidence}"
        ]
    if found.speedup is not None:
        across = "" if found.same_machine else " across different machines"
        lines += [f"speed-up   {speedup(found)}{across} ({_SPREADS[found.speedup_over]})"]
    lines += [f"changed    {found.changed:,} of {found.utterances:,} transcripts"]
    for change in found.changes[:show]:
        errors = "" if change.errors_diff is None else f" ({change.errors_diff:+d})"
        words = textwrap.shorten(marked(word_pairs(change)), 300, placeholder=" ...")
        lines += [f"  {change.id}{errors}  {words}"]
    if 0 < show < found.changed:
        lines += [f"  and {found.changed - show:,} more: show={found.changed} lists them all"]
    return lines


def _trace_lines(trace: Trace, show: int) -> list[str]:
    batches = "the same batches" if trace.same_batches else "each run's own batches, which differ"
    errors = "" if trace.errors_diff is None else f", word errors {trace.errors_diff:+,d}"
    rows = [
        [
            each.id,
            f"{each.largest_difference:.3g}",
            f"{each.flipped_frames} of {each.frames}",
            "changed" if each.changed else "same",
            "" if each.errors_diff is None else f"{each.errors_diff:+d}",
        ]
        for each in trace.utterances[:show]
    ]
    headings = ["utterance", "largest difference", "frames flipped", "transcript", "word errors"]
    return [
        f"trace      on {batches}: logits differ by up to {trace.largest_difference:.3g}",
        f"           frames flipped {trace.flipped_frames:,} of {trace.frames:,}, "
        f"transcripts changed {trace.changed:,}{errors}",
        *([textwrap.indent(text_table([headings, *rows]), "  ")] if rows else []),
    ]
