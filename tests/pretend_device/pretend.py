"""A device called ``pretend``. It computes on the CPU, and like a GPU refuses tensors that were not moved to it.

Importing this registers it with PyTorch as the accelerator, for good. So only a process of its own may do that.
"""

import os
from collections import Counter
from functools import partial

import torch
from torch import Tensor
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
CPU = torch.device("cpu")
COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
LOWERED = ["linear", "conv2d", "matmul", "mm", "bmm", "addmm", "scaled_dot_product_attention"]
RAISED = ["layer_norm", "group_norm", "cross_entropy_loss"]
PROCESS = os.getpid()
CALLS = Counter()  # of each operation on the device


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend", 0)


class LeftBehind(BaseException):
    """No ``Exception``, so that code which tries a pass and carries on if it fails cannot hide it."""


class OnDevice(Tensor):
    """Says that it is on the device, and keeps its values on the CPU, as ``host``."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        with torch.inference_mode(host.is_inference()):
            tensor = Tensor._make_wrapper_subclass(cls, host.shape, device=DEVICE, **layout)
        tensor.host = host
        return tensor

    @property
    def data(self):
        return Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        """``Module.to`` changes a weight's type or layout this way."""
        Tensor.data.__set__(self, other)
        self.host = other.host

    def __repr__(self):
        return f"OnDevice({self.host})"

    def __format__(self, form):
        return format(self.host, form)

    def tolist(self):
        return self.host.tolist()

    def numpy(self, force=False):
        if not force:
            raise LeftBehind("NumPy cannot read a tensor on the device. Call .cpu() first.")
        return self.host.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **kwargs or {})


def on_host(values):
    return tree_map_only(OnDevice, lambda tensor: tensor.host, values)


def run(operation, *args, **kwargs):
    if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), COMPOSITE):  # inference mode leaves these whole
        return operation._op_dk(COMPOSITE, *args, **kwargs)
    check(operation, args, kwargs)
    CALLS[operation.overloadpacket.__name__] += 1
    host_args, host_kwargs = on_host((args, kwargs))
    if kwargs.get("device"):
        host_kwargs["device"] = CPU
    result = operation(*host_args, **host_kwargs)
    if result is None or kwargs.get("device") == CPU:
        return result
    if operation is aten.copy_.default:
        return args[0]
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(Tensor, OnDevice, result))


def check(operation, args, kwargs):
    """CUDA takes three things from the CPU: what is copied, indices, and single numbers that it only reads."""
    if os.getpid() != PROCESS:
        raise LeftBehind(f"{operation} was called in a loader's worker, which cannot use the device.")
    if operation is aten.copy_.default:
        return
    if operation.overloadpacket in (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_):
        args = args[0], args[2:]
    for place, value in enumerate(tree_leaves((args, kwargs))):
        is_written = place == 0 and operation._schema.is_mutable
        if isinstance(value, Tensor) and not isinstance(value, OnDevice) and (value.ndim or is_written):
            raise LeftBehind(f"{operation} was given a tensor of {list(value.shape)} that is on the CPU.")
        if isinstance(value, torch.Generator):
            raise LeftBehind(f"{operation} was given a generator of the CPU.")


def copy_from(source, target, non_blocking=False):
    """``torch.tensor`` copies, and reads single numbers, without asking the tensor's class."""
    on_host(target).copy_(on_host(source))
    return target


def autocast(operation, is_lowered, *args, **kwargs):
    """As on CUDA, products run in 16 bits, and norms and losses in 32."""
    dtype = torch.get_autocast_dtype("pretend") if is_lowered else torch.float32
    args, kwargs = tree_map_only(OnDevice, lambda x: x.to(dtype) if x.is_floating_point() else x, (args, kwargs))
    with torch.autocast("pretend", enabled=False):
        return operation(*args, **kwargs)


_any, _aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_any.fallback(run, "PrivateUse1")
_any.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
_aten.impl("_copy_from", copy_from, "PrivateUse1")
_aten.impl("_local_scalar_dense", lambda tensor: tensor.host.item(), "PrivateUse1")
for name in LOWERED + RAISED:
    _aten.impl(name, partial(autocast, getattr(aten, name).default, name in LOWERED), "AutocastPrivateUse1")
