"""What the checks on real models share."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download, snapshot_download

PROGRAMS = Path(__file__).parents[2] / "build/default/bin"

PARAGRAPH = (
    "The ferry left an hour late, and by then the tide had turned. From the stern, Mara watched the town shrink to a "
    "line of roofs, then to the single white stroke of the lighthouse. She had packed for three days: a notebook, two "
    "shirts, and the letter that the bank had sent in March. On the far bank of the estuary someone was burning "
    "leaves, and the smoke lay flat along the water, as if it too were waiting to be told where to go."
)

GPT2 = "distilbert/distilgpt2"
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "sentence-transformers/all-MiniLM-L6-v2"

failures = []
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def sentences(count):
    """Stretches of the paragraph, of 4 to 50 words."""
    draw, words = random.Random(0), PARAGRAPH.split() * 2
    return [" ".join(words[draw.randrange(80) :][: draw.randint(4, 50)]) for _ in range(count)]


def english():
    """The paragraphs of prose in Python's own help, each once."""
    paragraphs = (part for topic in sorted(topics) for part in topics[topic].split("\n\n"))
    prose = dict.fromkeys(" ".join(part.split()) for part in paragraphs if part[:1].isupper() and len(part) > 200)
    return "\n\n".join(prose)[:50_000]


def mean_pooled(rows, mask):
    return torch.nn.functional.normalize((rows * mask[..., None]).sum(1))


def run(program, *flags):
    return subprocess.run([PROGRAMS / program, *map(str, flags)], capture_output=True, text=True, check=True)


def download(name):
    if name == LLAMA:
        files = "config.json generation_config.json tokenizer.json tokenizer_config.json model.safetensors"
        paths = [hf_hub_download(name, file) for file in files.split()]
        return Path(paths[0]).parent
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def relative_error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def check(label, passed, figure):
    print(f"{'ok    ' if passed else 'FAILED'} {label}: {figure}", flush=True)
    if not passed:
        failures.append(label)


def finish():
    sys.exit(f"{len(failures)} failed" if failures else 0)


def attend(*flags, **arrays):
    """Runs heed-attend, with each array in a file after the flag of its name."""
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAMS / "heed-attend", *map(str, flags), "--output", f"{folder}/out.npy"]
        for name, array in arrays.items():
            np.save(f"{folder}/{name}.npy", array)
            command += [f"--{name}", f"{folder}/{name}.npy"]
        subprocess.run(command, check=True)
        return np.load(f"{folder}/out.npy")
