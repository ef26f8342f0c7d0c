"""Makes torch's meta device act as a GPU does, so that code which only a GPU reaches can be run.

Each meta storage gets a twin on the CPU that holds its values. As on a GPU, operations refuse to
mix devices, NumPy cannot read the tensors, and whatever would wait for the device is recorded.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
# Their results are numbers on the host, or have a shape that depends on values.
_READING = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


def _values(tensor):
    if not tensor.is_meta:
        return tensor
    if tensor.is_sparse:
        parts = _values(tensor._indices()), _values(tensor._values())
        return torch.sparse_coo_tensor(*parts, tensor.shape, check_invariants=False)
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().twin, *layout)


def _on_device(values):
    if values.is_sparse:
        parts = _on_device(values._indices()), _on_device(values._values())
        sparse = torch.sparse_coo_tensor(*parts, values.shape, check_invariants=False)
        for own, part in zip((sparse._indices(), sparse._values()), parts, strict=True):
            own.untyped_storage().twin = _values(part).flatten().clone().untyped_storage()
        return sparse
    storage = torch.UntypedStorage(values.untyped_storage().nbytes(), device=DEVICE)
    storage.twin = values.untyped_storage()
    layout = values.storage_offset(), values.shape, values.stride()
    return torch.empty(0, dtype=values.dtype, device=DEVICE).set_(storage, *layout)


class _Operations(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        there = any(tensor.is_meta for tensor in tensors)
        goal = kwargs.get("device") or (DEVICE if there else None)
        if not there and goal != DEVICE:
            return func(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            with self:
                return func.decompose(*args, **kwargs)
        if func.is_view:
            return func(*args, **kwargs)
        self._check(func, name, args, kwargs, tensors, goal)
        real_args, real_kwargs = tree_map_only(torch.Tensor, _values, (args, kwargs))
        result = func(*real_args, **real_kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        if func._schema.is_mutable:
            return None if result is None else kwargs.get("out", args[0])
        return tree_map_only(torch.Tensor, _on_device, result) if goal == DEVICE else result

    def _check(self, func, name, args, kwargs, tensors, goal):
        on_host = [tensor for tensor in tensors if tensor.is_cpu]
        if name in ("_to_copy", "copy_"):
            target = args[0].device if name == "copy_" else goal
            queued = target == DEVICE and (kwargs.get("non_blocking") or args[2:] == (True,))
            waits = (on_host or target != DEVICE) and not queued
        elif name in _INDEXING:
            assert args[0].is_meta, "a tensor on the host cannot take indices on the device"
            masks = any(index is not None and index.dtype == torch.bool for index in args[1])
            waits = masks or any(tensor.dim() for tensor in on_host)
        else:
            # Our layers take their lengths on the host.
            mixed = func.namespace == "aten" and any(tensor.dim() for tensor in on_host)
            assert not mixed, f"{func} mixes devices"
            waits = name == "_coalesce" or any(tag in func.tags for tag in _READING)
        self.waits += [name] * bool(waits)


class _Calls(TorchFunctionMode):
    """For the meta device, these would never reach the dispatcher with their values."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.tensor and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if func is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        return func(*args, **kwargs)


@contextmanager
def pretend_gpu():
    """Gives a list that gains the name of each operation that would wait."""
    waits = []
    with _Operations(waits), _Calls():
        yield waits
