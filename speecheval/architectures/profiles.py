"""The ranges of shapes that a run's batches can have, for runtimes that plan ahead."""

from dataclasses import replace

from speecheval.architectures.base import Model
from speecheval.architectures.input_layout import InputLayout
from speecheval.batching.padding import Padding
from speecheval.batching.plan import ShapeBounds
from speecheval.tensors import Profile


def build_profiles(model: Model, padding: Padding, batch_size: int) -> list[Profile]:
    """Return a profile for each length band, with the largest batch that can occur in it."""
    front_end = model.spec.front_end
    layout = InputLayout.of(model.encoder.inputs, front_end, model.spec.layout)
    (own,) = layout.bounds(())

    def most(frames: int) -> int:
        size = padding.batch_limit(
            batch_size, front_end.rule.shortest(frames), front_end.sample_rate
        )
        return min(own.max_batch, max(own.min_batch, size))

    if own.min_frames == own.max_frames:
        size = most(own.max_frames)
        return [layout.profile(replace(own, max_batch=size), size, own.max_frames)]
    profiles, low = [], model.spec.rule.shortest(1)
    for edge_s in padding.edges_s:
        high = front_end.rule(round(edge_s * front_end.sample_rate))
        if high >= low:
            shortest, opt = (low, (low + high) // 2) if padding.name == "longest" else (high, high)
            bounds = ShapeBounds(own.min_batch, most(shortest), low, high)
            profiles.append(layout.profile(bounds, most(opt), opt))
            low = high + 1
    return profiles
