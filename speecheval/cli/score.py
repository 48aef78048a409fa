"""`score`: transcripts against references, with no model and no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from speecheval.cli.summary import accuracy_lines
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import build, checked, open_store
from speecheval.console import counted
from speecheval.errors import RequestError
from speecheval.io.files import to_json, write_atomically
from speecheval.results.run_files import breakdown_files
from speecheval.scoring.matching import Matched
from speecheval.scoring.metrics import MetricChoice
from speecheval.scoring.score import score
from speecheval.scoring.totals import total_scores
from speecheval.scoring.transcript_files import Reading, match_files


@dataclass(frozen=True)
class _Request:
    ref: str | None = None
    hyp: str | None = None
    run: str | None = None
    metric: MetricChoice = "auto"
    on_mismatch: Literal["fail", "score"] = "fail"
    to: str | None = None
    format: Literal["text", "json"] = "text"


def main(arguments: Arguments) -> int:
    config = load_config("score", arguments)
    request, reading = checked(_Request, config), checked(Reading, config)
    normalizer, metric = build(config["normalizer"], "normalizer"), request.metric
    if request.run and not (request.ref or request.hyp):
        reading.warn_if_unused([], [])
        run = open_store(config).find(request.run)
        matched = Matched(run.transcripts(), [], [], [])
        if metric == "auto":
            metric = run.record["config"].get("metric") or metric
    elif request.ref and request.hyp and not request.run:
        ref, hyp = (Path(name).expanduser() for name in (request.ref, request.hyp))
        matched = match_files(ref, hyp, reading, request.on_mismatch)
    else:
        raise RequestError("score takes either ref=FILE hyp=FILE, or run=RUN_ID.")
    result = score(matched.transcripts, normalizer, metric)
    if result is None:
        raise RequestError(
            f"The run {request.run} has no references. "
            "Give them as ref=FILE, with the run's hyp.txt as hyp=."
        )
    metadata = asdict(total_scores(matched, result))
    if request.to:
        _write(Path(request.to).expanduser(), breakdown_files(result))
    if request.format == "json":
        print(to_json(metadata), end="")
    else:
        title = f"{counted(metadata['utterances'], 'utterance')}, normalizer={normalizer.label}"
        print("\n".join([title, *accuracy_lines(metadata)]))
    return 0


def _write(folder: Path, files: dict[str, str]) -> None:
    """Write empty files too, so that none is left over from an earlier scoring."""
    try:
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise RequestError(f"Cannot write under {folder}: {error.strerror}.") from error
