"""A stored run's settings, opened again."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from speecheval.config.components import Components, load_corpus
from speecheval.config.compose import allow_imports_from
from speecheval.config.secrets import config_with_secrets
from speecheval.corpus.corpus import Corpus
from speecheval.errors import RequestError
from speecheval.evaluation.evaluator import Evaluator
from speecheval.evaluation.settings import Settings
from speecheval.results.migrations import CHUNK_AND_RETRY
from speecheval.results.run import Run


@contextlib.contextmanager
def reopen(run: Run, *, overlap: bool = False) -> Iterator[tuple[Evaluator, Corpus]]:
    """Give a run's evaluator and corpus, in its launch folder. Refuse if either has changed."""
    config, row = run.record["config"], run.row
    for group in ("model", "data"):
        if "_target_" not in config[group]:
            raise RequestError(f"{run.id} cannot be run again, as its {group} was held in memory.")
    if row["overflow"] == CHUNK_AND_RETRY:
        raise RequestError(
            f"{run.id} cannot be run again, as this release no longer gives a transducer a second "
            "attempt at long audio. Evaluate it anew."
        )
    allow_imports_from(run.record["config_dirs"])
    origin = Path(run.record.get("launch_folder") or ".")
    # `device=auto` must not lead to another device than the run's.
    device = str(row["device"]).partition(",")[0]
    placed = {"device": device if device.startswith("cuda") else "cpu", "threads": row["threads"]}
    with contextlib.chdir(origin if origin.is_dir() else "."):
        config = config_with_secrets(run)
        parts = Components.of(config | placed)
        padding = replace(parts.padding, round_lengths=bool(row["padding_rounded"]))
        settings = Settings(parts.placement.batch_size, max(1, config["warmup"]), overlap=overlap)
        target = parts.target()
        with load_corpus(config["data"]) as (corpus, _):
            model = parts.model()
            for what, digest in (("data", corpus.digest), ("model", model.digest)):
                if digest != row[f"{what}_hash"]:
                    raise RequestError(f"The {what} of {run.id} has changed since. Run it again.")
            audio = parts.calibration(model.sample_rate)
            if audio and audio.digest != row["calibration_hash"]:
                raise RequestError(f"The calibration of {run.id} has changed since. Run it again.")
            with Evaluator(model, parts.backend, target, padding, settings) as evaluator:
                if row["quantization"]:
                    _require_same_recipe(run, evaluator)
                yield evaluator, corpus


def _require_same_recipe(run: Run, evaluator: Evaluator) -> None:
    with evaluator.active() as loaded:
        recipe = loaded.recognizer.label.quantization
    if recipe != run.row["quantization"]:
        raise RequestError(
            f"{run.id} cannot be run again, as its int8 recipe was {run.row['quantization']} and "
            f"its settings now give {recipe}. Evaluate it anew."
        )
