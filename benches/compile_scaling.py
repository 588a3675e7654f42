"""Reads the compiler's CPU time and peak memory on ONNX graphs of 2,400 and 24,000 nodes."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 32


def residual_blocks(size: int) -> onnx.ModelProto:
    generator, count = np.random.default_rng(0), size // 5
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
    return model(nodes, stored, f"x{count}")


def read_again(order: list[int]) -> onnx.ModelProto:
    """A chain, and then another that reads each result of the first in this order."""
    nodes = [helper.make_node("Softmax", [f"x{at}"], [f"x{at + 1}"]) for at in range(len(order))]
    for step, at in enumerate(order, len(order)):
        nodes += [
            helper.make_node("Add", [f"x{step}", f"x{at}"], [f"s{step}"]),
            helper.make_node("Softmax", [f"s{step}"], [f"x{step + 1}"]),
        ]
    return model(nodes, [], f"x{2 * len(order)}")


def nested_lives(size: int) -> onnx.ModelProto:
    return read_again(list(reversed(range(size // 3))))


def scattered_lives(size: int) -> onnx.ModelProto:
    return read_again(np.random.default_rng(0).permutation(size // 3).tolist())


def model(nodes: list[onnx.NodeProto], stored: list[onnx.TensorProto], end: str) -> onnx.ModelProto:
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [8, WIDTH])
        for name in ("x0", end)
    )
    graph = helper.make_graph(nodes, "large", [first], [last], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hardwire", help="the command's path")
    hardwire = parser.parse_args().hardwire
    for make in residual_blocks, nested_lives, scattered_lives:
        for nodes in 2_400, 24_000:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "model.onnx"
                onnx.save(make(nodes), path)
                # GNU time, since a child of this process would inherit its peak.
                command = ["time", "--format=%U %S %M", hardwire, "inspect", os.fspath(path)]
                report = subprocess.run(command, capture_output=True, check=True).stderr
                user, system, kib = map(float, report.split())
                print(
                    f"{make.__name__}, {nodes} nodes: {user + system:.2f} s, {kib / 1024:.0f} MiB"
                )


if __name__ == "__main__":
    main()
