from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
# A name, an element type as Rust spells it, and the size or the name of each axis.
Port: TypeAlias = tuple[str, str | None, list[tuple[int | None, str | None]] | None]
# From the inputs and the numbers of some outputs, to the type, the shape and the bytes of each.
Run: TypeAlias = Callable[[list[Bytes], list[int]], list[tuple[str, list[int], bytearray]]]
# From a sample of each input, to the inputs that a run takes, the warnings, and a maker of instances.
Compile: TypeAlias = Callable[
    [dict[str, tuple[str, tuple[int, ...], Bytes]]], tuple[list[str], list[str], Callable[[], Run]]
]

version: str

def read(
    source: str | bytes, settings: dict[str, object], /
) -> tuple[list[list[Port]], str, Compile]:
    """The inputs and the outputs of a model, its target, and its compiler."""

def gpu(index: int, /) -> str:
    """The target that suits a GPU."""
