"""Linear layers with their weights laid out once for oneDNN, and not again on every call."""

import torch
from torch import Tensor, nn

# Below this a matmul is too quick for its layout to matter.
_FEWEST_WEIGHTS = 256 * 256
# Any batch size runs; this one decides the size of the blocks.
_OPT_BATCH = 128


def prepack(module: nn.Module) -> None:
    """Replace the module's large linear layers, where this CPU has kernels for their type."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    for parent in [each for each in module.modules() if type(each) is not nn.Linear]:
        for name in [name for name, _ in parent.named_children()]:
            layer = getattr(parent, name)
            if type(layer) is nn.Linear and _suits(layer.weight):
                setattr(parent, name, _PackedLinear(layer))


def _suits(weight: Tensor) -> bool:
    if weight.numel() < _FEWEST_WEIGHTS or not torch.backends.mkldnn.is_available():
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return weight.dtype == torch.float32


class _PackedLinear(nn.Module):
    """It calls the two operators that torch.compile uses for frozen weights."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.bias = layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _OPT_BATCH)

    @property
    def weight(self) -> Tensor:
        """For the modules that read their layers' weights and do not call them."""
        return self._packed.to_dense()

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            values.to(self._packed.dtype), self._packed, self.bias, "none", [], ""
        )
