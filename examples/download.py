#!/usr/bin/env python3
"""Downloads what an example needs into its downloads/ folder. Uses only the standard library."""

import argparse
import hashlib
import io
import json
import sys
import tarfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HUB = "https://huggingface.co"
MINILM = f"{HUB}/sentence-transformers/all-MiniLM-L6-v2/resolve/main"
PYPI = "https://files.pythonhosted.org/packages"


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    files: dict[str, Callable[[bytes], bytes]]
    """How each file is made from what is downloaded."""


def class_names(config: bytes) -> bytes:
    labels = json.loads(config)["id2label"]
    return "".join(f"{labels[str(index)]}\n" for index in range(len(labels))).encode()


def member(name: str) -> Callable[[bytes], bytes]:
    def extract(archive: bytes) -> bytes:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            file = tar.extractfile(name)
            assert file is not None, "the checksum vouches for the archive's contents"
            return file.read()

    return extract


EXAMPLES = {
    "resnet": [
        Download(
            f"{HUB}/timm/resnet18.a1_in1k/resolve/main/model.safetensors",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
            {"resnet18.safetensors": bytes},
        ),
        Download(
            f"{HUB}/microsoft/resnet-50/resolve/main/config.json",
            "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
            {"classes.txt": class_names},
        ),
    ],
    "minilm": [
        Download(
            f"{MINILM}/model.safetensors",
            "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
            {"minilm.safetensors": bytes},
        ),
        Download(
            f"{MINILM}/vocab.txt",
            "07eced375cec144d27c900241f3e339478dec958f92fddbc551f295c992038a3",
            {"vocab.txt": bytes},
        ),
    ],
    "vad": [
        Download(
            f"{PYPI}/f0/05/a31b79c4a1e4939cb9212b59bb366b1d53715eb0f838163399db6cabc0e3"
            "/silero_vad-6.3.tar.gz",
            "5f865b6e0dc352a2b8f49626bb5cb58c356d4d17e2dd3557c7c1b285af699a83",
            {
                "silero_vad.onnx": member("silero_vad-6.3/src/silero_vad/data/silero_vad.onnx"),
                "speech.wav": member("silero_vad-6.3/tests/data/test.wav"),
            },
        )
    ],
}


def fetch(download: Download, folder: Path) -> None:
    if all((folder / name).exists() for name in download.files):
        return
    print(f"downloading {download.url}", file=sys.stderr)
    with urllib.request.urlopen(download.url, timeout=300) as response:
        contents = response.read()
    if hashlib.sha256(contents).hexdigest() != download.sha256:
        raise OSError("the checksum is wrong: the file is damaged, or its publisher has changed it")
    folder.mkdir(exist_ok=True)
    for name, make in download.files.items():
        partial = folder / f"{name}.partial"
        partial.write_bytes(make(contents))
        partial.replace(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="+", choices=list(EXAMPLES))
    for example in parser.parse_args().examples:
        for download in EXAMPLES[example]:
            try:
                fetch(download, Path(__file__).parent / example / "downloads")
            except OSError as error:
                sys.exit(f"error: {download.url}: {error}")


if __name__ == "__main__":
    main()
