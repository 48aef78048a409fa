"""The one place where OpenVINO is imported."""

from typing import Any

from speecheval.errors import import_extra


def import_openvino() -> Any:
    return import_extra("openvino", "openvino", "runtime=openvino")
