"""What every model family comes down to."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Protocol

from speecheval.architectures.function.model import FunctionModel
from speecheval.architectures.generative.model import GenerativeModel
from speecheval.architectures.transducer.search import SearchRules
from speecheval.architectures.vocabulary import Vocabulary
from speecheval.architectures.whisper.decoder import WhisperDecoder
from speecheval.export.network import EXPORT_VERSION, Network
from speecheval.features.config import FeatureChoice, FrontEndConfig
from speecheval.io.cache import cached_value
from speecheval.lengths import LengthRule

ENCODER = "encoder"
# Raise this whenever a change makes a family describe the same checkpoint otherwise.
_SPEC_VERSION = 2
Layout = Literal["features_first", "frames_first"]


@dataclass(frozen=True)
class ModelSpec:
    """All that a run needs to know of a model but its weights.

    `rule` goes from the front end's frames to the network's. `layout` and `output` settle what
    the network's own description of its tensors leaves open. A transducer has `search`.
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

    def as_dict(self) -> dict[str, Any]:
        """A model's hash may be made of this, so a CTC model's has no key that it never had."""
        return {key: value for key, value in asdict(self).items() if value or key != "search"}

    def with_features(self, choice: FeatureChoice) -> "ModelSpec":
        return replace(self, front_end=choice.resolve(self.front_end))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "ModelSpec":
        vocabulary = stored["vocabulary"] | {"tokens": tuple(stored["vocabulary"]["tokens"])}
        search = stored.get("search")
        return cls(
            FrontEndConfig(**stored["front_end"]),
            Vocabulary(**vocabulary),
            LengthRule(**stored["rule"]),
            stored["layout"],
            stored["output"],
            SearchRules(**search | {"durations": tuple(search["durations"])}) if search else None,
        )


@dataclass(frozen=True, init=False)
class Model:
    """`digest` names the weights and their settings. Only Whisper has a `decoder`.

    Each of `networks` is opened under the runtime; a network given alone is the `encoder`.
    `padding_exact` says that padding cannot change the encoder's output, rounding aside.
    """

    path: str
    digest: str
    spec: ModelSpec
    networks: Mapping[str, Network]
    revision: str | None
    decoder: WhisperDecoder | None
    padding_exact: bool

    def __init__(
        self,
        path: str,
        digest: str,
        spec: ModelSpec | None = None,
        networks: Mapping[str, Network] | Network | None = None,
        revision: str | None = None,
        decoder: WhisperDecoder | None = None,
        padding_exact: bool = False,
        *,
        card: ModelSpec | None = None,
        network: Network | None = None,
    ) -> None:
        spec, networks = card or spec, network or networks
        if spec is None or networks is None:
            raise TypeError("A Model needs a spec and at least one network.")
        named = networks if isinstance(networks, Mapping) else {ENCODER: networks}
        vars(self).update(
            path=path, digest=digest, spec=spec, networks=named, revision=revision,
            decoder=decoder, padding_exact=padding_exact,
        )  # fmt: skip

    @property
    def encoder(self) -> Network:
        return self.networks[ENCODER]

    @property
    def sample_rate(self) -> int:
        return self.spec.front_end.sample_rate

    # Their names in release 0.1, which model families of users may rely on.
    card, network = property(lambda self: self.spec), encoder


AnyModel = Model | GenerativeModel | FunctionModel


class ModelSource(Protocol):
    """Where a model comes from: what `model=` names."""

    def load(self, features: FeatureChoice) -> Model | GenerativeModel:
        """Describe the model. Its weights stay on disk until a runtime asks for them."""


def cached_spec(key: Any, describe: Callable[[], ModelSpec]) -> ModelSpec:
    """Cache a spec, so that later runs need not import the library that trained the model."""
    return ModelSpec.from_dict(
        cached_value("specs", [key, EXPORT_VERSION, _SPEC_VERSION], lambda: describe().as_dict())
    )


# Their names in release 0.1, which model families of users may import.
Card, cached_card = ModelSpec, cached_spec
