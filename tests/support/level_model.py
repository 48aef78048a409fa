"""A network that reads letters off a waveform's level, so that the right transcript is known."""

from pathlib import Path

import numpy as np
import soundfile
import torch

from tests.support.graphs import save_graph

# Silence, and so padding, is recognized as z. A level of 1 makes every logit NaN.
TOKENS = ["z", "<blk>", "|", *"abehis"]
LEVELS = np.arange(len(TOKENS), dtype="float32") / 10
HOP = 320
RAW = ["features=waveform", "features.normalize=none", "device=cpu", "threads=1", "warmup=0"]


class LevelModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("levels", torch.from_numpy(LEVELS))

    def forward(self, samples):
        level = torch.nn.functional.avg_pool1d(samples[:, None], HOP).transpose(1, 2)
        return torch.sqrt(0.9 - level) - 100 * (level - self.levels).abs()


def say(path, text):
    """Give each letter three frames, and a blank after it. `!` is the level that gives NaN."""
    levels = dict(zip(TOKENS, LEVELS, strict=True)) | {" ": LEVELS[2], "!": 1}
    frames = [level for letter in text for level in [levels[letter]] * 3 + [LEVELS[1]]]
    soundfile.write(path, np.repeat(frames, HOP), 16000, "FLOAT")


def _vocabulary():
    Path("vocab.txt").write_text("\n".join(TOKENS))
    return "model.vocabulary=vocab.txt"


def as_module():
    torch.save(LevelModel().state_dict(), "levels.pt")
    network = f"model.network._target_={__name__}.LevelModel"
    return ["model=custom", "model.path=levels.pt", network, _vocabulary(), *RAW]


def as_graph(shape="batch, samples"):
    save_graph(
        "levels.onnx",
        f"""levels (float[{shape}] audio) => (float[rows, frames, {len(TOKENS)}] logits) {{
            channel = Unsqueeze (audio, second)
            pooled = AveragePool <kernel_shape = [{HOP}], strides = [{HOP}]> (channel)
            level = Transpose <perm = [0, 2, 1]> (pooled)
            apart = Sub (level, levels)
            distance = Abs (apart)
            logits = Neg (distance)
        }}""",
        second=np.array([1]),
        levels=LEVELS,
    )
    return ["model=onnx", "model.path=levels.onnx", _vocabulary(), *RAW]
