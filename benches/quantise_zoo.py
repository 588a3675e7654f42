"""Makes QDQ files of model folders with ONNX Runtime's static quantisation, for compare_int8.py.

Each is calibrated on its folder's stored inputs, and keeps the stored f32 outputs to be judged by.
"""

import argparse
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

Feed = dict[str, NDArray[np.generic]]


class Samples:
    """Feeds, as the quantiser takes them."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def masked_scores(graph: onnx.GraphProto) -> list[str]:
    """The nodes from an attention mask to its softmax. A range with -3e38 holds little else."""
    makers = {output: node for node in graph.node for output in node.output}
    names = []
    for softmax in (node for node in graph.node if node.op_type == "Softmax"):
        add = makers.get(softmax.input[0])
        if add is not None and add.op_type == "Add":
            masks = [makers[name] for name in add.input[1:] if name in makers]
            names += [node.name for node in (softmax, add, *masks)]
    return names


def quantise(
    source: Path, target: Path, feeds: Iterable[Feed], operators: list[str], unsigned: bool = False
) -> None:
    """With the quantiser's defaults, but for a step for each channel and unquantised masks."""
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        source,
        target,
        Samples(feeds),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8 if unsigned else quantization.QuantType.QInt8,
        op_types_to_quantize=operators,
        nodes_to_exclude=masked_scores(onnx.load(source).graph),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("folders", nargs="+", type=Path, help="as export_zoo.py writes them")
    parser.add_argument("--operators", nargs="+", default=[], help="default: all that it can")
    parser.add_argument(
        "--unsigned", action="store_true", help="activations; ONNX Runtime's faster"
    )
    arguments = parser.parse_args()
    for folder in arguments.folders:
        data, target = folder / "test_data_set_0", arguments.out / folder.name
        shutil.copytree(data, target / data.name, dirs_exist_ok=True)
        files = folder / "model.onnx", target / "model.onnx"
        feed = {
            port.name: onnx.numpy_helper.to_array(onnx.load_tensor(data / f"input_{index}.pb"))
            for index, port in enumerate(onnx.load(files[0]).graph.input)
        }
        quantise(*files, [feed], arguments.operators, arguments.unsigned)
        print(target, flush=True)


if __name__ == "__main__":
    main()
