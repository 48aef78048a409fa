"""The `tune` command: try out several settings, print their results, and recommend the best."""

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import asdict

from speecheval.config.arguments import Arguments
from speecheval.console import counted
from speecheval.io.files import to_json
from speecheval.results.formatting import bounded, joined, percent, points
from speecheval.results.text_tables import text_table
from speecheval.tune.request import TuneRequest
from speecheval.tune.tuning import Candidate, Tuning, tune

_ALWAYS_LISTED = ("chosen", "failed", "over_limit")


def main(arguments: Arguments) -> int:
    request = TuneRequest.parse(arguments)
    found = tune(request)
    print(to_json(asdict(found)).rstrip() if request.options.format == "json" else _as_text(found))
    return 1 if found.overrides is None else 0


def _as_text(found: Tuning) -> str:
    listed = [each for each in found.candidates if each.speedup or each.status in _ALWAYS_LISTED]
    reasons = list(dict.fromkeys(each.reason for each in listed if each.reason))
    headings = [
        "setting",
        "outcome",
        "speed-up",
        f"{found.metric.upper()} difference",
        "utterances",
    ]
    table = text_table([headings, *(_table_row(each, reasons) for each in listed)], right_from=2)
    notes = [f"[{number}] {reason}" for number, reason in enumerate(reasons, 1)]
    notes += _unlisted_notes([each for each in found.candidates if each not in listed])
    if found.contended:
        notes.append(
            "The machine was busy during some timings, so the speed-ups and the ranking may be "
            "wrong. Run tune again on a quiet machine, without resume."
        )
    wrapped = (textwrap.fill(note, 100, subsequent_indent="    ") for note in notes)
    return "\n".join([table, "", *wrapped, "", *_answer(found)])


def _table_row(candidate: Candidate, reasons: Sequence[str]) -> list[str]:
    setting, outcome = shlex.join(candidate.overrides), candidate.status.replace("_", " ")
    if candidate.ran_elsewhere:
        setting += f" (with {candidate.ran_elsewhere})"
    if candidate.reason:
        outcome += f" [{reasons.index(candidate.reason) + 1}]"
    speedup = f"{candidate.speedup:.2f}" if candidate.speedup else ""
    utterances = f"{candidate.utterances:,}" if candidate.utterances else ""
    return [setting, outcome, speedup, _difference(candidate), utterances]


def _unlisted_notes(unlisted: Sequence[Candidate]) -> list[str]:
    notes = []
    unsupported = [each for each in unlisted if each.status == "unsupported"]
    if untimed := len(unlisted) - len(unsupported):
        notes.append(f"Not timed: {counted(untimed, 'further setting')}.")
    if unsupported:
        variants = dict.fromkeys(" ".join(each.overrides[:2]) for each in unsupported)
        notes.append(
            f"This machine or model refused settings with {joined(variants, 'or')}. format=json "
            "gives the reasons."
        )
    return notes


def _difference(candidate: Candidate) -> str:
    return percent(candidate.error_diff, candidate.error_diff_low, candidate.error_diff_high, "+")


def _answer(found: Tuning) -> list[str]:
    if found.overrides is None and found.finished:
        return ["The baseline breaks a limit, and no setting that meets the limits passed."]
    if found.overrides is None:
        return ["The budget ended before a verdict. Add resume=true to continue the search."]
    winner = next(each for each in found.candidates if each.status == "chosen")
    lines = [f"Use        speecheval {shlex.join(found.overrides)}"]
    if winner.ran_elsewhere:
        lines.append(f"           Part of the model runs elsewhere: {winner.ran_elsewhere}.")
    if winner.overrides == found.baseline:
        lines.append(
            "Verdict    This is the baseline: nothing faster was shown to be within the margin."
        )
    elif found.speedup:
        speedup = bounded(found.speedup, found.speedup_low, found.speedup_high, ".2f")
        lines.append(f"Speed-up   {speedup} over {shlex.join(found.baseline)}")
        verdict = "the runtime and precision are the baseline's"
        if winner.utterances:
            verdict = _difference(winner)
        lines.append(f"Verdict    within, at a margin of {points(found.margin)}: {verdict}")
    if not winner.utterances and any(each.status == "inconclusive" for each in found.candidates):
        lines.append("           The inconclusive settings need more data or a wider margin.")
    is_calibrated = any(override.startswith("calibration=") for override in winner.overrides)
    if found.calibration_overlap and is_calibrated:
        lines.append("           It is calibrated on audio of this test set, which may flatter it.")
    return lines
