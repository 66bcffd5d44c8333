"""Weights that heed-train saved load into PyTorch, strictly, and give the same logits."""

import re
import subprocess
import tempfile

import torch
from common import PROGRAMS, check, finish, run
from safetensors.torch import load_file
from torch import nn


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(5, width)
        self.attention = nn.MultiheadAttention(width, width, bias=False)
        self.up, self.down, self.logit = nn.Linear(width, 2), nn.Linear(2, width), nn.Linear(width, 1)

    def forward(self, text):
        ids = torch.tensor([1] + ["abc".index(letter) + 2 for letter in text])
        x = self.embedding(ids)
        x = x + self.attention(x, x, x, key_padding_mask=ids < 2)[0]
        x = x + self.down(nn.functional.gelu(self.up(x)))
        return self.logit(x[0]).item()


texts = ["a", "c", "ab", "aac", "baac", "b" * 100 + "a", "c" * 150 + "b"]
for width in 2, 16:
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAMS / "heed-train", "--width", str(width), "--save", f"{folder}/model.safetensors", *texts]
        logits = re.findall(r"logit (\S+)", subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        model = Model(width)
        model.load_state_dict(load_file(f"{folder}/model.safetensors"))
    worst = max(abs(model(text) - float(logit)) for text, logit in zip(texts, logits, strict=True))
    check(f"heed-train at width {width}", worst < 1e-4, f"logits differ by at most {worst:.1e}")
# None of these seeds had a part in choosing the model or the schedule.
perfect = sum(run("heed-train", "--seed", seed).stdout.startswith("0 errors") for seed in range(1000, 1032))
check("heed-train on 32 fresh seeds", perfect >= 31, f"{perfect} make no error")
finish()
