"""Format a finished benchmark as text, from the object that `format=json` prints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from speecheval.console import counted
from speecheval.measure.contention import is_contended
from speecheval.measure.drift import MIN_ITERATIONS
from speecheval.results.formatting import bounded, three_digits

BenchResult = Mapping[str, Any]

# In a shorter run, a rise of 10% may come from a shared machine and not from the network.
_BRIEF_RUN_MS = 3000


def summary(result: BenchResult, csv: Path) -> str:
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


def _placement(ran: BenchResult) -> str:
    provider = f" ({ran['provider']})" if ran["provider"] else ""
    threads = counted(ran["threads"], "thread")
    precision = ran["precision"] or "an unknown precision"
    if ran.get("float_precision") not in (None, "fp32"):
        precision += f" with the other layers in {ran['float_precision']}"
    return f"{precision} on {ran['device']}{provider}, {threads}"


def _figures(result: BenchResult) -> dict[str, str]:
    def show(column: str) -> str:
        return three_digits(result[column])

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


def _growth(result: BenchResult, prefix: str) -> str:
    growth_mb = result[f"{prefix}_growth_mb"] or 0.0
    return {
        "leaking": f"; leaking: {growth_mb:,.1f} MB more by the end, and still growing",
        "grew": f"; grew by {growth_mb:,.1f} MB, but not steadily as in a leak",
        "steady": "; steady",
    }.get(result[f"{prefix}_verdict"], "")


def _drift(result: BenchResult) -> str:
    verdict, change = result["drift_verdict"], result["fitted_change"]
    if verdict == "too short":
        return f"too short to tell: the test needs {MIN_ITERATIONS} iterations"
    if change is None:
        return "unclear: the input sizes grow or shrink over the run too"
    text = f"{verdict}: {change:+.1%} from start to end"
    if verdict == "rising" and result["iterations"] * result["mean_ms"] < _BRIEF_RUN_MS:
        text += ", in a run so brief that the machine may be the cause"
    elif verdict == "unclear":
        text += ", which noise could explain; run for longer"
    elif verdict == "falling":
        text += "; a longer warmup may help"
    if stalls := result["stalled_iterations"]:
        which = "1 stall, at" if len(stalls) == 1 else f"{len(stalls):,} stalls, the first at"
        text += f"; {which} iteration {stalls[0]:,}"
    return text


def _against(result: BenchResult) -> list[str]:
    baseline, ratio = result["against_ran"], result["speedup"]
    speedup = bounded(ratio, result["speedup_low"], result["speedup_high"], spec=".2f")
    if result["speedup_contended"]:
        speedup = f"{ratio:.2f} (unreliable: the machine was busy)"
    if ratio < 1:
        speedup += f", so {1 / ratio:.2f} times as slow"
    lines = [
        f"Against {result['against']}: {baseline['runtime']}, {_placement(baseline)}",
        f"{'Speed-up':12}{speedup}: p50 {three_digits(result['paired_p50_ms'])} ms against "
        f"{three_digits(result['against_p50_ms'])} ms",
    ]
    for each in result["differences"]:
        lines.append(f"{'Output':12}{each['output']}: {_difference(each, result['tolerance'])}")
    if not result["differences"]:
        lines.append("No output is a tensor of numbers, so none could be compared.")
    if not result["repeatable"]:
        lines.append("Two runs with the same settings differ too, so the network is random.")
    return lines


def _difference(difference: BenchResult, tolerance: float) -> str:
    parts = []
    if difference["max_abs"] is not None:
        parts.append(
            "largest difference {max_abs:.2g}, relative {max_rel:.2g}".format(**difference)
        )
    if difference["problem"]:
        parts.append(f"DIFFERS: {difference['problem']}")
    else:
        verdict = "within" if difference["within_tolerance"] else "BEYOND"
        parts.append(f"{verdict} tolerance={tolerance:g}")
    return "; ".join(parts)
