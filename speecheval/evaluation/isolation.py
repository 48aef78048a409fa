"""Stop an evaluation and the program that calls it from changing each other's global state."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def isolated(*, plain_torch: bool) -> Iterator[None]:
    """Restore the random generators and torch's gradient mode when the block ends.

    With `plain_torch`, also turn off, within the block, torch modes that a training loop may have
    set, such as autocast. Those modes would change a network's output, or make its export fail.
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
            # set_float32_matmul_precision("medium") would let oneDNN compute fp32 matmuls in bf16.
            matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
            restore.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "ieee"
        yield
