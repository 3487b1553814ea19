"""What most people with their own photos would do: fine-tune an ImageNet ResNet-18 in PyTorch.

    python -m experiments.peers.pretrained_torch DATA.npz SECONDS [SEED]

Images are resized to 128 pixels, flipped and shifted. The schedule is one cycle, and the new head
learns ten times as fast as the rest. Download the weights once before timing it. The last line
printed is JSON.
"""

import json
import sys
import time

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from experiments.peers.common import accuracy, begin, channels_last, load, shifted

SIDE, BATCH, RATE = 128, 32, 1.5e-3


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut if stride > 1 else [])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def backbone() -> nn.Module:
    net = nn.Sequential()
    net.resize = nn.Upsample(SIDE, mode="bilinear")
    net.conv1, net.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
    net.relu, net.pool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        blocks = Block(max(64, width // 2), width), Block(width, width)
        net.add_module(f"layer{stage}", nn.Sequential(*blocks))
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    net.load_state_dict({name: w for name, w in weights.items() if not name.startswith("fc.")})
    return net


def main(path: str, budget: float, seed: int) -> None:
    start = begin()
    torch.manual_seed(seed)
    (images, labels), test = load(path, seed)
    body, head = backbone(), nn.Linear(512, int(labels.max()) + 1)
    model = channels_last(nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head))
    groups = [{"params": part.parameters()} for part in (body, head)]
    optimizer = torch.optim.AdamW(groups, fused=True)
    began, deadline, seen = time.monotonic(), start + 0.97 * budget, 0
    while time.monotonic() < deadline:
        for rows in torch.randperm(len(images)).split(BATCH):
            progress = (time.monotonic() - began) / (deadline - began)
            if progress >= 1 or len(rows) < BATCH // 2:
                break
            for group, peak in zip(optimizer.param_groups, (RATE, 10 * RATE), strict=True):
                group["lr"] = peak * min(0.1 + progress / 0.15, (1 - progress) / 0.85, 1)
            x = shifted(images[rows], round(images.shape[3] / 16)).expand(-1, 3, -1, -1).clone()
            x[::2] = x[::2].flip(3)
            optimizer.zero_grad()
            logits = model(x.contiguous(memory_format=torch.channels_last))
            nn.functional.cross_entropy(logits, labels[rows], label_smoothing=0.1).backward()
            optimizer.step()
            seen += len(rows)
    score = round(accuracy(model, (test[0].expand(-1, 3, -1, -1), test[1])), 4)
    seconds, epochs = round(time.monotonic() - start), round(seen / len(images), 1)
    print(json.dumps({"test_accuracy": score, "seconds": seconds, "epochs": epochs}))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) > 3 else 0)
