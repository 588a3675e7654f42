"""A model's inputs and outputs, and the arrays that go through them."""

import functools
import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InvalidArgument

if TYPE_CHECKING:
    from ._native import Bytes, Port

# Each type in ONNX and in NumPy, by its name in Rust.
TYPES = {"bool": ("bool", "bool"), "f32": ("float", "float32"), "f64": ("double", "float64")}
TYPES |= {"f16": ("float16", "float16"), "bf16": ("bfloat16", "bfloat16")}
TYPES |= {f"i{bits}": (f"int{bits}",) * 2 for bits in (8, 16, 32, 64)}
TYPES |= {f"u{bits}": (f"uint{bits}",) * 2 for bits in (8, 16, 32, 64)}
TYPES |= {
    f"f8{it}": (f"float8{it}", f"float8_{it}") for it in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
}
TYPES |= {"f8e8m0": ("float8e8m0", "float8_e8m0fnu"), "f4e2m1": ("float4e2m1", "float4_e2m1fn")}
TYPES |= {f"{it[0]}{it[-1]}": (it, it) for it in ("int4", "uint4", "int2", "uint2")}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as the model's file declares it."""

    name: str
    type: str
    """Such as `tensor(float)`."""
    shape: list[int | str | None]
    """The size of each axis. An open one has a name, or is `None`."""


def describe(port: "Port") -> NodeArg:
    name, dtype, axes = port
    shape = [label if size is None else size for size, label in axes or []]
    return NodeArg(name, f"tensor({TYPES[dtype][0] if dtype else 'undefined'})", shape)


@functools.cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    name = TYPES[dtype][1]
    try:
        scalar = getattr(np, "bool_" if name == "bool" else name, None)
        found: np.dtype[Any] = np.dtype(
            scalar or getattr(importlib.import_module("ml_dtypes"), name)
        )
    except ImportError:
        raise InvalidArgument(f"NumPy has no {name}: pip install ml_dtypes") from None
    return found


def checked(port: "Port", value: ArrayLike) -> NDArray[Any]:
    """An input as a dense array. Python's own numbers take its type, and an array must have it."""
    name, dtype, axes = port
    wanted = numpy_type(dtype or "f32")
    try:
        array = np.asarray(value, order="C")
        if not hasattr(value, "dtype") or array.dtype.newbyteorder("=") == wanted:
            array = converted(array, wanted)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"input {name!r} is no array of {wanted}: {error}") from None
    if array.dtype != wanted:
        remedy = f"convert it with .astype({wanted.name!r})"
        raise InvalidArgument(f"input {name!r} is {wanted}, but was given {array.dtype}: {remedy}")
    if axes is not None and (
        len(axes) != array.ndim
        or any(size not in (None, it) for (size, _), it in zip(axes, array.shape, strict=True))
    ):
        shapes = f"{describe(port).shape}, but was given {list(array.shape)}"
        raise InvalidArgument(f"input {name!r} has the shape {shapes}")
    return array


def converted(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats may round, but a whole number must stay what it is."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError("it must hold numbers")
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(result, array):
        raise ValueError("that type cannot hold its values")
    return result


def as_bytes(array: NDArray[Any]) -> "Bytes":
    return array.reshape(-1).view(np.uint8)
