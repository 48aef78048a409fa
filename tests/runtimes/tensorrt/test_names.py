"""Compare the stand-in's names and parameters with those of the real bindings."""

import inspect
import re
from enum import EnumType

import pytest
import torch

from tests.support.standin import builder, common, context, cuda, engine
from tests.support.standin.gpu import Gpu

CLASSES = [
    common.ILogger,
    common.IProfiler,
    common.IProgressMonitor,
    builder.Builder,
    builder.OnnxParser,
    builder.IBuilderConfig,
    builder.IOptimizationProfile,
    builder.ITimingCache,
    engine.Runtime,
    engine.IRuntimeConfig,
    engine.ICudaEngine,
    context.IExecutionContext,
]


@pytest.fixture(scope="module")
def real():
    import tensorrt_rtx

    return tensorrt_rtx


def public(cls):
    return {name: member for name, member in vars(cls).items() if not name.startswith("_")}


def overloads(method):
    """Read the parameters' names from the signatures that pybind11 writes into a docstring."""
    signatures = re.findall(rf"{method.__name__}\((self.*)\) ->", method.__doc__)
    return [re.findall(r"(?:^|, )(\w+): ", signature) for signature in signatures]


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_members_and_their_parameters_are_the_real_ones(real, cls):
    assert public(cls)
    for name, member in public(cls).items():
        counterpart = getattr(getattr(real, cls.__name__), name)
        assert inspect.isfunction(member) == inspect.isroutine(counterpart), name
        if inspect.isfunction(member):
            assert list(inspect.signature(member).parameters) in overloads(counterpart), name


def test_the_modules_names_and_enumerations_are_the_real_ones(real):
    members = public(Gpu("tensorrt_rtx", "1.7").module)
    assert members.keys() <= set(dir(real))
    enumerations = {name: each for name, each in members.items() if isinstance(each, EnumType)}
    assert len(enumerations) == 10
    for name, enumeration in enumerations.items():
        assert enumeration.__members__.keys() <= getattr(real, name).__members__.keys(), name
    assert (int(real.ILogger.ERROR), int(real.ILogger.WARNING)) == (1, 2)


def test_the_stand_in_for_cuda_takes_what_torch_takes():
    pairs = [
        (cuda.Cuda, torch.cuda),
        (cuda.Event, torch.cuda.Event),
        (cuda.Stream, torch.cuda.Stream),
        (cuda.CUDAGraph, torch.cuda.CUDAGraph),
    ]
    for ours, theirs in pairs:
        for name, member in public(ours).items():
            taken = set(inspect.signature(member).parameters) - {"self"}
            assert taken <= set(inspect.signature(getattr(theirs, name)).parameters), name
