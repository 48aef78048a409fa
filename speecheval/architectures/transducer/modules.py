"""One step of an LSTM predictor and of a joint, in NeMo's calling convention."""

import torch
from torch import Tensor, nn

from speecheval.architectures.layers import linear_with


class Predictor(nn.Module):
    """One step of a predictor, on `[batch, 1]` tokens and two `[layers, batch, width]` states.

    Each LSTM layer is computed as one matmul, because a matmul can run in int8, in half precision
    and under TensorRT-RTX. With `model.implementation=stock`, PyTorch's own LSTM is used instead.
    """

    def __init__(
        self, embedding: nn.Embedding, lstm: nn.LSTM, projection: nn.Module, *, stock: bool
    ) -> None:
        super().__init__()
        self.embedding, self.projection = embedding, projection
        self.lstm = lstm if stock else None
        self.cells = nn.ModuleList()
        if not stock:
            self.cells.extend(_LstmCell(lstm, layer) for layer in range(lstm.num_layers))

    def forward(self, targets: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        value = self.embedding(targets)
        if self.lstm is None:
            states = []
            for number, layer in enumerate(self.cells):
                value, memory = layer(value, hidden[number][:, None], cell[number][:, None])
                states.append((value[:, 0], memory[:, 0]))
            hidden, cell = map(torch.stack, zip(*states, strict=True))
        elif self.lstm.batch_first:
            value, (hidden, cell) = self.lstm(value, (hidden, cell))
        else:
            value, (hidden, cell) = self.lstm(value.transpose(0, 1), (hidden, cell))
            value = value.transpose(0, 1)
        return self.projection(value).float().transpose(1, 2), hidden.float(), cell.float()


class _LstmCell(nn.Module):
    def __init__(self, lstm: nn.LSTM, layer: int) -> None:
        super().__init__()

        def weight(name: str) -> Tensor:
            return getattr(lstm, f"{name}_l{layer}").detach()

        self.gates = linear_with(torch.cat([weight("weight_ih"), weight("weight_hh")], 1))
        self.gates.bias = nn.Parameter(weight("bias_ih") + weight("bias_hh"))
        self.projection = linear_with(weight("weight_hr")) if lstm.proj_size else nn.Identity()

    def forward(self, value: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(torch.cat([value, hidden], 2)).float()
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 2)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return self.projection(output_gate.sigmoid() * cell.tanh()).float(), cell


class Joint(nn.Module):
    """A joint network. Both inputs must already be projected to `[batch, joint width, 1]`."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, frame: Tensor, prediction: Tensor) -> Tensor:
        return self.layers((frame + prediction).transpose(1, 2)).float()[:, None]
