"""Writes recurrent models with seeded weights, as folders for compare_cpu.py.

Each also comes as NAME-int8, from ONNX Runtime's dynamic quantiser, if that has a form for it.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

STEPS, FEATURES, LAYERS = 100, 80, 2
GATES = {"LSTM": 4, "GRU": 3}
# The operator, the width of its state, and the batch.
MODELS = [("LSTM", 64, 1), ("LSTM", 128, 1), ("LSTM", 256, 1), ("LSTM", 128, 16), ("GRU", 128, 1)]

generator = np.random.default_rng(0)


def stack(operator: str, width: int, batch: int) -> onnx.ModelProto:
    """The nodes that PyTorch exports for `nn.LSTM` or `nn.GRU`."""
    nodes, stored = [], [numpy_helper.from_array(np.array([1]), "axis")]
    rows = GATES[operator] * width
    options = {"linear_before_reset": 1} if operator == "GRU" else {}
    for layer in range(LAYERS):
        shapes = {"w": [1, rows, width if layer else FEATURES], "r": [1, rows, width]}
        for name, shape in (shapes | {"b": [1, 2 * rows]}).items():
            values = generator.uniform(-1, 1, shape) / np.sqrt(width)
            stored.append(numpy_helper.from_array(values.astype(np.float32), f"{name}{layer}"))
        operands, result = [f"{name}{layer}" for name in "xwrb"], f"y{layer}"
        attributes = {"hidden_size": width, **options}
        nodes.append(
            helper.make_node(operator, operands, [result], None, None, None, None, **attributes)
        )
        nodes.append(helper.make_node("Squeeze", [result, "axis"], [f"x{layer + 1}"]))
    x, y = (
        helper.make_tensor_value_info(f"x{layer}", onnx.TensorProto.FLOAT, [STEPS, batch, size])
        for layer, size in ((0, FEATURES), (LAYERS, width))
    )
    graph = helper.make_graph(nodes, "stack", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def record(folder: Path, x: NDArray[np.float32]) -> None:
    """Stores an input beside the model, with ONNX Runtime's output."""
    [y] = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x0": x})
    for name, array in (("input", x), ("output", y)):
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}_0.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    for operator, width, batch in MODELS:
        folder = root / f"{operator.lower()}{width}-batch{batch}"
        x = generator.standard_normal((STEPS, batch, FEATURES)).astype(np.float32)
        (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
        onnx.save(stack(operator, width, batch), folder / "model.onnx")
        record(folder, x)
        if operator == "LSTM":
            quantised = root / f"{folder.name}-int8"
            (quantised / "test_data_set_0").mkdir(parents=True, exist_ok=True)
            quantize_dynamic(folder / "model.onnx", quantised / "model.onnx")
            record(quantised, x)


if __name__ == "__main__":
    main()
