"""`export to=DIR`: a self-describing ONNX folder, or a TensorRT engine."""

from pathlib import Path

from speecheval.config.arguments import Arguments
from speecheval.config.compose import load_config


def main(arguments: Arguments) -> int:
    config = load_config("export", arguments)
    from speecheval.execution.export import export_model

    folder = export_model(config, arguments.typed)
    for file in sorted(file for file in folder.rglob("*") if file.is_file()):
        shown = Path(str(config["to"]), file.relative_to(folder))
        print(f"{file.stat().st_size / 1e6:8,.1f} MB  {shown}")
    return 0
