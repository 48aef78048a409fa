"""One step of an LSTM predictor and of a joint, in NeMo's calling convention."""

import torch
from torch import Tensor, nn


class Predictor(nn.Module):
    """Takes `[batch, 1]` tokens and two `[layers, batch, width]` states.

    Unless `stock`, the LSTM is written out as one matmul for each layer. Those have int8 and half
    forms, and TensorRT-RTX builds them.
    """

    def __init__(
        self, embedding: nn.Embedding, lstm: nn.LSTM, projection: nn.Module, *, stock: bool
    ) -> None:
        super().__init__()
        self.embedding, self.projection = embedding, projection
        self.lstm = lstm if stock else None
        self.cells = nn.ModuleList(_Cell(lstm, n) for n in range(0 if stock else lstm.num_layers))

    def forward(self, targets: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        value = self.embedding(targets)
        if self.lstm is None:
            states = []
            for number, layer in enumerate(self.cells):
                value, memory = layer(value, hidden[number][:, None], cell[number][:, None])
                states.append((value[:, 0], memory[:, 0]))
            hidden, cell = map(torch.stack, zip(*states, strict=True))
        else:
            value, (hidden, cell) = self.lstm(
                value if self.lstm.batch_first else value.transpose(0, 1), (hidden, cell)
            )
            value = value if self.lstm.batch_first else value.transpose(0, 1)
        return self.projection(value).float().transpose(1, 2), hidden.float(), cell.float()


class _Cell(nn.Module):
    def __init__(self, lstm: nn.LSTM, layer: int) -> None:
        super().__init__()

        def weight(name: str) -> Tensor:
            return getattr(lstm, f"{name}_l{layer}").detach()

        self.gates = _linear(torch.cat([weight("weight_ih"), weight("weight_hh")], 1))
        self.gates.bias = nn.Parameter(weight("bias_ih") + weight("bias_hh"))
        self.projection = _linear(weight("weight_hr")) if lstm.proj_size else nn.Identity()

    def forward(self, value: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        enter, keep, new, leave = self.gates(torch.cat([value, hidden], 2)).float().chunk(4, 2)
        cell = keep.sigmoid() * cell + enter.sigmoid() * new.tanh()
        return self.projection(leave.sigmoid() * cell.tanh()).float(), cell


def _linear(weight: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


class Joint(nn.Module):
    """Takes a frame and a prediction, both projected, as `[batch, width, 1]`."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, frame: Tensor, prediction: Tensor) -> Tensor:
        return self.layers((frame + prediction).transpose(1, 2)).float()[:, None]
