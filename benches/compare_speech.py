"""Times the examples `transcribe` and `speak` beside ONNX Runtime, and prints a Markdown table.

Each cell is the least processor time of one thread over some rounds, in which the engines take
turns. Both must give the same tokens, and speech of the same length. Hardwire's time is that of
the whole command, less a run with less to do; ONNX Runtime's is that of its sessions. Needs Linux.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from transformers import WhisperFeatureExtractor

EXAMPLES = Path(__file__).parent.parent / "examples"
Round = Callable[[], tuple[float, object]]
"""Does the work once, and gives its seconds and its answer."""


def session(repository: str, file: str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 1, 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(hf_hub_download(repository, file), options)


def command(*line: str | Path) -> tuple[float, str]:
    """Its own processor time, without that of the programs it starts, and what it prints."""
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        nanoseconds = int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0])
        printed, complaint = child.communicate()
    if child.returncode:
        sys.exit(complaint)
    return nanoseconds / 1e9, printed


def whisper(program: Path, scratch: Path) -> list[Round]:
    name, parts = "Xenova/whisper-tiny", {"none.wav": 0, "speech.wav": 30}
    with wave.open(str(EXAMPLES / "vad/downloads/speech.wav")) as recording:
        samples = np.frombuffer(recording.readframes(30 * 16000), np.int16)
        for file, seconds in parts.items():
            with wave.open(str(scratch / file), "wb") as part:
                part.setparams(recording.getparams())
                part.writeframes(samples[: 16000 * seconds].tobytes())

    def ours() -> tuple[float, object]:
        (idle, _), (busy, line) = (command(program, "--json", scratch / it) for it in parts)
        return busy - idle, json.loads(line)["ids"]

    encoder = session(name, "onnx/encoder_model.onnx")
    decoder = session(name, "onnx/decoder_model_merged.onnx")
    rules = json.loads(Path(hf_hub_download(name, "generation_config.json")).read_text())
    heard = WhisperFeatureExtractor()(samples / 32768, sampling_rate=16000, return_tensors="np")
    caches = [port.name for port in decoder.get_inputs() if port.name.startswith("past")]
    prompt = [rules["decoder_start_token_id"], rules["lang_to_id"]["<|en|>"]]
    prompt += [rules["task_to_id"]["transcribe"], rules["no_timestamps_token_id"]]

    def peer() -> tuple[float, object]:
        started = time.process_time()
        [audio] = encoder.run(["last_hidden_state"], {"input_features": heard.input_features})
        past = {cache: np.zeros((1, 6, 0, 64), np.float32) for cache in caches}
        ids: list[int] = []
        while True:
            changing = [cache for cache in caches if not ids or ".decoder." in cache]
            wanted = ["logits", *(it.replace("past_key_values", "present") for it in changing)]
            given = {"input_ids": np.array([ids[-1:] or prompt]), "encoder_hidden_states": audio}
            given["use_cache_branch"] = np.array([bool(ids)])
            logits, *present = decoder.run(wanted, given | past)
            past.update(zip(changing, present, strict=True))
            scores = logits[0, -1, : rules["eos_token_id"] + 1]
            banned = rules["suppress_tokens"] + ([] if ids else rules["begin_suppress_tokens"])
            scores[[token for token in banned if token < len(scores)]] = -np.inf
            if (best := int(scores.argmax())) == rules["eos_token_id"]:
                return time.process_time() - started, ids
            ids.append(best)

    return [ours, peer]


def piper(program: Path, scratch: Path) -> list[Round]:
    name, file = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    text = (EXAMPLES / "speak/sample.txt").read_text().split(". ")[0] + "."
    phonemes = json.loads((EXAMPLES / "speak/expected.json").read_text())[0][0]

    def ours() -> tuple[float, object]:
        say = (program, "--plain", "--output", scratch / "said.wav")
        (thrice, _), (once, _) = (command(*say, *[text] * count) for count in (3, 1))
        with wave.open(str(scratch / "said.wav")) as said:
            return (thrice - once) / 2, said.getnframes()

    voice = session(name, file)
    table = json.loads(Path(hf_hub_download(name, f"{file}.json")).read_text())["phoneme_id_map"]
    ids = [table[phoneme][0] for phoneme in "_".join(f"^{phonemes}$")]
    given = {"input": np.array([ids]), "input_lengths": np.array([len(ids)])}
    given["scales"] = np.array([0, 1, 0], np.float32)

    def peer() -> tuple[float, object]:
        started = time.process_time()
        [sound] = voice.run(None, given)
        return time.process_time() - started, sound.size

    return [ours, peer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    built = EXAMPLES / "target/release"
    parser.add_argument("--programs", type=Path, default=built, help="the folder that has both")
    arguments = parser.parse_args()
    works = {"transcribe": ("Whisper tiny, 30 s", whisper), "speak": ("Piper, 4.6 s", piper)}
    for path in [*(arguments.programs / it for it in works), EXAMPLES / "vad/downloads/speech.wav"]:
        if not path.is_file():
            parser.error(f"{path} is missing: see examples/README.md")

    print(f"| work | Hardwire, ms | ONNX Runtime {onnxruntime.__version__} | ratio |")
    print("|---|--:|--:|--:|")
    for program, (work, prepare) in works.items():
        with tempfile.TemporaryDirectory() as scratch:
            engines = prepare(arguments.programs / program, Path(scratch))
            rounds = [[engine() for engine in engines] for _ in range(arguments.rounds)]
        if any(ours[1] != peer[1] for ours, peer in rounds):
            sys.exit(f"{work}: the answers differ: {rounds[0]}")
        ours, peer = (1e3 * min(each[index][0] for each in rounds) for index in range(2))
        print(f"| {work} | {ours:.0f} | {peer:.0f} | {peer / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
