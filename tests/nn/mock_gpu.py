"""A device that computes on the CPU, but refuses what CUDA refuses. Its tensors claim to be on `meta`."""

from collections import Counter
from contextlib import contextmanager, nullcontext
from importlib import import_module

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

GPU, CPU = torch.device("meta"), torch.device("cpu")
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
PRODUCTS = {"mm", "mv", "dot", "bmm", "addmm", "addmv", "baddbmm"}
WAITS = {"_local_scalar_dense": 1, "nonzero": 1, "masked_select": 1, "_unique2": 1, "equal": 1, "bincount": 2}
"""Operations whose value or shape the host must wait for, and how often."""


class DeviceError(RuntimeError):
    pass


class OnGpu(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False

    def __new__(cls, held):
        self = Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=GPU
        )
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _Rules().__torch_dispatch__(operation, types, args, kwargs)

    # With these two, a parameter that moves stays the object that an optimiser may hold, as on CUDA.
    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnGpu(inner["held"])

    def __repr__(self):
        return f"OnGpu({self.held})"

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def numpy(self, force=False):
        if not force:
            raise DeviceError("A tensor on the GPU cannot be converted to NumPy.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    # For `meta`, torch would drop the values of lists and arrays.
    def new_tensor(self, values, dtype=None):
        return torch.tensor(values, dtype=dtype or self.dtype, device=GPU)

    def __getitem__(self, index):
        return super().__getitem__(_index(index))

    def __setitem__(self, index, values):
        values = values if isinstance(values, Tensor) else self.new_full((), values)
        super().__setitem__(_index(index), values)


def _index(index):
    if isinstance(index, tuple):
        return tuple(map(_index, index))
    return torch.as_tensor(index) if isinstance(index, list | np.ndarray) else index


class _Generator(torch.Generator):
    devices = {}
    """By address, since an operation is handed another Python object."""

    def __new__(cls, device=CPU):
        return super().__new__(cls)

    def __init__(self, device=CPU):
        self.devices[self._cdata] = torch.device(device)

    @property
    def device(self):
        return self.devices[self._cdata]


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, each) for each in value])
    return function(value) if isinstance(value, Tensor) else value


def _check(operation, name, args, kwargs, on_host):
    if name in INDEXING and isinstance(args[0], OnGpu):
        on_host = [each for each in on_host if not any(each is index for index in args[1])]
    # In arithmetic a single number may stay on the host, unless it is written to.
    arithmetic, writes = torch.Tag.pointwise in operation.tags, operation._schema.is_mutable
    if any(each.dim() or not arithmetic or (writes and each is args[0]) for each in on_host):
        raise DeviceError(f"{operation} got tensors on two devices.")
    if name in PRODUCTS and not args[0].is_floating_point():
        raise DeviceError(f"CUDA has no {operation} for integers.")
    if (name == "cumsum" and args[0].is_floating_point()) or (
        name == "bincount" and args[1:2] not in ((), (None,))
    ):
        raise DeviceError(f"CUDA has no deterministic {operation} for floats.")
    if "sparse" in name:
        raise DeviceError("CUDA's sparse kernels need sorted, distinct columns, and are not deterministic.")


class _Rules(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()
        """What would have stalled the host, by operation. So does each copy between the devices."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled, and the guard against that slows every operation

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, name, on_gpu, on_host = kwargs or {}, operation.overloadpacket.__name__, [], []

        def held(tensor):
            (on_gpu if isinstance(tensor, OnGpu) else on_host).append(tensor)
            return getattr(tensor, "held", tensor)

        plain, named = _mapped(held, args), {key: _mapped(held, each) for key, each in kwargs.items()}
        to_gpu = kwargs["device"] == GPU if kwargs.get("device") else bool(on_gpu)
        generator = kwargs.get("generator")
        if generator and (_Generator.devices.get(generator._cdata) == GPU) != to_gpu:
            raise DeviceError(f"{operation} got a generator of another device.")
        if not (to_gpu or on_gpu):
            return operation(*args, **kwargs)
        if name in ("_to_copy", "copy_"):
            self.waits["copy"] += bool(on_host) or not to_gpu
        else:
            _check(operation, name, args, kwargs, on_host)
            self.waits[name] += WAITS.get(name, 0) + _other_waits(name, args, kwargs)
        result = operation(*plain, **named | ({"device": CPU} if "device" in named else {}))
        if name == "copy_":
            return args[0]
        if not to_gpu or result is None:
            return result
        result = _mapped(OnGpu, result)
        aliases = operation.is_view or operation._schema.is_mutable
        return return_and_correct_aliasing(operation, args, kwargs, result) if aliases else result


def _other_waits(name, args, kwargs):
    if name in INDEXING:
        return sum(each.is_cpu or each.dtype == torch.bool for each in args[1] if each is not None)
    return name == "repeat_interleave" and kwargs.get("output_size") is None


def _through_the_host(make):
    def made(values, *args, device=None, **kwargs):
        if device is None or torch.device(device) != GPU or isinstance(values, Tensor):
            return make(values, *args, device=device, **kwargs)
        return make(values, *args, **kwargs).to(GPU)

    return made


@contextmanager
def mock_gpu():
    """Within the block, `GPU` is a device, and fits call it "cuda". Gives the count of the host's waits."""
    with pytest.MonkeyPatch.context() as patch, _Rules() as rules:
        patch.setattr("bundlebench.fitting.machine.choose_device", {"cuda": GPU, "cpu": CPU}.get)
        patch.setattr(torch, "Generator", _Generator)
        patch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        for name in ("tensor", "as_tensor"):
            patch.setattr(torch, name, _through_the_host(getattr(torch, name)))
        patch.setattr(import_module("torch.optim.adam"), "_device_dtype_check_for_fused", lambda _: None)
        yield rules.waits
