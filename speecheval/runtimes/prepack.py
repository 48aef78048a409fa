"""Convert the weights of linear layers to oneDNN's layout once, instead of on every call."""

import torch
from torch import Tensor, nn

# A smaller layer gains nothing from packing.
_FEWEST_WEIGHTS = 256 * 256
# The batch size that oneDNN tunes the layout for. A packed layer still runs at any batch size.
_OPT_BATCH = 128


def prepack(module: nn.Module) -> None:
    """Convert the module's large linear layers to oneDNN's layout, if this CPU supports it."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    for parent in [each for each in module.modules() if type(each) is not nn.Linear]:
        for name in [name for name, _ in parent.named_children()]:
            layer = getattr(parent, name)
            if type(layer) is nn.Linear and _can_pack(layer.weight):
                setattr(parent, name, _PackedLinear(layer))


def _can_pack(weight: Tensor) -> bool:
    if weight.numel() < _FEWEST_WEIGHTS or not torch.backends.mkldnn.is_available():
        return False
    if weight.dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return weight.dtype == torch.float32


class _PackedLinear(nn.Module):
    """A linear layer with its weight in oneDNN's layout, like torch.compile's frozen weights."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.bias = layer.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _OPT_BATCH)

    @property
    def weight(self) -> Tensor:
        """Return the unpacked weight, since some modules read it instead of calling the layer."""
        return self._packed.to_dense()

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(
            values.to(self._packed.dtype), self._packed, self.bias, "none", [], ""
        )
