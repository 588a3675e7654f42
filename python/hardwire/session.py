"""`InferenceSession`."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from .errors import InvalidArgument, ModelError
from .options import CPU, Provider, choose, provider_of
from .plans import Plans
from .ports import NodeArg, checked, describe, numpy_type

if TYPE_CHECKING:
    from ._native import Compile, Port

Path = str | os.PathLike[str]


class HasThreads(Protocol):
    """`SessionOptions`, ours or ONNX Runtime's."""

    intra_op_num_threads: int


class InferenceSession:
    """A model that is compiled for each set of input shapes that it meets.

    Any number of threads can call `run` at once. It releases the GIL.

    Args:
        path_or_bytes: An ONNX, TensorFlow or TensorFlow Lite file, or the contents of an ONNX one.
        sess_options, providers, provider_options: As in ONNX Runtime. The keywords override them.
        target: `"native"` for this processor's fastest instructions, `"gpu"` for whichever GPU
            there is, or a name such as `"avx2"`, `"sm_90"` or `"gfx942"`.
        device_id: The number of the GPU.
        precision: That of products, such as `"f16"`, `"bf16"` or `"i8"`. Ports keep their types.
        threads: The processor's threads for each run. By default there is one for each core.
        keep: Layers that stay in `f32`. A `*` stands for any text.
        ranges: The file from `hardwire calibrate`, which `"i8"` and `"fp8"` need.
        tuning: A table from `hardwire tune`.
        fast_math: Allows cheaper approximations of functions.
        capacity: The room for a size that the data decides, where the graph implies none.
        loop_capacity: The most turns of a loop whose count is not known. By default, 256.
        max_plans: How many sets of shapes stay compiled. Each has its own copy of the weights.
    """

    def __init__(
        self,
        path_or_bytes: Path | bytes | bytearray | memoryview,
        sess_options: HasThreads | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        target: str | None = None,
        device_id: int = 0,
        precision: str = "f32",
        threads: int | None = None,
        keep: Sequence[str] = (),
        ranges: Path | None = None,
        tuning: Path | None = None,
        fast_math: bool = False,
        capacity: int | None = None,
        loop_capacity: int | None = None,
        max_plans: int = 16,
    ) -> None:
        counts = {"capacity": capacity, "loop_capacity": loop_capacity, "max_plans": max_plans}
        for name, count in counts.items():
            if count is not None and count < 1:
                raise InvalidArgument(f"{name} must be 1 or more, not {count}")
        if device_id < 0:
            raise InvalidArgument(f"device_id counts from 0, and cannot be {device_id}")
        if target is None:
            listed = [providers] if isinstance(providers, str) else providers or [CPU]
            target, device_id = choose(listed, provider_options or [], device_id)
        elif target == "gpu":
            target = _native.gpu(device_id)
        if threads is None:
            threads = sess_options.intra_op_num_threads if sess_options else 0
        settings: dict[str, object] = {
            "target": target,
            "device_id": device_id,
            "precision": precision,
            "threads": threads,
            "keep": [keep] if isinstance(keep, str) else list(keep),
            "ranges": ranges,
            "tuning": tuning,
            "fast_math": fast_math,
            **counts,
        }
        ports, self._target, compiler = _read(path_or_bytes, settings)
        self._inputs, self._outputs = ports
        self._numbers = {name: at for at, (name, _, _) in enumerate(self._outputs)}
        types = {name: dtype or "f32" for name, dtype, _ in self._inputs}
        self._plans = Plans(compiler, types, max_plans)
        self._compile_if_fixed(types)

    def _compile_if_fixed(self, types: dict[str, str]) -> None:
        """Refuses a model now, unless the reason changes with its inputs' values."""
        shapes = {}
        for name, _, axes in self._inputs:
            if axes is None or any(size is None for size, _ in axes):
                return
            shapes[name] = [size or 0 for size, _ in axes]
        errors = []
        for value in 1, 0:
            try:
                self._plans.get(
                    {it: np.full(shapes[it], value, numpy_type(types[it])) for it in types}
                )
            except ModelError as error:
                errors.append(error)
            else:
                return
        if errors[0].args == errors[1].args:
            raise errors[0]

    @property
    def target(self) -> str:
        """The instruction set or the GPU architecture that it is compiled for."""
        return self._target

    def get_providers(self) -> list[str]:
        """The one provider that runs the whole model."""
        return [provider_of(self._target)]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs, less those that have a value in the file."""
        return [describe(port) for port in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return [describe(port) for port in self._outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: object = None,
    ) -> list[NDArray[Any]]:
        """Runs the model once, and gives a new array for each output that is named, or for all."""
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names must be a list, such as [{output_names!r}]")
        wanted = output_names or [name for name, _, _ in self._outputs]
        _check_names("output", wanted, list(self._numbers))
        names = [name for name, _, _ in self._inputs]
        _check_names("input", list(input_feed), names)
        if len(input_feed) < len(names):
            missing = [name for name in names if name not in input_feed]
            raise InvalidArgument(f"the inputs {missing} are missing from input_feed")
        inputs = {port[0]: checked(port, input_feed[port[0]]) for port in self._inputs}
        return self._plans.get(inputs).run(inputs, [self._numbers[name] for name in wanted])


def _read(
    source: Path | bytes | bytearray | memoryview, settings: dict[str, object]
) -> tuple[list[list["Port"]], str, "Compile"]:
    if isinstance(source, bytes | bytearray | memoryview):
        return _native.read(bytes(source), settings)
    path = os.path.abspath(source)
    before = os.stat(path)
    ports, target, compiler = _native.read(path, settings)

    def compile_unchanged(samples: Any) -> Any:
        """The file is mapped, so it may be deleted or replaced, but not written over."""
        with contextlib.suppress(FileNotFoundError):
            now = os.stat(path)
            is_changed = (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
            if os.path.samestat(before, now) and is_changed:
                raise ModelError(f"{path} has been written over: make a new session")
        return compiler(samples)

    return ports, target, compile_unchanged


def _check_names(kind: str, given: Sequence[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            raise InvalidArgument(f"the model has no {kind} {name!r}: its {kind}s are {known}")
