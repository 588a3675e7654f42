"""Writes models to a folder that must be refused, and some with ports of note.

`batch` and `signatures` are also level.tflite and total.tflite of tests/models/fixtures.
"""

import sys
from pathlib import Path

from cases import accumulate, image, initialiser
from writer import Net


def operators(net):
    x = image(net, "f32", [3])
    for name in ["FlexErf", "Peaks", "UNIQUE"]:
        x = net.show(name, [x], net.tensor("f32", [3]))


def recursion(net):
    flag = net.input(net.tensor("bool", [1]))
    net.show("IF", [flag, flag], net.tensor("bool", [1]), "If")


def index(net):
    net.show("ABS", [7], net.tensor("f32"))


def short(net):
    weights = net.seeded("f32", [3])
    net.graph.tensors[weights].shape = [4]
    net.show("ADD", [image(net, "f32", [4]), weights], net.tensor("f32"), "Add")


def scale(net):
    net.show("RELU", [image(net, "i8")], net.tensor("i8", (), float("nan")))


def unset(net):
    net.show("ABS", [net.tensor("f32", [3])], net.tensor("f32"))


def batch(net):
    x = image(net, "i8", [1, 3])
    net.graph.tensors[x].shapeSignature = [-1, 3]
    inner = net.add("RELU", [x], net.codes("i8", 0.5, 3, [1, 3]))
    net.show("ABS", [inner], net.codes("i8", 0.25, -7))
    net.sign("serving_default", ["audio"], ["level"])


def signatures(net):
    """`add` and `peek` share a variable that starts as 1, 2, 3."""
    for name in ["add", "peek"]:
        net.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=2)
        x = image(net, "f32", [3]) if name == "add" else net.constant("f32", [0, 0, 0])
        net.graph.outputs = [accumulate(net, x)]
        net.sign(name, ["x"] * (name == "add"), ["total"])
        (net.subgraph if name == "add" else lambda: initialiser(net))()


if __name__ == "__main__":
    for build in [operators, recursion, index, short, scale, unset, batch, signatures]:
        net = Net()
        build(net)
        Path(sys.argv[1], f"{build.__name__}.tflite").write_bytes(net.to_bytes())
