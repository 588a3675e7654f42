"""Trains the network of main.rs on Fashion-MNIST, and writes the example's data files.

Needs torch and safetensors, and the four .gz files of the data set: Debian's package
dataset-fashion-mnist, or data/fashion in github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

HERE = Path(__file__).parent
EPOCHS = 5
BATCH = 100
SAMPLE = 300


class Fashion(nn.Module):
    """The PyTorch twin of the declaration in main.rs, up to its softmax."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.conv2 = nn.Conv2d(16, 32, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(32)
        self.fc = nn.Linear(32 * 7 * 7, 10)

    def forward(self, image: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 2)
        x = functional.max_pool2d(self.bn2(self.conv2(x)).relu(), 2)
        scores: Tensor = self.fc(x.flatten(1))
        return scores


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    """The pictures and the labels of `train` or `t10k`, as bytes."""

    def read(kind: str, header_bytes: int) -> Tensor:
        contents = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(contents[header_bytes:]), dtype=torch.uint8)

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8)


def train(net: nn.Module, pictures: Tensor, labels: Tensor) -> None:
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    steps = EPOCHS * len(labels) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=0.01, total_steps=steps)
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            loss = functional.cross_entropy(net(pictures[batch] / 255), labels[batch].long())
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: last loss {loss.item():.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    folder = parser.parse_args().data

    torch.manual_seed(0)
    torch.set_num_threads(1)
    net = Fashion()
    net.to(memory_format=torch.channels_last)
    train(net, *read_split(folder, "train"))

    pictures, labels = read_split(folder, "t10k")
    net.eval()
    with torch.no_grad():
        scores = torch.cat([net(batch / 255).softmax(1) for batch in pictures.split(BATCH)])
    right = (scores.argmax(1) == labels).float()
    print(f"accuracy: {right.mean():.2%}, and {right[:SAMPLE].mean():.2%} on the first {SAMPLE}")

    weights = {name: value.contiguous() for name, value in net.state_dict().items()}
    save_file(weights, HERE / "weights.safetensors")
    records = torch.cat([labels[:SAMPLE, None], pictures[:SAMPLE].flatten(1)], dim=1)
    (HERE / "pictures.bin").write_bytes(records.numpy().tobytes())
    (HERE / "pytorch-scores.bin").write_bytes(scores[:SAMPLE].numpy().astype("<f4").tobytes())


if __name__ == "__main__":
    main()
