"""Writes what each example's own framework makes of its sample, for the example's test.

Run examples/test first, for its downloads. Name the examples, or none for all. They need timm,
sentence-transformers, silero-vad, transformers and piper-tts.
"""

import json
import sys
import wave
from pathlib import Path

import torch
from PIL import Image

HERE = Path(__file__).parent


def resnet() -> None:
    import timm

    net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    best = net(prepare(Image.open(HERE / "resnet/cat.jpg"))[None])[0].softmax(0).topk(3)
    classes = (HERE / "resnet/downloads/classes.txt").read_text().splitlines()
    lines = [f"{p:.4f} {classes[index]}\n" for p, index in zip(*best, strict=True)]
    (HERE / "resnet/expected.txt").write_text("".join(lines))


def minilm() -> None:
    """The embedding of each sentence, and then of all of them four times over, which is long."""
    from sentence_transformers import SentenceTransformer

    sentences = (HERE / "minilm/sentences.txt").read_text().splitlines()
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    embeddings = model.encode([*sentences, " ".join(sentences * 4)])
    (HERE / "minilm/expected.bin").write_bytes(embeddings.astype("<f4").tobytes())


def chat() -> None:
    """The greedy answers in a conversation, whose prompts take one chunk and then several."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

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


def recording() -> torch.Tensor:
    with wave.open(str(HERE / "vad/downloads/speech.wav")) as file:
        samples = torch.frombuffer(bytearray(file.readframes(file.getnframes())), dtype=torch.int16)
    return samples / 32768


def vad() -> None:
    import silero_vad

    speech = silero_vad.load_silero_vad(onnx=True).audio_forward(recording(), 16000)
    (HERE / "vad/expected.bin").write_bytes(speech.numpy().astype("<f4").tobytes())


def transcribe() -> None:
    """For parts of the recording: their seconds, the language asked for, and the greedy tokens."""
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    cases = []
    for start, end, language in [(0, 30, None), (41, 48, None), (30, 36, "de")]:
        samples = recording()[16000 * start : 16000 * end].numpy()
        heard = WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt")
        tokens = model.generate(heard.input_features, language=language, task="transcribe")
        cases.append(json.dumps([start, end, language, tokens[0].tolist()]))
    (HERE / "transcribe/expected.json").write_text("[" + ",\n".join(cases) + "]\n")


def speak() -> None:
    """For each sentence, without noise: its phonemes, its length, and every 997th sample."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    hf_hub_download("rhasspy/piper-voices", f"{name}.json")
    voice = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", name))
    plain = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    cases = []
    for phonemes in voice.phonemize((HERE / "speak/sample.txt").read_text()):
        sound = voice.phoneme_ids_to_audio(voice.phonemes_to_ids(phonemes), plain)
        some = [round(float(sample), 5) for sample in sound[::997]]
        cases.append(json.dumps(["".join(phonemes), len(sound), some], ensure_ascii=False))
    (HERE / "speak/expected.json").write_text("[" + ",\n".join(cases) + "]\n")


def detect() -> None:
    from transformers import DetrForObjectDetection, DetrImageProcessor

    name, picture = "facebook/detr-resnet-50", Image.open(HERE / "resnet/cat.jpg")
    model = DetrForObjectDetection.from_pretrained(name).eval()
    processor = DetrImageProcessor(
        size={"max_height": 800, "max_width": 800}, pad_size={"height": 800, "width": 800}
    )
    outputs = model(**processor(picture, return_tensors="pt"))
    [found] = processor.post_process_object_detection(outputs, 0.9, [picture.size[::-1]])
    rows = zip(*(found[key].tolist() for key in ["scores", "labels", "boxes"]), strict=True)
    objects = [
        [model.config.id2label[label], round(score, 4), [round(at, 1) for at in box]]
        for score, label, box in sorted(rows, reverse=True)
    ]
    (HERE / "detect/expected.json").write_text(json.dumps(objects) + "\n")


if __name__ == "__main__":
    writers = {it.__name__: it for it in [resnet, minilm, chat, vad, transcribe, speak, detect]}
    with torch.no_grad():
        for example in sys.argv[1:] or writers:
            writers[example]()
