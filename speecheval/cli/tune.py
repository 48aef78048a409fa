"""`tune`: which setting to ship, and what lost and why."""

import shlex
import textwrap
from dataclasses import asdict

from speecheval.cli.summary import text_table
from speecheval.config.arguments import Arguments
from speecheval.console import counted
from speecheval.io.files import to_json
from speecheval.report.wording import percent, points
from speecheval.tune.request import Request
from speecheval.tune.tuning import Candidate, Tuning, tune

_ALWAYS_LISTED = ("chosen", "failed", "over_limit")


def main(arguments: Arguments) -> int:
    request = Request.of(arguments)
    found = tune(request)
    print(to_json(asdict(found)).rstrip() if request.limits.format == "json" else _as_text(found))
    return int(found.overrides is None)


def _as_text(found: Tuning) -> str:
    listed = [each for each in found.candidates if each.speedup or each.status in _ALWAYS_LISTED]
    reasons = list(dict.fromkeys(each.reason for each in listed if each.reason))
    table = [["setting", "outcome", "speed-up", f"{found.metric.upper()} difference", "utterances"]]
    table += [
        [
            _setting(each),
            each.status.replace("_", " ")
            + (f" [{reasons.index(each.reason) + 1}]" if each.reason else ""),
            f"{each.speedup:.2f}" if each.speedup else "",
            _difference(each),
            f"{each.utterances:,}" if each.utterances else "",
        ]
        for each in listed
    ]  # fmt: skip
    notes = [f"[{number}] {reason}" for number, reason in enumerate(reasons, 1)]
    others = [each for each in found.candidates if each not in listed]
    if count := sum(each.status != "unsupported" for each in others):
        notes += [f"{counted(count, 'further setting')} needed no timing, or had no turn."]
    if refused := dict.fromkeys(
        " ".join(c.overrides[:2]) for c in others if c.status == "unsupported"
    ):
        notes += [
            f"Some or all of these cannot run here, and format=json says why: {', '.join(refused)}."
        ]
    wrapped = (textwrap.fill(each, 100, subsequent_indent="    ") for each in notes)
    return "\n".join([text_table(table, right_from=2), "", *wrapped, "", *_answer(found)])


def _setting(candidate: Candidate) -> str:
    overrides = shlex.join(candidate.overrides)
    return f"{overrides} (with {parts})" if (parts := candidate.ran_elsewhere) else overrides


def _difference(candidate: Candidate) -> str:
    return percent(candidate.error_diff, candidate.error_diff_low, candidate.error_diff_high, "+")


def _answer(found: Tuning) -> list[str]:
    if found.overrides is None:
        return [
            "The baseline breaks a limit, and nothing that meets the limits passed."
            if found.finished
            else "The budget ended before a verdict. The same command with resume=true goes on."
        ]
    winner = next(each for each in found.candidates if each.status == "chosen")
    lines = [f"Use        speecheval {shlex.join(found.overrides)}"]
    if winner.ran_elsewhere:
        lines += [f"           Part of the model runs elsewhere: {winner.ran_elsewhere}."]
    if winner.overrides == found.baseline:
        lines += [
            "Verdict    This is the baseline: nothing faster was shown to be within the margin."
        ]
        unsettled = any(each.status == "inconclusive" for each in found.candidates)
        return (
            lines + ["           More data or a wider margin would settle the others."] * unsettled
        )
    bounds = f" [{found.speedup_low:.2f}, {found.speedup_high:.2f}]" if found.speedup_low else ""
    lines += [
        f"Speed-up   {found.speedup:.2f}{bounds} over {shlex.join(found.baseline)}"
        if found.speedup
        else "Speed-up   The budget ended before it was measured. resume=true goes on.",
        f"Verdict    within, at a margin of {points(found.margin)}: {_difference(winner)}",
    ]
    if found.calibration_overlap and any(w.startswith("calibration=") for w in winner.overrides):
        lines += ["           It is calibrated on audio of this test set, which may flatter it."]
    return lines
