"""Writes what each example's own framework makes of its sample, for the example's test.

Run download.py first. Needs timm, sentence-transformers, silero-vad and onnxruntime.
"""

import wave
from pathlib import Path

import silero_vad
import timm
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer

HERE = Path(__file__).parent


def resnet() -> None:
    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    best = net(prepare(Image.open(HERE / "resnet/cat.jpg"))[None])[0].softmax(0).topk(3)
    classes = (HERE / "resnet/downloads/classes.txt").read_text().splitlines()
    lines = [f"{p:.4f} {classes[index]}\n" for p, index in zip(*best, strict=True)]
    (HERE / "resnet/expected.txt").write_text("".join(lines))


def minilm() -> None:
    """The embedding of each sentence, and then of all of them four times over, which is long."""
    sentences = (HERE / "minilm/sentences.txt").read_text().splitlines()
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    embeddings = model.encode([*sentences, " ".join(sentences * 4)])
    (HERE / "minilm/expected.bin").write_bytes(embeddings.astype("<f4").tobytes())


def vad() -> None:
    with wave.open(str(HERE / "vad/downloads/speech.wav")) as file:
        samples = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16)
    speech = silero_vad.load_silero_vad(onnx=True).audio_forward(samples / 32768, 16000)
    (HERE / "vad/expected.bin").write_bytes(speech.numpy().astype("<f4").tobytes())


if __name__ == "__main__":
    with torch.no_grad():
        resnet()
        minilm()
        vad()
