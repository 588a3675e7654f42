"""Trains tree ensembles, exports them as their libraries do, and times them beside ONNX Runtime.

The data is synthetic and seeded. The engines take turns as in compare_cpu.py, on one thread. ONNX
Runtime's time is also given less that of a call to an empty model, and the ratio uses that figure.
Each run has the same rows, which lets the processor learn ONNX Runtime's branches.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import compare_cpu
import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from compare_cpu import Array, Job
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, tree

SAMPLES, FEATURES = 6000, 30
PORTS = [("x", FloatTensorType([None, FEATURES]))]

generator = np.random.default_rng(0)
X = generator.standard_normal((SAMPLES, FEATURES)).astype(np.float32)
VALUE = np.sin(X @ generator.standard_normal((FEATURES, 5)) / 4).sum(1) + X[:, 0] * X[:, 1]
CLASS = np.digitize(VALUE, [-1.5, -0.5, 0.5, 1.5])


def from_scikit(model: ensemble.RandomForestClassifier) -> onnx.ModelProto:
    saved: onnx.ModelProto = skl2onnx.to_onnx(model.fit(X, CLASS), X[:1], options={"zipmap": False})
    return saved


MODELS: dict[str, Callable[[], onnx.ModelProto]] = {
    "xgboost, 500 trees of depth 8": lambda: onnxmltools.convert_xgboost(
        xgboost.XGBRegressor(n_estimators=500, max_depth=8, learning_rate=0.02).fit(X, VALUE),
        initial_types=PORTS,
    ),
    "lightgbm, 500 trees for 5 classes": lambda: onnxmltools.convert_lightgbm(
        lightgbm.LGBMClassifier(verbose=-1).fit(X, CLASS), initial_types=PORTS, zipmap=False
    ),
    "random forest, 100 full trees": lambda: from_scikit(
        ensemble.RandomForestClassifier(random_state=0)
    ),
    "one full tree": lambda: from_scikit(tree.DecisionTreeClassifier(random_state=0)),
}


def write(folder: Path, model: onnx.ModelProto, x: Array) -> None:
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    # More threads would sum in another order, and decide a tied vote otherwise.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    outputs = session.run(None, {session.get_inputs()[0].name: x})
    for kind, arrays in (("input", [x]), ("output", outputs)):
        for index, array in enumerate(arrays):
            tensor = onnx.numpy_helper.from_array(array)
            onnx.save_tensor(tensor, folder / f"test_data_set_0/{kind}_{index}.pb")


def main() -> None:
    built = Path(__file__).parent.parent / "target/release/hardwire"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the trained models for the next time")
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 1000], help="each count in turn")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="of each engine in a round")
    parser.add_argument("--hardwire", type=Path, default=built, help="the built command")
    arguments = parser.parse_args()
    # It would warn at each run that LightGBM's exporter declares one label.
    onnxruntime.set_default_logger_severity(3)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    header = '<ir_version: 10, opset_import: ["": 21]> '
    empty = onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) { y = Identity(x) }")

    print("| model | rows | Hardwire, µs | ONNX Runtime | less its call | ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, train in MODELS.items():
        file = arguments.folder / f"{name}.onnx"
        if not file.is_file():
            onnx.save(train(), file)
        for rows in arguments.rows:
            x = np.random.default_rng(1).standard_normal((rows, FEATURES)).astype(np.float32)
            with tempfile.TemporaryDirectory() as scratch:
                jobs = [Job(Path(scratch) / it, 1, arguments.seconds, "f32") for it in "ab"]
                write(jobs[0].folder, onnx.load(file), x)
                write(jobs[1].folder, empty, x[0, :1])
                (peer, runs), (call, _) = (
                    compare_cpu.peer(compare_cpu.onnx_runtime, j) for j in jobs
                )
                command, plan = [str(arguments.hardwire)], Path(scratch) / "model.plan"
                engines = [compare_cpu.hardwire(command, jobs[0], runs, plan), peer, call]
                rounds = [[engine() for engine in engines] for _ in range(arguments.rounds)]
            ours, theirs, overhead = 1e3 * np.min(rounds, axis=0)
            cells = " | ".join(f"{it:.4g}" for it in (ours, theirs, theirs - overhead))
            print(f"| {name} | {rows} | {cells} | {(theirs - overhead) / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
