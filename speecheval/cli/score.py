"""`score`: transcripts against references, with no model and no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from speecheval.cli.summary import accuracy_lines, subset_lines, text_table
from speecheval.config.analysis import AnalysisKeys
from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config
from speecheval.config.objects import build, checked, open_store
from speecheval.console import counted
from speecheval.errors import RequestError
from speecheval.io.files import to_json, write_atomically
from speecheval.io.overwrite import refuse_to_overwrite
from speecheval.report.wording import timing
from speecheval.results.csv_file import csv_text
from speecheval.results.run_files import breakdown_files
from speecheval.scoring.matching import Matched
from speecheval.scoring.metrics import MetricChoice
from speecheval.scoring.score import score
from speecheval.scoring.totals import Scores, total_scores
from speecheval.scoring.transcript_files import Reading, match_files

_MOST_MISSED = 10


@dataclass(frozen=True)
class _Request(AnalysisKeys):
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
    keywords = request.read_keywords()
    if request.run and not (request.ref or request.hyp):
        reading.warn_if_unused([], [])
        store = open_store(config)
        run = store.find(request.run)
        run_folder = run.folder or store.folder(run.id)
        matched = Matched(run.transcripts(), [], [], [], files=list(run_folder.glob("*")))
        if metric == "auto":
            metric = run.record["config"].get("metric") or metric
    elif request.hyp and not request.run:
        ref = Path(request.ref).expanduser() if request.ref else None
        matched = match_files(ref, Path(request.hyp).expanduser(), reading, request.on_mismatch)
    else:
        raise RequestError("score takes either ref=FILE hyp=FILE, or run=RUN_ID.")
    result = score(matched.transcripts, normalizer, metric)
    if result is None:
        raise RequestError(
            f"The run {request.run} has no references. "
            "Give them as ref=FILE, with the run's hyp.txt as hyp=."
        )
    scores = total_scores(matched, result, request.by_columns(), keywords)
    metadata = asdict(scores)
    if request.to:
        folder, files = Path(request.to).expanduser(), breakdown_files(result)
        for name, rows in {
            "by": metadata["by"],
            "keywords_missed": metadata["keywords_missed"],
        }.items():
            if rows or (folder / f"{name}.csv").exists():
                files[f"{name}.csv"] = csv_text(rows, list(rows[0])) if rows else ""
        inputs = list(matched.files)
        if request.keywords:
            inputs.append(Path(request.keywords).expanduser())
        if normalizer.replacements:
            inputs.append(normalizer.replacements.path)
        refuse_to_overwrite(inputs, [folder / name for name in files])
        _write(folder, files)
    if request.format == "json":
        print(to_json(metadata), end="")
    else:
        title = f"{counted(metadata['utterances'], 'utterance')}, normalizer={normalizer.label}"
        lines = [title, *accuracy_lines(metadata)]
        lines += [f"Times {timing(scores.timing)}"] if scores.timing else []
        lines += subset_lines(scores.by, scores.metric)
        print("\n".join(lines + _keyword_lines(scores)))
    return 0


def _keyword_lines(scores: Scores) -> list[str]:
    if scores.keyword_occurrences is None:
        return []
    recall, precision = (
        "none" if rate is None else f"{rate:.2%}"
        for rate in (scores.keyword_recall, scores.keyword_precision)
    )
    occurrences = counted(scores.keyword_occurrences, "occurrence")
    lines = ["", f"Keywords   recall {recall} of {occurrences}, precision {precision}"]
    rows = [
        [each.keyword, each.recognized_as or "*", f"{each.missed} of {each.occurrences}"]
        for each in scores.keywords_missed[:_MOST_MISSED]
    ]
    if rows:
        lines.append(text_table([["keyword", "recognized as", "missed"], *rows], 2))
    return lines


def _write(folder: Path, files: dict[str, str]) -> None:
    """Write empty files too, so that none is left over from an earlier scoring."""
    try:
        for name, content in files.items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise RequestError(f"Cannot write under {folder}: {error.strerror}.") from error
