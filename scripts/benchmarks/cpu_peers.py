"""The implementations that cpu.py compares speecheval with.

Each peer takes the checkpoint's folder and a thread count, and returns a function from a batch of
waveforms to their transcripts. Any exported graph is kept in speecheval's cache.
"""

import contextlib
import io
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from speecheval.cli.main import main as speecheval
from speecheval.console import quiet_libraries
from speecheval.export.network import EXPORT_VERSION
from speecheval.io.cache import cached_folder

Recognize = Callable[[list[np.ndarray]], list[str]]
RATE = 16000


def transformers_loop(folder: Path, threads: int, dtype: str) -> Recognize:
    """Run the model in PyTorch, as its model card shows."""
    import torch

    torch.set_num_threads(threads)
    model, (extract, decode) = _model(folder, dtype), _processor(folder)

    def recognize(waveforms: list[np.ndarray]) -> list[str]:
        with torch.no_grad():
            return decode(model(**extract(waveforms).to(model.dtype)).logits.argmax(-1), waveforms)

    return recognize


def stock_onnx(folder: Path, threads: int, int8: bool) -> Recognize:
    """Run the stock export in a plain session, with a mask if the feature extractor gives one."""
    import onnxruntime
    import torch

    # With more threads, torch would compete with ONNX Runtime's spinning threads.
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(stock_graph(folder, int8), options)
    extract, decode = _processor(folder)

    def recognize(waveforms: list[np.ndarray]) -> list[str]:
        inputs = {name: each.numpy() for name, each in extract(waveforms).items()}
        return decode(session.run(None, inputs)[0].argmax(-1), waveforms)

    return recognize


def onnx_asr_on_our_export(folder: Path, threads: int) -> Recognize:
    import onnx_asr
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = onnx_asr.load_model(
        "nemo-conformer-ctc",
        our_export(folder),
        sess_options=options,
        providers=["CPUExecutionProvider"],
    )
    return model.recognize


def stock_graph(folder: Path, int8: bool) -> Path:
    def export(draft: Path) -> None:
        import torch

        noise = np.random.default_rng(0).random(RATE, np.float32)
        example = dict(_processor(folder)[0]([noise, noise[: RATE // 2]]))
        with quiet_libraries():
            torch.onnx.export(
                _model(folder, "float32"),
                (),
                draft / "model.onnx",
                kwargs=example,
                dynamic_shapes={name: {0: "batch", 1: "length"} for name in example},
                opset_version=20,
                dynamo=True,
                external_data=True,
            )

    def quantize(draft: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        # Quantise only MatMul, since the quantiser fails on wav2vec2's weight-normalised Conv.
        with quiet_libraries():
            quantize_dynamic(stock_graph(folder, False), draft / "model.onnx", ["MatMul"])

    key = [str(folder), "stock", int8]
    return cached_folder("peers", key, quantize if int8 else export) / "model.onnx"


def our_export(folder: Path) -> Path:
    def export(draft: Path) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            status = speecheval(["export", "model=hf", f"model.path={folder}", f"to={draft}/onnx"])
        if status:
            raise SystemExit(status)

    return cached_folder("peers", [str(folder), "ours", EXPORT_VERSION], export) / "onnx"


def _model(folder: Path, dtype: str) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    with quiet_libraries():
        model = transformers.AutoModelForCTC.from_pretrained(folder, dtype=dtype)
    return model.eval().requires_grad_(False)


def _processor(folder: Path) -> tuple[Callable[..., Any], Callable[..., list[str]]]:
    import transformers

    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def decode(ids: Any, waveforms: list[np.ndarray]) -> list[str]:
        """Decode each row without its padding, whose share follows from the waveforms' lengths."""
        per_sample = ids.shape[1] / max(map(len, waveforms))
        rows = zip(ids.tolist(), waveforms, strict=True)
        return [tokenizer.decode(row[: math.ceil(len(each) * per_sample)]) for row, each in rows]

    return partial(extractor, sampling_rate=RATE, padding="longest", return_tensors="pt"), decode
