"""Recognise and refuse sherpa-onnx's export of Whisper, which speecheval cannot read."""

from pathlib import Path

from speecheval.errors import RequestError


def require_no_sherpa_whisper(name: object, path: Path) -> None:
    """Raise if `path`, an ONNX file or a folder, is a Whisper model exported by sherpa-onnx."""
    if path.is_dir():
        encoders = sorted(path.glob("*encoder*.onnx"))
    else:
        encoders = [path.with_name(path.name.replace("decoder", "encoder"))]
    for file in encoders:
        if file.suffix == ".onnx" and file.is_file() and _is_whisper(file):
            raise RequestError(
                f"{name} is a sherpa-onnx export of Whisper, which speecheval does not read. "
                "Evaluate the transformers checkpoint that it was made from, or wrap sherpa-onnx's "
                "own recognizer as model=function."
            )


def _is_whisper(file: Path) -> bool:
    from speecheval.export.graph import read_graph

    return read_graph(file).metadata.get("model_type", "").startswith("whisper")
