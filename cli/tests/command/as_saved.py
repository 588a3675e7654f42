"""More scenes: files as people save them, in formats that are read and in some that are not."""

import gzip
import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from safetensors.numpy import save_file
from scenes import floats, folder, samples, store


def difference():
    """Two inputs that only their names tell apart, and two such outputs."""
    text = """net (float[2, 3] left, float[2, 3] right) => (float[2, 3] gap, float[2, 3] total) {
        gap = Sub(left, right)
        total = Add(left, right)
    }"""
    left, right = (np.round(floats(2, 3) * 50) for _ in range(2))
    folder("net", text, [left, right])
    np.save("left.npy", left)
    np.save("right.npy", right)
    return left, right


def tensors():
    left, right = difference()
    np.savez("named.npz", right=right, left=left)
    np.savez_compressed("packed.npz", right=right, left=left)
    np.savez("nameless.npz", left, right)
    np.savez("mixed.npz", right, left=left)
    np.savez("extra.npz", left=left, right=right, notes=np.array(["a"], object))
    np.savez("alone.npz", data=left)
    np.savez("misspelt.npz", left=left, rigth=right)
    Path("cut.npz").write_bytes(Path("packed.npz").read_bytes()[:-30])
    np.save("doubles.npy", left.astype(np.float64))
    np.save("shorts.npy", right.astype(">i2"))
    np.save("inexact.npy", np.where([[0, 0, 0], [0, 1, 1]], 0.1, left.astype(np.float64)))
    array = Path("left.npy").read_bytes()
    Path("python2.npy").write_bytes(array.replace(b"(2, 3), }  ", b"(2L, 3L), }"))
    Path("longer.npy").write_bytes(array + bytes(5))

    for name in "upper", "archived", "half":
        shutil.copytree("net", name)
    for path in sorted(Path("upper").rglob("*"), reverse=True):
        path.rename(path.with_name(path.name.upper()))
    for path in Path("archived").rglob("*.pb"):
        path.unlink()
    shutil.copy("packed.npz", "archived/test_data_set_0/inputs.npz")
    np.savez("archived/test_data_set_0/outputs.npz", total=left + right, gap=left - right)
    onnx.save_tensor(
        onnx.numpy_helper.from_array(right, "right"), "half/test_data_set_0/input_0.pb"
    )
    store("half/test_data_set_0/input_1.pb", left)


def sample_folders():
    samples()
    stack = np.load("stack/0.npy")
    for name in "upper", "littered", "lost":
        shutil.copytree("files", name)
    Path("upper/2.npy").rename("upper/2.NPY")
    Path("upper/3.npy").rename("upper/3")
    for name in "README.txt", "labels.csv", "4.txt", ".DS_Store", "Thumbs.db":
        Path("littered", name).write_text("1,2\n")
    np.savetxt("lost/12.csv", stack[:1], delimiter=",")
    for name in "archives", "doubled", "images":
        Path(name).mkdir()
    np.savez("archives/1.npz", *stack[:5, None])
    np.savez_compressed("archives/2.npz", x=stack[5:])
    np.save("doubled/all.npy", stack.astype(np.float64))
    Path("images/cat.png").write_bytes(b"\x89PNG\r\n\x1a\n")


def sample_pairs():
    left, right = difference()
    for name in "pairs", "lacking/1":
        Path(name).mkdir(parents=True)
    np.savez("pairs/1.npz", right=np.stack([right] * 3), left=np.stack([left] * 3))
    np.save("lacking/1/left.npy", left)


