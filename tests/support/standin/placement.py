"""Tells the stand-in's device memory from host memory, and refuses to mix them, as CUDA does.

Both are really host memory. The device is called `cpu:0`, which torch does not take for `cpu`.
A tensor is on it if its storage is marked, so views and parameters follow with no further work.
"""

import torch
from torch.overrides import TorchFunctionMode

DEVICE, HOST = torch.device("cpu", 0), torch.device("cpu")
# These take tensors from both sides, or read only their shapes.
_MAY_MIX = {
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "expand_as",
    "view_as",
    "reshape_as",
}
_READ_ON_HOST = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}


def is_on_device(tensor):
    return getattr(_storage(tensor), "is_on_stand_in", False)


def put_on_device(tensor):
    if (storage := _storage(tensor)) is not None:
        storage.is_on_stand_in = True
    return tensor


def _storage(tensor):
    """Return a tensor's storage, or None for the kinds that tracing and oneDNN make."""
    with torch._C.DisableTorchFunction():
        try:
            return tensor.untyped_storage()
        except (RuntimeError, NotImplementedError):
            return None


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


class Placement(TorchFunctionMode):
    """Follows every torch call in the thread that enters it."""

    def __init__(self, card):
        super().__init__()
        self._card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        if name == "__get__":
            is_device = function.__self__ is torch.Tensor.device and is_on_device(args[0])
            return DEVICE if is_device else function(*args, **kwargs)
        inputs = list(_tensors([*args, *kwargs.values()]))
        if (destination := _destination(name, args, kwargs)) is not None:
            return self._move(function(*args, **kwargs), inputs, destination)
        if not any(map(is_on_device, inputs)):
            return function(*args, **kwargs)
        self._check(name, args, inputs)
        result = function(*args, **kwargs)
        if name not in _MAY_MIX:
            for tensor in _tensors([result]):
                put_on_device(tensor)
        return result

    def _check(self, name, args, inputs):
        """Raise what CUDA would, for a call that has a tensor on the device."""
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu()")
        if name in _READ_ON_HOST:
            self._card.require_not_capturing()
        elif name not in _MAY_MIX:
            self._card.require_kernels()
            if _mixes_devices(name, args, inputs):
                raise RuntimeError(
                    "Expected all tensors to be on the same device, but found at least two "
                    f"devices, cuda:0 and cpu! (in {name})"
                )

    def _move(self, result, inputs, destination):
        """Put the result of a call that names a device on that device, as a copy if need be."""
        if not isinstance(result, torch.Tensor):
            return result
        to_device = destination == DEVICE
        if inputs and is_on_device(inputs[0]) != to_device:
            if _storage(result) is _storage(inputs[0]):
                result = result.clone()
            if not to_device:
                self._card.require_not_capturing()
        return put_on_device(result) if to_device else result


def _destination(name, args, kwargs):
    """Return the device that a call names for its result, if it names one."""
    if name == "cpu":
        return HOST
    named = [kwargs.get("device"), *(args[1:2] if name in ("to", "type_as") else ())]
    for each in named:
        if isinstance(each, torch.Tensor):
            return DEVICE if is_on_device(each) else each.device
        if isinstance(each, str | torch.device):
            return torch.device(each)
    return None


def _mixes_devices(name, args, inputs):
    """Tell whether CUDA refuses these tensors together. It takes a scalar from the host."""
    if name in ("__getitem__", "__setitem__"):
        # The index may be on the host, and assigning to a slice is a copy.
        indices = [each for each in _tensors(args[1:2]) if each.ndim]
        if not indices:
            return False
        if not is_on_device(args[0]):
            return True
        inputs = list(_tensors(args[2:]))
    return any(each.ndim and not is_on_device(each) for each in inputs)


class PlacementSwitch:
    """Keeps `Placement` entered while `is_on` is true, so that monkeypatch can undo it."""

    def __init__(self, card):
        self._mode, self._is_on = Placement(card), False

    @property
    def is_on(self):
        return self._is_on

    @is_on.setter
    def is_on(self, value):
        if value:
            self._mode.__enter__()
        else:
            self._mode.__exit__(None, None, None)
        self._is_on = value
