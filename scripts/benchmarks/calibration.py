"""The error of each recipe for calibrated int8, on a dev split.

    python scripts/benchmarks/calibration.py model=wav2vec2 --calibration DIR/dev-clean --data DIR

`divergence` is the mean KL divergence of a frame from fp32's, and `disagreement` the WER against
fp32's transcripts. They tell recipes apart on far less audio than the WER does. Never choose a
recipe on a test split.
"""

import argparse
import time
from dataclasses import replace

from tabulate import tabulate

import speecheval
from outputs import divergence, recognize, texts
from speecheval.config.arguments import parse_arguments
from speecheval.config.components import load_corpus
from speecheval.config.job import build_job
from speecheval.evaluation.session import Session
from speecheval.export.calibration import Recipe


def open_session(words: list[str], recipe: Recipe | None) -> Session:
    session = Session(build_job("evaluate", parse_arguments(words)))
    if recipe:
        own = session.model.encoder
        own = replace(own, calibration=replace(own.calibration, recipe=recipe))
        session.model = replace(session.model, networks={**session.model.networks, "encoder": own})
    return session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="keys of an evaluation")
    parser.add_argument("--calibration", required=True)
    parser.add_argument("--data", required=True, help="a LibriSpeech folder")
    parser.add_argument("--split", default="dev-other")
    parser.add_argument("--utterances", type=int, default=200)
    parser.add_argument(
        "--recipes", nargs="+", metavar="ALPHA:LEVELLED",
        default=[f"{a}:{kind}" for kind in ("none", "unnormed") for a in (0.3, 0.5, 0.7)],
    )  # fmt: skip
    options = parser.parse_args()
    words = [
        "runtime=onnx", "device=cpu", "data=librispeech", f"data.path={options.data}",
        f"data.split={options.split}", f"data.sample_size={options.utterances}", *options.words,
    ]  # fmt: skip
    settings = {"fp32": ([], None), "no calibration": (["precision=int8"], None)}
    for name in options.recipes:
        alpha, _, levelled = name.partition(":")
        own = ["precision=int8", f"calibration={options.calibration}"]
        settings[name] = own, Recipe(float(alpha), levelled)
    table, baseline = [], {}
    with load_corpus(build_job("evaluate", parse_arguments(words)).config["data"]) as (corpus, _):
        references = {name: clip.utterance.text for name, clip in corpus.clips.items()}
        for name, (own, recipe) in settings.items():
            started = time.perf_counter()
            session = open_session([*words, *own], recipe)
            with session.evaluator as evaluator, evaluator.active() as loaded:
                rate = session.model.sample_rate
                plan = evaluator.plan(corpus.lengths(rate))
                found = recognize(loaded.recognizer, plan, corpus.loader(rate), baseline)
            baseline = baseline or found
            scores = speecheval.score(references, texts(found))
            disagreement = speecheval.score(texts(baseline), texts(found)).wer
            table.append([
                name, f"{scores.wer:.2%}", f"{disagreement:.2%}",
                f"{divergence(baseline, found):.5f}", f"{time.perf_counter() - started:.0f}",
            ])  # fmt: skip
            print(*table[-1], flush=True)
    print(f"{scores.ref_words} words of {options.split}")
    print(tabulate(table, ["", "WER", "disagreement", "divergence", "seconds"], "github"))


if __name__ == "__main__":
    main()
