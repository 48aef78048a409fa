"""What a finished benchmark prints. It reads the same object that `format=json` prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speecheval.console import counted
from speecheval.measure.contention import is_contended
from speecheval.measure.drift import MIN_ITERATIONS

Result = Mapping[str, Any]

# A shared machine's own speed can wander by a tenth within a run this short.
_BRIEF_RUN_MS = 3000


def figure(value: float) -> str:
    """Format a measurement to three digits, and never with an exponent."""
    decimals = next((d for d in range(7) if abs(value) >= 10.0 ** (2 - d)), 6)
    return f"{value:,.{decimals}f}" if value else "0"


def summary(result: Result, csv: Path) -> str:
    folder = Path(result["folder"])
    width = max(map(len, [*result["fed"], *result["first_outputs"]]), default=0)
    lines = [f"{result['model_path']} under {result['runtime']}: {_placement(result)}"]
    lines += [
        f"  in   {name:{width}}  {fed['shape']}  ({fed['values']})"
        for name, fed in result["fed"].items()
    ]
    lines += [
        f"  out  {name:{width}}  {'x'.join(map(str, shape)) or 'scalar'}"
        for name, shape in result["first_outputs"].items()
    ]
    lines += ["", *(f"{label:12}{text}" for label, text in _figures(result).items())]
    if result["against"]:
        lines += ["", *_against(result)]
    if "operators" in result:
        lines += ["", (folder / "profile.txt").read_text(encoding="utf-8").rstrip()]
    names = ", ".join(sorted(file.name for file in folder.iterdir()))
    return "\n".join([*lines, "", f"Row added to {csv}", f"In {folder}: {names}"])


def _placement(ran: Result) -> str:
    provider = f" ({ran['provider']})" if ran["provider"] else ""
    threads = counted(ran["threads"], "thread")
    precision = ran["precision"] or "its own precision"
    if ran.get("float_precision") not in (None, "fp32"):
        precision += f" with the other layers in {ran['float_precision']}"
    return f"{precision} on {ran['device']}{provider}, {threads}"


def _figures(result: Result) -> dict[str, str]:
    def show(column: str) -> str:
        return figure(result[column])

    spread = "" if result["std_ms"] is None else f" +/- {show('std_ms')}"
    percentiles = "  ".join(f"{p} {show(f'{p}_ms')}" for p in ("p50", "p90", "p95", "p99", "max"))
    rows = f", {show('rows_per_s')} rows/s" if (result["batch_size"] or 1) > 1 else ""
    lines = {
        "Load": f"{show('load_s')} s",
        "First": f"{show('first_ms')} ms, {result['first_ms'] / result['p50_ms']:.1f} times p50",
        "Steady": f"{show('mean_ms')}{spread} ms over {result['iterations']:,} iterations",
        "": percentiles,
        "Throughput": f"{show('throughput_per_s')} inferences/s{rows}",
    }
    if result["to_device_ms"] is not None:
        lines["Copies"] = f"{show('to_device_ms')} ms to the GPU and {show('to_host_ms')} ms back"
    if result["rtf"]:
        lines["RTF"] = (
            f"{show('rtf')}, {show('rtfx')} times real time, "
            f"for {show('audio_s')} s of audio in an inference"
        )
    lines["Memory"] = (
        f"peak {result['peak_rss_mb']:,.0f} MB, of which {result['base_rss_mb']:,.0f} before "
        f"loading{_growth(result, 'memory')}"
    )
    if result["peak_gpu_mb"] is not None:
        lines["GPU memory"] = f"peak {result['peak_gpu_mb']:,.0f} MB{_growth(result, 'gpu_memory')}"
    if is_contended(result["contention"]):
        lines["Contention"] = f"{result['contention']:.0%} of the time was lost to other work"
    return lines | {"Drift": _drift(result)}


def _growth(result: Result, prefix: str) -> str:
    growth_mb = result[f"{prefix}_growth_mb"] or 0.0
    return {
        "leaking": f"; leaking: {growth_mb:,.1f} MB more by the end, and still growing",
        "grew": f"; grew by {growth_mb:,.1f} MB, but not steadily as in a leak",
        "steady": "; steady",
    }.get(result[f"{prefix}_verdict"], "")


def _drift(result: Result) -> str:
    verdict, change = result["drift_verdict"], result["fitted_change"]
    if verdict == "too short":
        return f"too short to tell: that takes {MIN_ITERATIONS} iterations"
    if change is None:
        return "unclear: the inputs' sizes follow the clock"
    text = f"{verdict}: {change:+.1%} from start to end"
    brief = result["iterations"] * result["mean_ms"] < _BRIEF_RUN_MS
    text += {
        "rising": ", in a run so brief that the machine may be the cause" * brief,
        "unclear": ", which noise could explain; run for longer",
        "falling": "; a longer warmup may help",
    }.get(verdict, "")
    if stalls := result["stalled_iterations"]:
        which = "1 stall, at" if len(stalls) == 1 else f"{len(stalls):,} stalls, the first at"
        text += f"; {which} iteration {stalls[0]:,}"
    return text


def _against(result: Result) -> list[str]:
    theirs, speedup = result["against_ran"], result["speedup"]
    slower = f", so {1 / speedup:.2f} times as slow" if speedup < 1 else ""
    lines = [
        f"Against {result['against']}: {theirs['runtime']}, {_placement(theirs)}",
        f"{'Speed-up':12}{speedup:.2f}{slower}: p50 {figure(result['paired_p50_ms'])} ms against "
        f"{figure(result['against_p50_ms'])} ms, in turns",
    ]
    for each in result["differences"]:
        gaps = [] if each["max_abs"] is None else [
            f"largest difference {each['max_abs']:.2g}, relative {each['max_rel']:.2g}"
        ]  # fmt: skip
        side = "within" if each["within_tolerance"] else "BEYOND"
        verdict = f"DIFFERS: {each['problem']}" if each["problem"] else (
            f"{side} tolerance={result['tolerance']:g}"
        )  # fmt: skip
        lines.append(f"{'Output':12}{each['output']}: {'; '.join([*gaps, verdict])}")
    if not result["differences"]:
        lines.append("No output is a tensor of numbers, so none could be compared.")
    if not result["repeatable"]:
        lines.append("The outputs differ between two runs of one side too: the network is random.")
    return lines
