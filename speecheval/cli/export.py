"""`export to=DIR`: write a self-describing ONNX folder, or a TensorRT engine."""

from speecheval.config.arguments import Arguments
from speecheval.config.spec import JobSpec


def main(arguments: Arguments) -> int:
    job = JobSpec.compose(arguments, "export")
    from speecheval.execution.export import export_model  # This imports torch, which is slow.

    typed_folder = export_model(job)
    folder = typed_folder.expanduser()
    for file in sorted(file for file in folder.rglob("*") if file.is_file()):
        print(f"{file.stat().st_size / 1e6:8,.1f} MB  {typed_folder / file.relative_to(folder)}")
    return 0
