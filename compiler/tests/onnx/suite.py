"""List the cases of the installed ONNX test suite: set, name, operator and folder, one a line."""

from pathlib import Path

import onnx

SETS = ("node", "pytorch-converted", "pytorch-operator", "simple")


def operator(model: onnx.ModelProto) -> str:
    """The one operator that a case is about, or nothing if it has several."""
    names = {f"{node.domain}::{node.op_type}".removeprefix("::") for node in model.graph.node}
    subjects = names - {"Constant"} or names
    return subjects.pop() if len(subjects) == 1 else ""


if __name__ == "__main__":
    root = Path(onnx.__file__).parent / "backend" / "test" / "data"
    for name in SETS:
        for folder in sorted((root / name).iterdir()):
            print(name, folder.name, operator(onnx.load(folder / "model.onnx")), folder, sep="\t")
