"""A device that computes on the CPU, but keeps a GPU's rules.

Its tensors cannot meet the CPU's in one operation, nor become arrays, and autocast gives them the types that CUDA's would.
"""

import re
from functools import partial
from pathlib import Path

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "remote"
aten = torch.ops.aten
MAY_MIX = {aten.copy_, aten._has_compatible_shallow_copy_type}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}  # their indices may be on the CPU
FACTORIES = """empty.memory_format empty_strided zeros ones full arange arange.start arange.start_step linspace eye eye.m
    rand randn randint randint.low randperm scalar_tensor"""
_libraries = []  # their kernels last as long as they do


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        with torch.inference_mode(False):
            self = cls._make_wrapper_subclass(
                cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=f"{NAME}:0"
            )
        self.held = values
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"Remote({self.held})"

    def __format__(self, spec):
        return format(self.held, spec)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)


def _on_cpu(value):
    if isinstance(value, torch.Generator):
        raise RuntimeError("a generator of the CPU cannot draw on the device")
    return (
        value.held if isinstance(value, Remote) else torch.device("cpu") if isinstance(value, torch.device) else value
    )


def _run(operation, *args, **kwargs):
    kind, given = operation.overloadpacket, tree_leaves((args, kwargs))
    if operation.has_kernel_for_dispatch_key("CompositeImplicitAutograd"):  # which inference mode leaves whole
        return operation.decompose(*args, **kwargs)
    checked = tree_leaves((args[0], args[2:])) if kind in INDEXING else () if kind in MAY_MIX else given
    if any(isinstance(each, torch.Tensor) and each.is_cpu and each.dim() for each in checked):
        raise RuntimeError(f"{operation} was given tensors of both the device and the CPU")
    with torch.inference_mode(False), torch.no_grad():
        result = operation(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    if (kwargs.get("device") or torch.device(NAME)).type == "cpu":
        return result
    if torch.Tag.inplace_view in operation.tags:  # the wrapper's shape must change too
        return return_and_correct_aliasing(operation, args, kwargs, args[0])
    own = {id(_on_cpu(each)): each for each in given if isinstance(each, torch.Tensor)}
    return tree_map_only(torch.Tensor, lambda x: own[id(x)] if id(x) in own else Remote(x), result)


def _copy_from(source, target, non_blocking=False):
    _on_cpu(target).copy_(_on_cpu(source))
    return target


def _autocast_rules():
    """Each operation that CUDA's autocast changes, with the type of its inputs, from PyTorch's own lists."""
    header = Path(torch.__file__).with_name("include").joinpath("ATen", "autocast_mode.h").read_text(encoding="utf-8")
    types = {"LOWER_PRECISION_FP": torch.bfloat16, "FP32": torch.float32, "FP32_SET_OPT_DTYPE": torch.float32}
    for rule, dtype in (types | {"PROMOTE": None}).items():
        listed = header.split(f"#define AT_FORALL_{rule}(_)")[1].split("\n\n")[0]
        for names in re.findall(r" _\((.+)\)", listed):
            yield names.replace(", ", "."), dtype


def _cast(operation, dtype, *args, **kwargs):
    def eligible(x):
        return isinstance(x, Remote) and x.dtype in (torch.float32, torch.bfloat16, torch.float16)

    if dtype is None:  # the widest
        wide = any(eligible(x) and x.dtype == torch.float32 for x in tree_leaves(args))
        dtype = torch.float32 if wide else torch.bfloat16
    args, kwargs = tree_map_only(eligible, lambda x: x.to(dtype), (args, kwargs))
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)):
        return operation(*args, **kwargs)


def _operation(name):
    kind, _, overload = name.partition(".")
    return getattr(getattr(aten, kind), overload or "default")


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def register():
    """Tell PyTorch of the device, which must be before its first backward pass."""
    _setup_privateuseone_for_python_backend(NAME, _Backend())
    _libraries.extend(torch.library.Library(space, "IMPL") for space in ("aten", "_"))
    kernels, fallbacks = _libraries
    for name in FACTORIES.split():
        kernels.impl(name, partial(_run, _operation(name)), "PrivateUse1")
    kernels.impl("_copy_from", _copy_from, "PrivateUse1")  # `torch.tensor` goes past `__torch_dispatch__`
    fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name, dtype in _autocast_rules():
        kernels.impl(name, partial(_cast, _operation(name), dtype), "AutocastPrivateUse1")


def prefer(devices):
    """Have the module `devices` treat it as a GPU."""
    load, on_cpu = torch.load, devices.mixed_precision

    def load_through_the_cpu(file, map_location="cpu", **options):
        return tree_map_only(torch.Tensor, lambda x: x.to(map_location), load(file, "cpu", **options))

    def mixed_precision(model):
        if devices.device_kind() == "cpu":
            return on_cpu(model)
        large = sum(parameter.numel() for parameter in model.parameters()) > 10_000_000
        return torch.autocast(NAME, torch.bfloat16, enabled=large or model.training)

    torch.load, devices.mixed_precision, devices._available = (
        load_through_the_cpu,
        mixed_precision,
        lambda: [NAME, "cpu"],
    )
