"""A second torch device, "sim:0", for machines without a GPU. Tests get it as `second_device`.

Its tensors are of the type `torch.Tensor`. They lie in host memory, where the CPU's kernels compute
them, but the device refuses what a GPU refuses: `.numpy()`, DLPack to NumPy, an operation that
mixes them with CPU tensors, and reading a CPU tensor with one as the index.

A copy with `non_blocking=True` is as late as it may be. One to the device happens when the device
is next used, and does not keep its source alive, as on Apple's GPU. One from the device happens
when the host next waits for the device. Until then, or if the source is gone, the target has junk.
"""

import ctypes
import functools

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree, backend_registration

NAME = "sim"
_JUNK = 0x55
_DLPACK_PRIVATE_DEVICE = 12
_aten = torch.ops.aten
_CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# A GPU takes the indices of these from the CPU too.
_INDEXING = {_aten.index, _aten.index_put_, _aten._index_put_impl_}
# These only describe memory, and the CPU's kernels for them keep the device that it is on.
_DESCRIBING = ["as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"]
_DESCRIBING += ["set_.source_Storage", "set_.source_Storage_storage_offset", "set_.source_Tensor"]

_uploads, _downloads, _libraries = [], [], []
sent = []
"""The shape and dtype of each tensor that has been copied to the device. Tests may clear it."""


@functools.cache
def register():
    """Add the device to this process, for good, and return it."""
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
    kernels, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    _libraries.extend([kernels, others])  # torch forgets the kernels of a library that is freed
    own = {"empty.memory_format": _empty, "empty_strided": _empty_strided, "resize_": _resize}
    own |= {"_copy_from": _copy_from, "_to_copy": _to_copy}
    for name in _DESCRIBING:
        own[name] = functools.partial(_operator(name).redispatch, _CPU_KERNELS)
    # torch would pass these on to kernels that only a real back end has.
    for name in ("convolution", "convolution_backward"):
        own[name] = functools.partial(_compute, _operator(name))
    for name, kernel in own.items():
        kernels.impl(name, kernel, "PrivateUse1")
    for lazy in ("Conjugate", "Negative"):  # torch would resolve them by a copy, without end
        kernels.impl("_copy_from", torch.library.fallthrough_kernel, lazy)
    others.fallback(_compute, "PrivateUse1")
    # Python cannot give torch an allocator, which copying or unpickling a storage would need.
    torch.serialization.register_package(0, lambda _: None, _restored)
    clone = torch.UntypedStorage.clone
    torch.UntypedStorage.clone = lambda x: (
        _restored(x.cpu(), str(x.device)) if _here(x) else clone(x)
    )
    return torch.device(NAME, 0)


def synchronize(device=None):
    """Finish every copy that is under way."""
    _finish(_uploads)
    _finish(_downloads)


class _Module(backend_registration._DummyBackendModule):
    synchronize = staticmethod(synchronize)


def _operator(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(_aten, packet), overload or "default")


def _finish(copies):
    while copies:
        copies.pop(0)()


def _here(value):
    return isinstance(value, torch.Tensor | torch.UntypedStorage) and value.device.type == NAME


def _adopted(storage):
    """The memory of a CPU storage, as a storage of the device, which keeps it alive."""
    capsule = torch.utils.dlpack.to_dlpack(_over(storage, torch.uint8))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    # In DLPack's description of a tensor, the kind of device follows the address of the data.
    ctypes.c_int.from_address(
        tensor + ctypes.sizeof(ctypes.c_void_p)
    ).value = _DLPACK_PRIVATE_DEVICE
    return torch.from_dlpack(capsule)


def _over(storage, dtype, *geometry):
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, *geometry)