def foreign():
    """Where the format's own library is too large to install, the start of such a file."""
    left, _ = difference()
    model = onnx.load("net/model.onnx")
    for extension in "onnxtxt", "textproto", "json":
        onnx.save(model, f"model.{extension}")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    onnxruntime.InferenceSession("net/model.onnx", options)
    shutil.copy("model.ort", "renamed.onnx")
    Path("model.onnx.gz").write_bytes(gzip.compress(model.SerializeToString()))
    for kind in "zip", "tar", "bztar", "xztar":
        shutil.make_archive("model", kind, "net")
    for name, member in ("model.pt", "model/data.pkl"), ("model.keras", "metadata.json"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr(member, "{}")
    Path("checkpoint").mkdir()
    save_file({"fc.weight": left}, "checkpoint/model.safetensors")
    Path("exported").mkdir()
    np.savetxt("x.csv", left, delimiter=",")
    left.tofile("x.bin")
    for name, contents in {
        "old.bin": pickle.dumps(0x1950A86A20F9469CFC6C, 2) + bytes(9),
        "model.pkl": pickle.dumps({"a": 1}),
        "model.tflite": b"\x1c\0\0\0TFL3",
        "model.gguf": b"GGUF\x03\0\0\0",
        "model.h5": b"\x89HDF\r\n\x1a\n",
        "model.pbtxt": b'node {\n  name: "x"\n}\n',
        "exported/saved_model.pb": b"\x08\x01\x12\x00",
        "page.onnx": b"<!DOCTYPE html>\n<html>",
        "x.jpg": b"\xff\xd8\xff\xe0\0\x10JFIF",
    }.items():
        Path(name).write_bytes(contents)


def checkpoints():
    """One layer, with its weight and its bias in different shards, and in 8-bit floats."""
    weight, bias = 2 ** np.round(floats(3, 4)), floats(3)
    text = "net (float[2, 4] x) => (float[2, 3] y) { y = Gemm<transB = 1>(x, w, b) }"
    folder("net", text, [floats(2, 4)], w=weight, b=bias)
    numbered = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    lettered = ["a.safetensors", "b.safetensors"]
    for name, files in {"indexed": numbered, "bare": numbered, "lettered": lettered}.items():
        Path(name).mkdir()
        save_file({"fc.weight": weight}, f"{name}/{files[0]}")
        save_file({"fc.bias": bias}, f"{name}/{files[1]}")
        if name != "bare":
            index = {"weight_map": {"fc.weight": files[0], "fc.bias": files[1]}}
            Path(name, "model.safetensors.index.json").write_text(json.dumps(index))
    for source, copy in ("bare", "partial"), ("lettered", "stale"), ("lettered", "several"):
        shutil.copytree(source, copy)
    Path("partial", numbered[1]).unlink()
    save_file({}, "stale/b.safetensors")
    save_file({"fc.weight": weight}, "several/other.safetensors")
    scaled = {"fc.weight": weight / 2, "fc.weight_scale": np.float32([2]), "fc.bias": bias}
    save_file(scaled, "scaled.safetensors")

    for kind, name in {
        "F8_E4M3": "e4m3fn",
        "F8_E4M3FNUZ": "e4m3fnuz",
        "F8_E5M2": "e5m2",
        "F8_E5M2FNUZ": "e5m2fnuz",
        "F8_E8M0": "e8m0fnu",
    }.items():
        header = {
            "fc.weight": {"dtype": kind, "shape": [3, 4], "data_offsets": [0, 12]},
            "fc.bias": {"dtype": "F32", "shape": [3], "data_offsets": [12, 24]},
        }
        text = json.dumps(header).encode()
        data = weight.astype(getattr(ml_dtypes, f"float8_{name}")).tobytes() + bias.tobytes()
        Path(f"{kind}.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def signatures():
    difference()
    for name, (a, b, c) in {
        "traced": ("input.1", "input.3", "onnx::Add_2"),
        "words": ("input_ids", "attention_mask", "token_type_ids"),
    }.items():
        text = f"""net (float[2] "{a}", float[2] "{b}", float[2] "{c}") => (float[2] y) {{
            d = Sub("{a}", "{b}")
            y = Mul(d, "{c}")
        }}"""
        folder(name, text, [floats(2), floats(2), floats(2)])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
