"""The Python interface."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speecheval.errors import RequestError


@dataclass(frozen=True)
class Result:
    """A finished run. Rates are fractions, and None where they do not apply.

    `row` holds every column of results.csv, and `transcripts` the hypotheses, by utterance id.
    """

    run_id: str
    folder: Path
    wer: float | None
    cer: float | None
    rtf: float | None
    rtfx: float | None
    row: Mapping[str, Any] = field(repr=False)
    transcripts: Mapping[str, str] = field(repr=False)


def evaluate(overrides: Sequence[str] = ()) -> Result:
    """Run one evaluation in this process, and store it as the command line would.

    `overrides` are the command line's words, such as `["runtime=onnx", "batch_size=8"]`.
    Raises RequestError for a wrong request, its subclass UnsupportedError for one that cannot
    run here, and their base SpeechevalError for a run that fails.
    """
    from speecheval.cli.evaluate import build_job
    from speecheval.config.arguments import parse_arguments
    from speecheval.evaluation.evaluator import run_job

    if isinstance(overrides, str):
        raise RequestError(f"evaluate takes a list of overrides, such as {overrides.split()}.")
    arguments = parse_arguments(overrides)
    if arguments.multirun or arguments.show_config:
        raise RequestError("evaluate runs one job. -m and --cfg belong to the command line.")
    run = run_job(build_job(arguments))
    row = run.row
    hyps = {each.id: each.pred_text for each in run.transcripts()}
    return Result(run.id, run.folder, row["wer"], row["cer"], row["rtf"], row["rtfx"], row, hyps)
