"""Times the compiler on ONNX graphs of 2,000 and 20,000 nodes, and reads its peak memory."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 32
NODES_IN_A_BLOCK = 5


def residual_blocks(count: int) -> onnx.ModelProto:
    generator = np.random.default_rng(0)
    nodes, stored = [], []
    for block in range(count):
        x, w, b, product, biased, active, total = (f"{name}{block}" for name in "xwbpsrt")
        for name, shape in (w, (WIDTH, WIDTH)), (b, (WIDTH,)):
            stored.append(numpy_helper.from_array(generator.random(shape, np.float32), name))
        nodes += [
            helper.make_node("MatMul", [x, w], [product]),
            helper.make_node("Add", [product, b], [biased]),
            helper.make_node("Relu", [biased], [active]),
            helper.make_node("Add", [active, x], [total]),
            helper.make_node("LayerNormalization", [total, b], [f"x{block + 1}"]),
        ]
    first, last = (
        helper.make_tensor_value_info(f"x{block}", onnx.TensorProto.FLOAT, [8, WIDTH])
        for block in (0, count)
    )
    graph = helper.make_graph(nodes, "blocks", [first], [last], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hardwire", help="the command's path")
    hardwire = parser.parse_args().hardwire
    for nodes in 2_000, 20_000:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "model.onnx"
            onnx.save(residual_blocks(nodes // NODES_IN_A_BLOCK), path)
            started = time.perf_counter()
            # GNU time, since a child of this process would inherit its peak.
            command = ["time", "--format=%M", hardwire, "inspect", os.fspath(path)]
            kib = int(subprocess.run(command, capture_output=True, check=True).stderr)
            print(f"{nodes} nodes: {time.perf_counter() - started:.2f} s, {kib / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