def _geometry(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _on_host(tensor):
    """A CPU tensor over the same memory, which it does not keep alive."""
    storage = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    alias = _over(memory, tensor.dtype, *_geometry(tensor))
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def _allocated(like):
    """A tensor on the device with the dtype, shape and strides of `like`, full of junk."""
    size = max(like.untyped_storage().nbytes(), 16)
    block = _adopted(torch.full([size], _JUNK, dtype=torch.uint8, device="cpu").untyped_storage())
    return block[:16].view(like.dtype).as_strided(like.shape, like.stride()).data


def _restored(storage, location):
    return _adopted(storage).untyped_storage() if location.startswith(NAME) else None


def _empty(size, dtype=None, memory_format=None, **_):
    return _allocated(torch.empty(size, dtype=dtype, device="meta", memory_format=memory_format))


def _empty_strided(size, stride, dtype=None, **_):
    return _allocated(torch.empty_strided(size, stride, dtype=dtype, device="meta"))


def _resize(tensor, size, memory_format=None):
    if tensor.shape != tuple(size):
        tensor.data = _empty(size, tensor.dtype, memory_format)
    return tensor


def _to_copy(tensor, dtype=None, device=None, non_blocking=False, memory_format=None, **_):
    """As torch's own, which would ask for pinned memory."""
    target = torch.empty_like(tensor, dtype=dtype, device=device, memory_format=memory_format)
    return target.copy_(tensor, non_blocking)


def _copy_from(source, target, non_blocking=False):
    if not _here(source):
        sent.append((tuple(source.shape), source.dtype))
    if non_blocking and not _here(source):
        owner, alias = StorageWeakRef(source.untyped_storage()), _on_host(source)
        _uploads.append(lambda: owner.expired() or _on_host(target).copy_(alias))
        return target
    _finish(_uploads)
    if non_blocking and not _here(target):
        _downloads.append(functools.partial(target.copy_, _on_host(source).clone()))
        return target.fill_(_JUNK)
    if _here(source) != _here(target):
        synchronize()
    _on_host(target).copy_(_on_host(source))
    return target


def _check_devices(operator, args, options):
    if operator.overloadpacket is _aten.index and not _here(args[0]):
        raise RuntimeError(
            "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
        )
    if operator.overloadpacket in _INDEXING:
        args = args[0], *args[2:]
        # An assignment moves its indices, and a value with no axes, to where its target is.
        if not _here(args[0]) and not (_here(args[1]) and args[1].ndim):
            return
    # A GPU takes a CPU tensor with no axes for a number, unless it has to write to it.
    names = [x.name for x in operator._schema.arguments if x.alias_info and x.alias_info.is_write]
    written = [options.get(x) for x in names] + [args[0] if "self" in names else None]
    read = [x for x in _pytree.tree_leaves((args, options)) if getattr(x, "ndim", 0)]
    if any(isinstance(x, torch.Tensor) and not _here(x) for x in written + read):
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but {operator} got {NAME}:0 and cpu"
        )


def _compute(operator, *args, **options):
    """Run an operator on the CPU, over the memory of the device."""
    _check_devices(operator, args, options)
    _finish(_uploads)
    originals = {}

    def lowered(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not _here(value):
            return value
        # An empty output will be resized, which needs memory of its own.
        alias = _on_host(value) if value.numel() else torch.empty_like(value, device="cpu")
        originals[id(alias)] = value, alias
        return alias

    def raised(value):
        if not isinstance(value, torch.Tensor):
            return value
        original, _ = originals.get(id(value), (None, None))
        if original is not None and original.shape == value.shape:
            return original
        result = torch.empty_like(value, device=NAME) if original is None else original
        _on_host(_resize(result, value.shape)).copy_(value)
        return result

    args, options = _pytree.tree_map(lowered, (list(args), options))
    # torch hands a number that it had wrapped in a tensor to Python as a number again.
    for at, (value, declared) in enumerate(zip(args, operator._schema.arguments, strict=False)):
        if isinstance(value, int | float | complex) and str(declared.type) == "Tensor":
            args[at] = torch.tensor(value, dtype=torch.result_type(*args[:2]), device="cpu")
    return _pytree.tree_map(raised, operator(*args, **options))
