"""The one place where OpenVINO is imported."""

import sys
from typing import Any

from speecheval.errors import import_extra


def import_openvino() -> Any:
    """Its import would report usage over the network. With this module hidden, it uses a stub."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_extra("openvino", "openvino", "runtime=openvino")
