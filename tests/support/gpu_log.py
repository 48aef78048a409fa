"""The log through which the GPU tests and the GPU benchmark report results to `scripts/gpu`."""

import json
import os


def log_event(kind, **fields):
    """Add a line to the file that SPEECHEVAL_GPU_LOG names, if it names one."""
    if path := os.environ.get("SPEECHEVAL_GPU_LOG"):
        with open(path, "a") as stream:
            stream.write(json.dumps({"kind": kind, **fields}) + "\n")
