"""Keep an evaluation and the program that calls it out of each other's way."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def isolated(*, plain_torch: bool) -> Iterator[None]:
    """Give back the random state afterwards.

    With `plain_torch`, also suspend the modes of a training loop that would change what a network
    computes, or keep it from being exported.
    """
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        restore.enter_context(torch.random.fork_rng(list(gpus)))
        restore.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        if plain_torch:
            restore.enter_context(torch.inference_mode(False))
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                restore.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device().type != "cpu":
                restore.enter_context(torch.device("cpu"))
            restore.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            # "medium" lets oneDNN compute fp32 matmuls in bf16.
            matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
            restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
        yield
