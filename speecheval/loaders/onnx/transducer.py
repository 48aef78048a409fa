"""Infer an ONNX transducer's decoding settings, such as TDT durations and tokens per frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from speecheval.architectures.spec import SearchRules
from speecheval.architectures.transducer.steps import NetworkSteps, StepLayout
from speecheval.architectures.vocabulary import BLANK
from speecheval.errors import RequestError, first_line
from speecheval.export.graph import Graph, cpu_session
from speecheval.io.cache import cached_value

_MOST_DURATIONS = 16
# sherpa-onnx lets a TDT emit fewer tokens per frame than NeMo does.
_SHERPAS_TDT_SYMBOLS = 5


class _OnTheCpu:
    def __init__(self, graph: Graph) -> None:
        self.inputs, self.outputs, self._graph = graph.inputs, graph.outputs, graph
        self._session = cpu_session(graph.path)

    def __call__(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        try:
            arrays = self._session.run(None, {s.name: inputs[s.name].numpy() for s in self.inputs})
        except Exception as error:  # ONNX Runtime's exceptions share no narrower base.
            raise RequestError(
                f"{self._graph.path} fails on one step: {first_line(error)}"
            ) from error
        return {s.name: torch.from_numpy(a) for s, a in zip(self.outputs, arrays, strict=True)}


def take_steps(graphs: Mapping[str, Graph], tokens: Sequence[int] = ()) -> list[Tensor]:
    """Feed `tokens` to the predictor. Return the joint's logits at the start and after each token.

    The joint is given the same seeded random encoder frame every time.
    """
    layout = StepLayout.of(graphs)
    size = layout.fixed_batch_size or 1
    opened = {name: _OnTheCpu(graph) for name, graph in graphs.items()}
    steps = NetworkSteps(opened, 0, size, torch.device("cpu"))
    frames = torch.randn((size, layout.width), generator=torch.Generator().manual_seed(0))
    steps.reset()
    logits = [steps.logits(frames)]
    for token in tokens:
        steps.advance(torch.full((size,), token))
        logits.append(steps.logits(frames))
    return logits


def joint_width(graphs: Mapping[str, Graph]) -> int:
    key = [graph.digest for graph in graphs.values()]
    return int(cached_value("modules", key, lambda: take_steps(graphs)[0].shape[1]))


def exporters_rules(
    graphs: Mapping[str, Graph],
    tokens: Sequence[str],
    config: Mapping[str, Any],
    *,
    kind: str,
    durations: Sequence[int] | None,
) -> SearchRules:
    """Return the search settings with which onnx-asr or sherpa-onnx would decode these graphs.

    Neither library's export lists a TDT's durations. Unless the user gives `durations`, the
    durations are taken to be 0, 1, 2 and so on, as both libraries assume.
    """
    layout, width = StepLayout.of(graphs), joint_width(graphs)
    if not layout.states:
        unknown = tokens.index("<unk>") if "<unk>" in tokens else None
        rules = SearchRules(tuple(durations or ()), max_symbols=1, like_blank=unknown)
    else:
        rules = SearchRules(
            tuple(_durations(tokens, width, kind) if durations is None else durations)
        )
        if rules.durations and layout.prediction:
            rules = replace(rules, max_symbols=_SHERPAS_TDT_SYMBOLS)
    stated = config.get("max_tokens_per_step", rules.max_symbols)
    if type(stated) is not int:
        raise RequestError(f"config.json: max_tokens_per_step must be an integer, not {stated!r}.")
    return replace(rules, max_symbols=stated)


def _durations(tokens: Sequence[str], width: int, kind: str) -> range:
    """Infer a TDT's durations (0, 1, 2, ...) from the joint's extra logits, one duration each.

    Extra logits are those beyond the tokens and the blank. An incomplete vocabulary would also
    leave extra logits. So if there are any, raise unless the vocabulary ends with the blank.
    """
    is_whole = tokens[-1] == BLANK  # A truncated vocabulary would have lost its final blank.
    token_columns = len(tokens) if BLANK in tokens else len(tokens) + 1
    spare = width - token_columns
    if spare > 0 and (not is_whole or kind.endswith("-rnnt") or spare > _MOST_DURATIONS):
        raise RequestError(
            f"The joint has {spare} more columns than the vocabulary and its blank. Either the "
            "vocabulary is another model's, or this is a TDT: then set model.durations, such as "
            "[0,1,2,3,4]."
        )
    if spare <= 0 and kind.endswith("-tdt"):
        raise RequestError(
            f"config.json says {kind}, but the joint's {width} columns leave none for durations."
        )
    return range(max(spare, 0))
