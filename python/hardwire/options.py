"""ONNX Runtime's ways to set up a session, so that a script for it needs only another import."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from .errors import DeviceError, InvalidArgument

CPU, CUDA, ROCM = "CPUExecutionProvider", "CUDAExecutionProvider", "ROCMExecutionProvider"
SYNONYMS = {"TensorrtExecutionProvider": CUDA, "MIGraphXExecutionProvider": ROCM}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, and without effect: a model is always optimised."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. Its 0 stands for every core."""

    intra_op_num_threads = 0
    inter_op_num_threads = 0
    log_severity_level = 2
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL


def provider_of(target: str) -> str:
    return CUDA if target.startswith("sm_") else ROCM if target.startswith("gfx") else CPU


def get_available_providers() -> list[str]:
    """The provider of the first GPU, if there is one, and that of the processor."""
    try:
        return [provider_of(_native.gpu(0)), CPU]
    except DeviceError:
        return [CPU]


def choose(
    providers: Sequence[Provider], options: Sequence[Mapping[str, Any]], device_id: int
) -> tuple[str, int]:
    """The target and the device of the first provider that this machine has."""
    refusals = []
    for at, provider in enumerate(providers):
        given = options[at] if at < len(options) else {}
        name, own = (provider, given) if isinstance(provider, str) else provider
        kind, device = SYNONYMS.get(name, name), int(own.get("device_id", device_id))
        if not name.endswith("ExecutionProvider"):
            raise InvalidArgument(f"there is no provider {name!r}: try {CPU}, {CUDA} or {ROCM}")
        try:
            target = _native.gpu(device) if kind in (CUDA, ROCM) else "native"
        except DeviceError as error:
            refusals.append(f"{name}: {error}")
            continue
        if provider_of(target) != kind:
            refusals.append(f"{name} is not available")
            continue
        for refusal in refusals:
            warnings.warn(f"{refusal}; using {name}", stacklevel=3)
        return target, device
    raise DeviceError("; ".join(refusals))
