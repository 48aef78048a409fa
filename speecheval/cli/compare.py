"""`compare`: did a setting cost accuracy, and how much faster is it?"""

import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from speecheval.cli.summary import subset_lines, text_table
from speecheval.compare.candidates import Rescoring, Source, find_candidates, find_source
from speecheval.compare.comparing import compare_all
from speecheval.compare.comparison import Comparison
from speecheval.compare.criteria import CriteriaKeys
from speecheval.compare.divergence import Trace
from speecheval.compare.retime import RetimeKeys
from speecheval.config.analysis import listed
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import build, checked, open_store
from speecheval.console import log
from speecheval.io.files import to_json
from speecheval.measure.contention import is_contended
from speecheval.report.names import short_names
from speecheval.report.settings import varying
from speecheval.report.wording import (
    disagreement,
    error_difference,
    marked,
    points,
    speedup,
    timing,
    unit_pairs,
)
from speecheval.results.caveats import caveats_in_words
from speecheval.results.failures import describe_failed
from speecheval.results.run import Run
from speecheval.scoring.metrics import UNITS
from speecheval.scoring.transcript_files import Reading


@dataclass(frozen=True)
class _Request:
    baseline: str
    by: str | None = None
    candidate: str | None = None
    ref: str | None = None
    on_mismatch: Literal["fail", "score"] = "fail"
    trace: bool = False
    show: Annotated[int, Meta(ge=0)] = 10
    format: Literal["text", "json"] = "text"


def main(arguments: Arguments) -> int:
    config = load_config("compare", arguments)
    request, store = checked(_Request, config), open_store(config)
    criteria, retimer = checked(CriteriaKeys, config).read(), checked(RetimeKeys, config).retimer()
    reading = checked(Reading, config)
    rescoring = Rescoring(
        reading.references(Path(request.ref).expanduser()) if request.ref else None,
        build(config["normalizer"], "normalizer") if "normalizer" in config else None,
        request.on_mismatch,
    )
    baseline = find_source(store, request.baseline, reading)
    candidates, failures = find_candidates(
        store, baseline, request.candidate, reading, rescored=rescoring.normalizer is not None
    )
    files = [each for each in (baseline, *candidates) if not isinstance(each, Run)]
    reading.warn_if_unused([rescoring.references] if rescoring.references else [], files)
    if not (rescoring.references or isinstance(baseline, Run)):
        rescoring = replace(rescoring, references=reading.own_references(baseline))
    comparisons = compare_all(
        baseline,
        candidates,
        criteria,
        rescoring,
        retimer,
        trace=request.trace,
        by=listed(request.by),
    )
    if request.format == "json":
        print(to_json([asdict(each) for each in comparisons]), end="")
    else:
        runs = [each for each in (baseline, *candidates) if isinstance(each, Run)]
        names = short_names(runs, varying(runs))
        lines = _source_lines("baseline", baseline, names)
        for source, comparison in zip(candidates, comparisons, strict=True):
            lines += ["", *_source_lines("candidate", source, names)]
            lines += _comparison_lines(comparison) + _change_lines(comparison, request.show)
            lines += subset_lines(comparison.by, comparison.metric)
            lines += ["", *_trace_lines(comparison.trace, request.show)] if comparison.trace else []
        print("\n".join(lines))
    for failure in failures:
        log.warning("A candidate has no result, and does not pass. %s", describe_failed(failure))
    return int(bool(failures) or not all(each.passed for each in comparisons))


def _line(title: str, text: str) -> str:
    return f"{title:11}{text}"


def _source_lines(role: str, source: Source, names: Mapping[str, str]) -> list[str]:
    if not isinstance(source, Run):
        return [_line(role, source.name)]
    row = source.row
    notes = caveats_in_words(row)
    if is_contended(row["contention"]):
        notes += [f"timed on a busy machine, which took {row['contention']:.0%} of the pass"]
    return [_line(role, f"{source.id}  {names[source.id]}"), *(_line("", n) for n in notes)]


def _comparison_lines(found: Comparison) -> list[str]:
    judged = f"{found.verdict}, at a margin of {points(found.margin)}"
    judged += ", and significantly better" * found.better
    if found.words_needed:
        judged += f": about {found.words_needed:,} {UNITS[found.metric]}s in all would settle it"
    lines = [_line("verdict", judged), _line(found.metric.upper(), _accuracy(found))]
    if found.disagreement is not None and (
        found.unlabelled or "max_disagreement" in found.failed_gates
    ):
        lines += [
            _line("disagree", f"{disagreement(found)}% of the baseline's {UNITS[found.metric]}s")
        ]
    if found.timing:
        lines += [_line("word times", f"{found.timing.moved:.1%} moved: {timing(found.timing)}")]
    if found.speedup is not None:
        lines += [_line("speed-up", f"{speedup(found)}{_timing(found)}")]
    if found.passed != (found.verdict == "within") or set(found.failed_gates) - {"margin"}:
        lines += [
            _line(
                "gates", "passed" if found.passed else f"not met: {', '.join(found.failed_gates)}"
            )
        ]
    return lines


def _accuracy(found: Comparison) -> str:
    if found.error_diff is None:
        return "none: the corpus has no reference words"
    evidence = "too few utterances for an interval"
    if (p_value := found.error_p_value) is not None:
        evidence = (
            f"{'p < 0.01' if p_value < 0.01 else f'p = {p_value:.3f}'}, drawn by {found.drawn_by}"
        )
    if found.unlabelled:
        evidence += f", on the {found.utterances - found.unlabelled:,} with a reference"
    return (
        f"{found.baseline_error:.2%} -> {found.candidate_error:.2%}: "
        f"{error_difference(found)} points, {evidence}"
    )


def _timing(found: Comparison) -> str:
    if found.speedup_over == "turns":
        return ", timed in turns" + " on a busy machine: do not rely on it" * found.contended
    how = "" if found.same_machine else " across different machines"
    how += " on a busy machine: do not rely on it" * found.contended
    return f", from separate runs{how}. retime=true times both in turns"


def _change_lines(found: Comparison, show: int) -> list[str]:
    count = found.changed_normalized
    raw = f" ({found.changed:,} before normalising)" * (found.changed != count)
    lines = [_line("changed", f"{count:,} of {found.utterances:,} transcripts{raw}")]
    for change in found.changes[:show]:
        errors = "" if change.errors_added is None else f" ({change.errors_added:+d})"
        units = textwrap.shorten(marked(unit_pairs(change, found.metric)), 300, placeholder=" ...")
        lines += [f"  {change.id}{errors}  {units}"]
    if 0 < show < count:
        lines += [f"  and {count - show:,} more: show={count} lists them all"]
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
