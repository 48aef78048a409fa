"""The objects that a config names, built once and checked before any heavy work."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from speecheval.batching.padding import Padding
from speecheval.config.compose import Config
from speecheval.config.job import Placement, overridden_keys, with_default_runtime
from speecheval.config.objects import build, checked, feature_choice, keys_taken, resolve_target
from speecheval.console import log
from speecheval.corpus.checks import CorpusOptions, open_corpus
from speecheval.corpus.corpus import Corpus
from speecheval.features.config import FeatureChoice
from speecheval.measure.machine import usable_cores

if TYPE_CHECKING:
    from speecheval.evaluation.recognizers.base import Recognizer
    from speecheval.models.base import Model, ModelSource
    from speecheval.runtimes.base import Backend, Target


@dataclass(frozen=True)
class Components:
    """`config` is the one to record: its runtime is settled, and keys that go unused are empty."""

    config: Config
    source: "ModelSource"
    features: FeatureChoice
    backend: "Backend"
    padding: Padding
    placement: Placement

    @classmethod
    def of(cls, config: Config, overrides: Sequence[str] = ()) -> "Components":
        config = with_default_runtime(config)
        placement = checked(Placement, config)
        padding = checked(Padding, config["padding"], "padding.")
        features = feature_choice(config["features"])
        runtime = config["runtime"]
        taken = {"name", "_target_", *keys_taken(resolve_target(runtime, "runtime"), runtime)}
        unused = [("runtime", key) for key in runtime if key not in taken]
        unused += [] if padding.name == "fixed" else [("padding", "seconds")]
        source, backend = build(config["model"], "model"), build(runtime, "runtime")
        for group, key in unused:
            if f"{group}.{key}" in overridden_keys(overrides):
                log.warning("%s=%s does not use %s.%s.", group, config[group]["name"], group, key)
            config = config | {group: config[group] | {key: None}}
        return cls(config, source, features, backend, padding, placement)

    def target(self) -> "Target":
        """Open the device, or refuse what cannot run here."""
        from speecheval.runtimes.base import Target

        asked = self.placement
        device = self.backend.select_device(asked.device, asked.precision)
        return Target(device, asked.precision, asked.threads or usable_cores())

    def model(self) -> "Model":
        return self.source.load(self.features)

    def recognizer(self, model: "Model", target: "Target") -> AbstractContextManager["Recognizer"]:
        from speecheval.evaluation.recognizers.session import open_recognizer

        return open_recognizer(model, self.backend, target, self.padding, self.placement.batch_size)


@contextmanager
def load_corpus(node: dict[str, Any]) -> Iterator[tuple[Corpus, str | None]]:
    """Open the corpus that `data=` names, and give it with the split that its reader took."""
    reader = build(node, "data")
    with open_corpus(reader, checked(CorpusOptions, node, "data.")) as corpus:
        yield corpus, getattr(reader, "split", None)
