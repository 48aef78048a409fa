"""Switch off the usage reports that the libraries send by default."""

import os
import sys

# Each library reads its variable when it is imported. Child processes inherit them all.
_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime
    "HF_HUB_DISABLE_TELEMETRY": "1",  # huggingface_hub and transformers
    "HF_XET_TELEMETRY_ENABLED": "0",  # The hub's client for large files
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",  # datasets
    "RAY_USAGE_STATS_ENABLED": "0",
}


def switch_off_telemetry() -> None:
    """Disable telemetry in this process and its children, even in libraries already imported."""
    os.environ.update(_OPT_OUTS)
    # Block the import of openvino_telemetry. OpenVINO then uses a stub that sends nothing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if hub_constants := sys.modules.get("huggingface_hub.constants"):
        hub_constants.HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]
    if datasets_config := sys.modules.get("datasets.config"):
        datasets_config.HF_UPDATE_DOWNLOAD_COUNTS = False  # type: ignore[attr-defined]
