"""A stand-in for a GPU, which computes on the CPU and enforces CUDA's placement rules.

It shows that tensors go where they should. It says nothing of CUDA's own kernels.
"""

from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

CUDA = torch.device("cuda", 0)
_INDEXING = ("__getitem__", "__setitem__")


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


class FakeGpu(TorchFunctionMode):
    """`calls` counts operations by (name, whether they ran on the GPU)."""

    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)]
        on_gpu = any(isinstance(tensor, OnGpu) for tensor in tensors)
        if name == "device" and tensors:
            return CUDA if on_gpu else func(*args)
        if func.__name__ == "__set__" or name == "device":
            return func(*args, **kwargs)
        if name == "__deepcopy__" and on_gpu:
            return _mark(args[0].detach().clone())
        if name in ("to", "cpu") or kwargs.get("device") is not None:
            return _move(name, func, args, kwargs)
        if on_gpu:
            _check_placement(name, args, tensors, kwargs)
        self.calls[func.__name__, on_gpu] += 1
        result = func(*args, **kwargs)
        return tree_map_only(torch.Tensor, _mark, result) if on_gpu else result


def _mark(tensor):
    if type(tensor) is torch.Tensor:
        tensor.__class__ = OnGpu
    return tensor


def _is_gpu(place):
    if isinstance(place, str | torch.device):
        return str(place).startswith("cuda")
    return isinstance(place, OnGpu)


def _move(name, func, args, kwargs):
    places = [kwargs.get("device"), *(args[1:] if name == "to" else ())]
    places = [p for p in places if isinstance(p, str | torch.device | torch.Tensor)]
    to_gpu = name != "cpu" and _is_gpu(places[0] if places else args[0])

    def on_cpu(value):
        return "cpu" if _is_gpu(value) and not torch.is_tensor(value) else value

    result = func(*map(on_cpu, args), **{k: on_cpu(v) for k, v in kwargs.items()})
    if args and result is args[0] and to_gpu != isinstance(result, OnGpu):
        result = result.clone()
    return _mark(result) if to_gpu else result


def _check_placement(name, args, tensors, kwargs):
    if name in ("numpy", "__array__"):
        raise TypeError("A tensor on the GPU cannot become a numpy array.")
    if "generator" in kwargs:
        raise RuntimeError(f"{name} fills a tensor on the GPU from a CPU generator.")
    if name in _INDEXING:  # the index alone may stay on the CPU
        tensors = [t for t in (args[0], *args[2:]) if torch.is_tensor(t)]
    if name not in ("_has_compatible_shallow_copy_type", "copy_") and any(
        tensor.ndim and not isinstance(tensor, OnGpu) for tensor in tensors
    ):
        raise RuntimeError(f"{name} mixes tensors on the CPU and on the GPU.")
