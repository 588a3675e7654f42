"""Compares Hardwire's int8 with ONNX Runtime's static quantisation, on real pictures and sentences.

Both calibrate on the same samples, and are judged on others against ONNX Runtime's f32. Needs the
folders of export_zoo.py, and the packages of requirements.txt.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path

from quantise_zoo import Feed, quantise

# The import above has turned off ONNX Runtime's telemetry.
# isort: split
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image
from tokenizers import Tokenizer

Floats = NDArray[np.float32]

SIDE, TOKENS = 224, 128
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PEER_OPERATORS = {"all operators": [], "products only": ["Conv", "Gemm", "MatMul", "Gather"]}


def pictures(files: list[Path], count: int) -> list[Feed]:
    """Seeded square crops of the files in turn, as ImageNet's models take them."""
    random, feeds = np.random.default_rng(0), list[Feed]()
    for index in range(count):
        picture = Image.open(files[index % len(files)]).convert("RGB")
        side = int(min(picture.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(0, size - side + 1)) for size in picture.size)
        pixels = np.asarray(picture.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))
        planes = ((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)
        feeds.append({"input": np.ascontiguousarray(planes[None], np.float32)})
    return feeds


def sentences(files: list[Path], count: int) -> list[Feed]:
    """A seeded choice of the files' sentences, as MiniLM takes them."""
    words = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    tokeniser = Tokenizer.from_file(words)
    tokeniser.enable_truncation(TOKENS)
    tokeniser.enable_padding(length=TOKENS)
    text = " ".join(" ".join(file.read_text().split()) for file in files)
    found = sorted({line for line in re.split(r"(?<=[.?!]) ", text) if len(line.split()) > 5})
    chosen = tokeniser.encode_batch(np.random.default_rng(0).permutation(found)[:count].tolist())
    return [
        {"input_ids": np.array([one.ids]), "attention_mask": np.array([one.attention_mask])}
        for one in chosen
    ]


def summary(output: Floats, feed: Feed) -> Floats:
    """What a user takes: a picture's scores, or the mean of a sentence's tokens."""
    mask = feed.get("attention_mask")
    return np.asarray(output[0] if mask is None else output[0][mask[0] == 1].mean(0))


def on_peer(model: Path, feeds: list[Feed]) -> Floats:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without it, 8-bit products saturate on a processor that lacks VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    return np.stack([summary(session.run(None, feed)[0], feed) for feed in feeds])


def store(feed: Feed, folder: Path) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in feed.items():
        np.save(folder / f"{name}.npy", array)
    return [f"--input={name}={folder / name}.npy" for name in feed]


def on_hardwire(
    command: Path, model: Path, method: str, feeds: list[Feed], work: Path
) -> tuple[Floats, int]:
    """The results, and the bytes of the weights."""

    def call(*arguments: str | Path) -> str:
        line = [command, *arguments]
        return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout

    ranges, plan = work / "model.ranges", work / "model.plan"
    call("calibrate", model, "--data", work / "samples", "--ranges", ranges, "--method", method)
    call("build", model, "--precision=i8", "--ranges", ranges, "--out", plan)
    results = []
    for feed in feeds:
        call("run", plan, "--output-dir", work, *store(feed, work / "input"))
        results.append(summary(np.load(work / "output_0.npy"), feed))
    return np.stack(results), json.loads(call("inspect", plan, "--json"))["weight_bytes"]


def main() -> None:
    built = Path(__file__).parent.parent / "target/release/hardwire"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="resnet50, or minilm")
    parser.add_argument("files", nargs="+", type=Path, help="photographs, or texts; two or more")
    parser.add_argument("--samples", type=int, default=32, help="to calibrate on, and to judge on")
    parser.add_argument("--methods", nargs="+", default=["percentile", "least-error", "min-max"])
    parser.add_argument("--hardwire", type=Path, default=built, help="the built command")
    arguments = parser.parse_args()
    model, files = arguments.folder / "model.onnx", arguments.files
    make = pictures if files[0].suffix in (".jpg", ".jpeg", ".png") else sentences
    seen, unseen = (make(half, arguments.samples) for half in (files[::2], files[1::2]))
    exact = on_peer(model, unseen)

    def report(name: str, found: Floats, size: int) -> None:
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        cosines = (found * exact).sum(1) / np.linalg.norm(found, axis=1)
        cosine = (cosines / np.linalg.norm(exact, axis=1)).mean()
        share = size / model.stat().st_size
        print(f"| {name} | {error:.4f} | {cosine:.4f} | {share:.1%} |", flush=True)

    print("| int8 | relative error | mean cosine | size |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for index, feed in enumerate(seen):
            store(feed, work / "samples" / str(index))
        for method in arguments.methods:
            found, size = on_hardwire(arguments.hardwire.resolve(), model, method, unseen, work)
            report(f"Hardwire, {method}", found, size)
        for name, operators in PEER_OPERATORS.items():
            file = work / "peer.onnx"
            quantise(model, file, seen, operators)
            report(f"ONNX Runtime, {name}", on_peer(file, unseen), file.stat().st_size)


if __name__ == "__main__":
    main()
