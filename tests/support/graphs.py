"""Small ONNX graphs for `bench`, and runtimes whose faults are known."""

import json
import time
from pathlib import Path

import numpy as np

HOP = 16


def save_graph(path, text, **weights):
    """Save a graph given in ONNX's text format, with these arrays as its weights."""
    import onnx
    import onnx.parser

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    onnx.save(model, path)
    return Path(path)


def save_vocoder(path="vocoder.onnx", gain=1.0, width=32):
    """A mel and an f0 track in, and HOP samples out for each frame."""
    random = np.random.default_rng(0)
    return save_graph(
        path,
        """vocoder (float[batch, 80, frames] mel, float[batch, frames] f0)
            => (float[batch, samples] audio) {
            frames_first = Transpose <perm = [0, 2, 1]> (mel)
            projected = MatMul (frames_first, w1)
            pitch = Unsqueeze (f0, last)
            phase = Sin (pitch)
            mixed = Add (projected, phase)
            hidden = Tanh (mixed)
            pieces = MatMul (hidden, w2)
            audio = Flatten (pieces)
        }""",
        w1=random.normal(0, 0.1, (80, width)).astype(np.float32),
        w2=(gain * random.normal(0, 0.1, (width, HOP))).astype(np.float32),
        last=np.array([2]),
    )


def bench_json(cli, *words, status=0):
    outcome = cli("bench", "threads=1", "device=cpu", "format=json", *words)
    assert outcome.status == status, outcome.err
    return json.loads(outcome.out)


class Faulty:
    """ONNX Runtime, but each call leaks `leak_mb`, sleeps `sleep_s` and is noted in `calls`."""

    calls = []  # noqa: RUF012

    def __init__(self, leak_mb=0.0, sleep_s=0.0, first_s=0.0, fail_at=None, tag=""):
        self.leak_mb, self.sleep_s, self.first_s = leak_mb, sleep_s, first_s
        self.fail_at, self.tag = fail_at, tag

    def select_device(self, request, precision):
        from speecheval.runtimes.devices import Device

        return Device()

    def open(self, network, target):
        from speecheval.runtimes.ort import OrtBackend

        self._inner = inner = OrtBackend().open(network, target)
        self.label, self.inputs, self.outputs = inner.label, inner.inputs, inner.outputs
        self._leaked, self._count = [], 0
        return self

    def __call__(self, inputs):
        import mmap

        if self._count == self.fail_at:
            raise OSError("the device fell off the bus")
        if self.leak_mb:
            # Fresh pages: memory that earlier tests freed could hide what malloc hands out.
            self._leaked.append(mmap.mmap(-1, int(self.leak_mb * 1e6)))
            self._leaked[-1].write(b"x" * len(self._leaked[-1]))
        time.sleep(self.sleep_s if self._count else self.first_s)
        self._count += 1
        self.calls.append(self.tag)
        return self._inner(inputs)

    def close(self):
        self._inner.close()
        self._leaked.clear()


def faulty(**settings):
    """Return the overrides that run a benchmark under `Faulty`."""
    Faulty.calls.clear()
    Path("mine/runtime").mkdir(parents=True, exist_ok=True)
    keys = {"leak_mb": 0, "sleep_s": 0, "first_s": 0, "fail_at": None, "tag": ""} | settings
    node = {"name": "faulty", "_target_": "tests.support.graphs.Faulty", **keys}
    Path("mine/runtime/faulty.yaml").write_text(json.dumps(node))
    return ["--config-dir", "mine", "runtime=faulty"]
