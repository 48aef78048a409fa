"""`ModelSpec`, which describes a model without its weights."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from speecheval.architectures.vocabulary import Vocabulary
from speecheval.errors import RequestError
from speecheval.export.network import EXPORT_VERSION
from speecheval.features.config import FeatureChoice, FrontEndConfig
from speecheval.io.cache import cached_value
from speecheval.lengths import LengthRule

ENCODER = "encoder"
# Increase this whenever a loader starts to give a different spec for the same checkpoint.
_SPEC_VERSION = 2
Layout = Literal["features_first", "frames_first"]


@dataclass(frozen=True)
class SearchRules:
    """How a transducer's search moves from frame to frame.

    `durations` are the numbers of frames that a TDT can skip, in the order of the joint's duration
    logits. An RNN-T has none. After `max_symbols` tokens on one frame the search moves to the next
    frame, so that it cannot loop forever. `like_blank` is a token to treat as a blank, as
    sherpa-onnx treats `<unk>` in icefall's models.
    """

    durations: tuple[int, ...] = ()
    max_symbols: int = 10
    like_blank: int | None = None

    def __post_init__(self) -> None:
        if self.max_symbols < 1:
            raise RequestError(f"model.max_symbols must be at least 1, not {self.max_symbols}.")
        if min(self.durations, default=0) < 0:
            raise RequestError(f"model.durations cannot be negative: {list(self.durations)}.")


@dataclass(frozen=True)
class ModelSpec:
    """Everything that a run needs to know about a model, except its weights.

    `rule` converts a number of feature frames to the number of frames that the encoder outputs.
    `layout` is the order of the input's axes, and `output` is the name of the output to decode.
    Either may be None if it can be inferred from the network's tensors. `search` is set only for a
    transducer.
    """

    front_end: FrontEndConfig
    vocabulary: Vocabulary
    rule: LengthRule
    layout: Layout | None = None
    output: str | None = None
    search: SearchRules | None = None

    @property
    def rule_from_samples(self) -> LengthRule:
        return self.front_end.rule.then(self.rule)

    @property
    def frame_s(self) -> float:
        return self.rule_from_samples.stride / self.front_end.sample_rate

    def with_features(self, choice: FeatureChoice) -> "ModelSpec":
        """Return this spec with the user's `features=` keys applied to its front end."""
        return replace(self, front_end=choice.resolve(self.front_end))

    def as_dict(self) -> dict[str, Any]:
        """Return the spec as a dict for JSON. An ONNX model's `model_hash` depends on this dict."""
        values = asdict(self)
        if self.search is None:
            del values["search"]  # Keeping the key would change the hash of every CTC graph.
        return values

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "ModelSpec":
        vocabulary = stored["vocabulary"] | {"tokens": tuple(stored["vocabulary"]["tokens"])}
        search = None
        if rules := stored.get("search"):
            search = SearchRules(**rules | {"durations": tuple(rules["durations"])})
        return cls(
            front_end=FrontEndConfig(**stored["front_end"]),
            vocabulary=Vocabulary(**vocabulary),
            rule=LengthRule(**stored["rule"]),
            layout=stored["layout"],
            output=stored["output"],
            search=search,
        )


def cached_spec(key: object, describe: Callable[[], ModelSpec]) -> ModelSpec:
    """Return the spec that is cached under `key`, and call `describe` only if there is none.

    Later runs then need not import the library that trained the model.
    """
    versioned_key = [key, EXPORT_VERSION, _SPEC_VERSION]
    return ModelSpec.from_dict(cached_value("specs", versioned_key, lambda: describe().as_dict()))
