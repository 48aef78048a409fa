"""The RNN-T or TDT head of a `.nemo` archive."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from speecheval.architectures.spec import ENCODER, SearchRules
from speecheval.architectures.transducer.modules import Joint, Predictor
from speecheval.architectures.transducer.steps import PREDICTOR
from speecheval.errors import RequestError
from speecheval.loaders.nemo.modules import NemoTransducerEncoder

_NEMOS_MAX_SYMBOLS = 10


def read_sizes(archive: Path, config: Mapping[str, Any]) -> list[int]:
    """Return the sizes of the predictor and the joint, in the order of `TransducerSizes`.

    Raise unless the predictor is a plain LSTM and the joint is NeMo's `RNNTJoint`.
    """
    decoder, joint = config.get("decoder") or {}, config.get("joint") or {}
    if not joint.get("vocabulary"):
        raise RequestError(f"{archive} has no transducer head. Leave out model.head.")
    plain = {
        "decoder._target_": str(decoder.get("_target_")).endswith(".RNNTDecoder"),
        "joint._target_": str(joint.get("_target_")).endswith(".RNNTJoint"),
        "decoder.normalization_mode": not decoder.get("normalization_mode"),
    }
    if odd := next((key for key, holds in plain.items() if not holds), None):
        part, key = odd.split(".")
        raise RequestError(
            f"{archive} has {odd}={(config.get(part) or {}).get(key)}. speecheval runs a "
            "transducer whose predictor is a plain LSTM (RNNTDecoder) under an RNNTJoint."
        )
    net = decoder["prednet"]
    cell = net["rnn_hidden_size"] if net.get("rnn_hidden_size", 0) > 0 else net["pred_hidden"]
    return [joint["jointnet"]["joint_hidden"], net["pred_rnn_layers"], net["pred_hidden"], cell]


def search_rules(archive: Path, config: Mapping[str, Any]) -> SearchRules:
    """Read the TDT durations and the maximum tokens per frame from a transducer's config.

    As in NeMo, durations in the config's `loss` section override those in `decoding`.
    """
    decoding, loss = config.get("decoding") or {}, config.get("loss") or {}
    of_loss = (loss.get("tdt_kwargs") or {}) if loss.get("loss_name") == "tdt" else {}
    durations = tuple(of_loss.get("durations") or decoding.get("durations") or ())
    if (extra := config["joint"].get("num_extra_outputs", 0)) != len(durations):
        raise RequestError(
            f"The joint of {archive} has {extra} extra outputs, and its config {len(durations)} "
            "durations. Multi-blank transducers are not supported."
        )
    greedy = decoding.get("greedy") or {}
    limit = greedy.get("max_symbols") or greedy.get("max_symbols_per_step") or _NEMOS_MAX_SYMBOLS
    return SearchRules(durations, limit)


def wrap(name: str, *parts: Any, stock: bool) -> nn.Module:
    """Build the encoder, the predictor or the joint, as `name` says, from NeMo's modules.

    The first of `parts` is NeMo's module for that network. The last is always NeMo's joint, because
    NeMo keeps the encoder's and the predictor's output projections there.
    """
    own, joint = parts[0], parts[-1]
    if name == ENCODER:
        encoder = NemoTransducerEncoder(own, joint.enc)
        return encoder if stock else encoder.prepared()
    if name != PREDICTOR:
        return Joint(*joint.joint_net)
    embedding = own.prediction["embed"]
    if not own.blank_as_pad:
        # The search starts from the blank. This embedding has no row for it, and NeMo uses zeros.
        embedding = nn.Embedding.from_pretrained(nn.functional.pad(embedding.weight, (0, 0, 0, 1)))
    return Predictor(embedding, own.prediction["dec_rnn"].lstm, joint.pred, stock=stock)
