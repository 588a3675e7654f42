"""Compiles a neural network for this CPU or GPU, and runs it on NumPy arrays.

import hardwire

session = hardwire.InferenceSession("model.onnx")
scores, = session.run(None, {"image": image})
"""

from ._native import version as __version__
from .errors import DeviceError, Error, InvalidArgument, ModelError, RunError
from .options import GraphOptimizationLevel, SessionOptions, get_available_providers
from .ports import NodeArg
from .session import InferenceSession

__all__ = [
    "DeviceError",
    "Error",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "ModelError",
    "NodeArg",
    "RunError",
    "SessionOptions",
    "__version__",
    "get_available_providers",
]
