"""The plans of one model: one for each set of shapes that it has met lately."""

import os
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .ports import as_bytes, numpy_type

if TYPE_CHECKING:
    from ._native import Compile, Run

Arrays = dict[str, NDArray[Any]]


@dataclass(eq=False)
class Plan:
    """A model that is compiled for inputs of these shapes."""

    shapes: list[tuple[int, ...]]
    taken: list[str]
    constants: dict[str, bytes]
    """The other inputs, on whose values a shape depends."""
    load: Callable[[], "Run"]
    idle: dict[int, list["Run"]] = field(default_factory=dict)
    """Instances by process, since one that a fork copied has lost its threads."""

    def serves(self, inputs: Arrays, shapes: list[tuple[int, ...]]) -> bool:
        constants = self.constants.items()
        return shapes == self.shapes and all(inputs[name].tobytes() == it for name, it in constants)

    def take(self) -> "Run":
        """An instance that no other thread is running."""
        try:
            return self.idle[os.getpid()].pop()
        except LookupError:
            return self.load()

    def give_back(self, instance: "Run") -> None:
        self.idle.setdefault(os.getpid(), []).append(instance)

    def run(self, inputs: Arrays, wanted: list[int]) -> list[NDArray[Any]]:
        instance = self.take()
        try:
            outputs = instance([as_bytes(inputs[name]) for name in self.taken], wanted)
        finally:
            self.give_back(instance)
        return [np.frombuffer(data, numpy_type(it)).reshape(shape) for it, shape, data in outputs]


class Plans:
    """Keeps the `most` plans that were last used."""

    def __init__(self, compiler: "Compile", types: dict[str, str], most: int) -> None:
        self._compile, self._types, self._most = compiler, types, most
        self._recent: list[Plan] = []
        self._listing, self._compiling = threading.Lock(), threading.Lock()

    def get(self, inputs: Arrays) -> Plan:
        shapes = [array.shape for array in inputs.values()]
        if plan := self._find(inputs, shapes):
            return plan
        with self._compiling:
            return self._find(inputs, shapes) or self._add(inputs, shapes)

    def _find(self, inputs: Arrays, shapes: list[tuple[int, ...]]) -> Plan | None:
        with self._listing:
            for at, plan in enumerate(self._recent):
                if plan.serves(inputs, shapes):
                    self._recent.insert(0, self._recent.pop(at))
                    return plan
        return None

    def _add(self, inputs: Arrays, shapes: list[tuple[int, ...]]) -> Plan:
        samples = {name: (self._types[name], it.shape, as_bytes(it)) for name, it in inputs.items()}
        taken, notes, load = self._compile(samples)
        for note in notes:
            warnings.warn(note, stacklevel=4)
        constants = {name: it.tobytes() for name, it in inputs.items() if name not in taken}
        plan = Plan(shapes, taken, constants, load)
        plan.give_back(load())
        with self._listing:
            self._recent = [plan, *self._recent[: self._most - 1]]
        return plan
