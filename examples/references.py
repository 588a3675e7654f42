"""Writes what each example's own framework makes of its sample, for the example's test.

Run download.py first. Needs timm, transformers, sentence-transformers, silero-vad and onnxruntime.
"""

import json
import wave
from pathlib import Path

import silero_vad
import timm
import torch
from PIL import Image
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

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


def chat() -> None:
    """The greedy answers in a conversation, whose prompts take one chunk and then several."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    sentences = " ".join((HERE / "minilm/sentences.txt").read_text().splitlines())
    messages, lines = [], []
    for question in "What is the capital of France?", "Why?", f"Résumé, in 20 words: {sentences}":
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        known = prompt["input_ids"][0].tolist()
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=48)[0, len(known) :].tolist()
        text = tokenizer.decode(ids, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": text})
        lines.append(json.dumps({"question": question, "prompt_ids": known, "ids": ids}) + "\n")
    (HERE / "chat/expected.jsonl").write_text("".join(lines))


def vad() -> None:
    with wave.open(str(HERE / "vad/downloads/speech.wav")) as file:
        samples = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16)
    speech = silero_vad.load_silero_vad(onnx=True).audio_forward(samples / 32768, 16000)
    (HERE / "vad/expected.bin").write_bytes(speech.numpy().astype("<f4").tobytes())


if __name__ == "__main__":
    with torch.no_grad():
        resnet()
        minilm()
        chat()
        vad()
