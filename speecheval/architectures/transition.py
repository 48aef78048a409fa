"""TRANSITION: delete with the last user of architectures.base's Model, AnyModel and ModelSource."""

from abc import ABCMeta

from speecheval.architectures.ctc import model as ctc
from speecheval.architectures.model import ModelSource, SpeechModel
from speecheval.architectures.network_model import NetworkModel


class _AnyNetworkModel(ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, NetworkModel)


class Model(ctc.Model, metaclass=_AnyNetworkModel):
    pass


AnyModel = SpeechModel
__all__ = ["AnyModel", "Model", "ModelSource"]
