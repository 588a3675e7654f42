"""The package beside ONNX Runtime. With the wheel installed, run this file by itself."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hardwire
import ml_dtypes
import numpy as np
import onnxruntime
from onnx import numpy_helper, parser

REPOSITORY = Path(__file__).parents[2]
RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def model(text, **weights):
    parsed = parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text)
    parsed.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return parsed.SerializeToString()


DENSE = model(
    """dense (float[N, 64] x, float[8] shift) => (float[N, 8] scores, int64[?] best) {
        product = MatMul(x, w)
        scores = Sub(product, shift)
        best = ArgMax<axis = 1, keepdims = 0>(scores)
    }""",
    w=floats(64, 8),
)
LOOKUP = model("lookup (float[4] table, int64 at) => (float y) { y = Gather(table, at) }")


def feed(rows):
    return {"x": floats(rows, 64), "shift": floats(8)}


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


class Session(unittest.TestCase):
    def assert_agrees(self, ours, source, inputs, names=None, tolerance=1e-5):
        expected = onnxruntime.InferenceSession(source).run(names, inputs)
        for found, wanted in zip(ours.run(names, inputs), expected, strict=True):
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, strict=True)

    def test_a_path_or_bytes_has_the_same_ports_and_answers_at_any_size(self):
        theirs = onnxruntime.InferenceSession(DENSE)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "dense modèl.onnx")
            path.write_bytes(DENSE)
            for source in DENSE, bytearray(DENSE), path, str(path):
                ours = hardwire.InferenceSession(source, max_plans=2)
                self.assertEqual(described(ours.get_inputs()), described(theirs.get_inputs()))
                self.assertEqual(
                    described(ours.get_outputs())[0], described(theirs.get_outputs())[0]
                )
                for rows in 1, 5, 0, 1:
                    self.assert_agrees(ours, DENSE, feed(rows), None if rows else ["scores"])
            path.write_bytes(b"")
            self.assertRaisesRegex(hardwire.ModelError, "written over", ours.run, None, feed(3))
        self.assert_agrees(ours, DENSE, feed(1), ["best", "scores", "best"])

    def test_inputs_may_be_lists_or_strided_and_outputs_are_the_callers_own(self):
        ours, inputs = hardwire.InferenceSession(DENSE), feed(3)
        first = ours.run(["scores"], inputs)[0]
        kept = first.copy()
        ours.run(None, feed(3))
        for x in inputs["x"].tolist(), np.asfortranarray(inputs["x"]), inputs["x"].astype(">f4"):
            np.testing.assert_array_equal(ours.run([], {**inputs, "x": x})[0], kept)
        np.testing.assert_array_equal(first, kept)
        self.assertTrue(first.flags.writeable and first.flags.aligned)

    def test_every_type_goes_through(self):
        names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 double"
        for name in names.split():
            ours = hardwire.InferenceSession(
                model(f"g ({name}[3] x) => ({name}[3] y) {{ y = Identity(x) }}")
            )
            x = np.array([1, 0, 100]).astype(getattr(ml_dtypes, name, name))
            np.testing.assert_array_equal(ours.run(None, {"x": x})[0], x, strict=True)
            self.assertEqual(ours.get_outputs()[0].type, f"tensor({name})")

    def test_values_and_data_may_decide_shapes(self):
        source = model("""g (float[6] x, int64[2] to) => (float[?, ?] y, int64[1, ?] found) {
            y = Reshape(x, to)
            found = NonZero(x)
        }""")
        ours = hardwire.InferenceSession(source)
        for to, x in ([2, 3], [0, 1, 0, 2, 0, 0]), ([3, 2], [1] * 6), ([2, 3], [0] * 6):
            self.assert_agrees(ours, source, {"x": np.float32(x), "to": np.int64(to)})

    def test_a_tensorflow_file_has_inferred_outputs(self):
        path = REPOSITORY / "compiler/tests/tensorflow/fixtures/keras_image.pb"
        self.assertEqual(hardwire.InferenceSession(path).get_outputs()[0].type, "tensor(float)")

    def test_options_take_effect(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 999
        self.assertRaisesRegex(ValueError, "not 999", hardwire.InferenceSession, DENSE, options)
        ours = hardwire.InferenceSession(DENSE, options, threads=3, target="portable")
        self.assertEqual(
            (ours.target, ours.get_providers()), ("portable", ["CPUExecutionProvider"])
        )
        self.assert_agrees(ours, DENSE, inputs := feed(9))
        rough = hardwire.InferenceSession(DENSE, precision="i8_weights")
        self.assert_agrees(rough, DENSE, inputs, ["scores"], 0.3)
        self.assertGreater(abs(rough.run(None, inputs)[0] - ours.run(None, inputs)[0]).max(), 1e-3)

    def test_a_missing_gpu_is_an_error_unless_the_processor_is_listed_too(self):
        os.environ["HARDWIRE_GPU"] = "none"
        self.addCleanup(os.environ.pop, "HARDWIRE_GPU")
        both = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
        self.assertEqual(hardwire.get_available_providers(), both[1:])
        with self.assertWarnsRegex(UserWarning, "using CPUExecutionProvider"):
            self.assertEqual(
                hardwire.InferenceSession(DENSE, providers=both).get_providers(), both[1:]
            )
        for options in {"providers": both[:1]}, {"target": "gpu"}:
            with self.assertRaisesRegex(hardwire.DeviceError, "no GPU"):
                hardwire.InferenceSession(DENSE, **options)

    @unittest.skipUnless("CI" in os.environ or shutil.which("llvm-objdump-22"), "needs LLVM 22")
    def test_a_simulated_gpu(self):
        if "AMD_SIM_GPU" not in os.environ:
            again = [sys.executable, "-B", __file__, "Session.test_a_simulated_gpu"]
            subprocess.run([REPOSITORY / "tools/amd-sim/run", "gfx1100", *again], check=True)
            return
        ours = hardwire.InferenceSession(DENSE, providers=hardwire.get_available_providers())
        self.assertEqual(
            (ours.target, ours.get_providers()), ("gfx1100", ["ROCMExecutionProvider"])
        )
        self.assert_agrees(ours, DENSE, feed(2))

    def test_each_mistake_names_its_cause(self):
        ours, good = hardwire.InferenceSession(DENSE), feed(2)
        for names, inputs, words in [
            (["score"], good, r"no output 'score': its outputs are \['scores', 'best'\]"),
            ("scores", good, "must be a list"),
            (None, {**good, "y": 1}, "no input 'y'"),
            (None, {"x": good["x"]}, r"\['shift'\] are missing"),
            (None, {**good, "x": np.zeros((2, 64))}, "is float32, but was given float64"),
            (None, {**good, "x": floats(4, 32)}, r"\['N', 64\], but was given \[4, 32\]"),
            (None, {**good, "shift": floats(1, 8)}, "has the shape"),
            (None, {**good, "shift": ["a"] * 8}, "must hold numbers"),
        ]:
            self.assertRaisesRegex(hardwire.InvalidArgument, words, ours.run, names, inputs)
        lookup = hardwire.InferenceSession(LOOKUP)
        table = np.float32([1, 2, 3, 4])
        self.assertRaisesRegex(
            ValueError, "cannot hold", lookup.run, None, {"table": table, "at": 0.5}
        )
        self.assertRaisesRegex(
            hardwire.RunError, "but is 9", lookup.run, None, {"table": table, "at": 9}
        )
        self.assertEqual(lookup.run(None, {"table": table, "at": 2}), [3])
        unknown = model("g (float[2] x) => (float[2] y) { y = Mystery(x) }")
        for source, options, error, words in [
            ("absent.onnx", {}, FileNotFoundError, "absent.onnx"),
            (DENSE[:40], {}, hardwire.ModelError, "cut off"),
            (unknown, {}, hardwire.ModelError, "Mystery"),
            (DENSE, {"precision": "f17"}, hardwire.InvalidArgument, "f17"),
            (DENSE, {"target": "z80"}, hardwire.InvalidArgument, "no target `z80`"),
            (DENSE, {"providers": ["cuda"]}, hardwire.InvalidArgument, "no provider 'cuda'"),
        ]:
            self.assertRaisesRegex(error, words, hardwire.InferenceSession, source, **options)

    def test_threads_and_forks_share_a_session(self):
        ours, feeds = (
            hardwire.InferenceSession(DENSE, threads=2),
            [feed(1 + at % 3) for at in range(24)],
        )
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda inputs: self.assert_agrees(ours, DENSE, inputs), feeds))
        expected = ours.run(None, feeds[0])[0]
        with warnings.catch_warnings(action="ignore"):
            if (child := os.fork()) == 0:
                os._exit(not np.array_equal(ours.run(None, feeds[0])[0], expected))
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_a_run_releases_the_gil(self):
        """Threads never switch unasked here, so the other one runs only if `run` lets go."""
        ours, table = hardwire.InferenceSession(LOOKUP), np.zeros(4, np.float32)
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(1000)
        start, seen = threading.Event(), threading.Event()
        threading.Thread(target=lambda: start.wait() and seen.set()).start()
        start.set()
        runs = (ours.run(None, {"table": table, "at": np.int64(0)}) for _ in range(100_000))
        self.assertTrue(any(seen.is_set() for _ in runs))


if __name__ == "__main__":
    unittest.main()
