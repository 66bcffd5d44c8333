"""heed-generate on SmolLM2: drafts and a saved prompt leave the text as it is, and a stream outlasts its training."""

import math
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers as hf
from common import GPT2, LLAMA, PARAGRAPH, check, download, finish, run

WINDOW, BEFORE, SCORED, STRIDE = 1024, 20_000, 1024, 128
REPEATS = f"Copy this twice.\n{PARAGRAPH}\n{PARAGRAPH[:40]}"


def greedy(folder, prompt, *flags):
    done = run("heed-generate", folder, "--prompt", prompt, "--temperature", 0, "--max-tokens", 80, "--stats", *flags)
    return done.stdout, float(re.search(r"continuation: .* ([\d.]+) tokens/s", done.stderr)[1])


def check_drafts(name, scratch):
    for prompt in REPEATS, "def fibonacci(n):":
        (plain, speed), (drafted, faster) = (greedy(download(name), prompt, "--draft", n) for n in (0, 8))
        check(f"{name}, --draft 8 after {prompt[:16]!r}", drafted == plain, f"{faster / speed:.2f} times as fast")
    saved = ["--prompt-cache", Path(scratch, name.replace("/", "-"))]
    greedy(download(name), PARAGRAPH + " Then", *saved)
    texts = (greedy(download(name), PARAGRAPH + " But", *flags)[0] for flags in ([], saved))
    check(f"{name}, --prompt-cache", len(set(texts)) == 1, "the same text")


def streamed_surprise(folder, text, path):
    path.write_text(text)
    done = run("heed-generate", folder, "--perplexity", path, "--stream", WINDOW, "--threads", 1)
    perplexity, count = re.match(r"perplexity ([\d.]+) over (\d+)", done.stdout).groups()
    return math.log(float(perplexity)) * int(count), int(count)


def check_stream(scratch):
    """The stream's last tokens cost what the whole text does, less what its start does."""
    folder = download(LLAMA)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    words = " ".join(dict.fromkeys(topics.values())).split()
    prose = " ".join(word for word in words if re.fullmatch(r"[A-Za-z]+[.,]?", word))
    ids = tokenizer(prose).input_ids[: BEFORE + SCORED + 1]
    texts = [tokenizer.decode(part) for part in (ids[: BEFORE + 1], ids)]
    with ThreadPoolExecutor() as pool:
        start, whole = pool.map(streamed_surprise, [folder] * 2, texts, [Path(scratch, name) for name in "ab"])
    assert (start[1], whole[1]) == (BEFORE, BEFORE + SCORED)
    model = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    fresh = 0
    for end in range(BEFORE + STRIDE, BEFORE + SCORED + 1, STRIDE):
        logits = model(torch.tensor([ids[end - WINDOW : end]]), logits_to_keep=STRIDE).logits[0]
        targets = torch.tensor(ids[end - STRIDE + 1 : end + 1])
        fresh += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
    ours, theirs = math.exp((whole[0] - start[0]) / SCORED), math.exp(fresh / SCORED)
    check(f"perplexity after {BEFORE} tokens", ours <= 1.1 * theirs, f"{ours:.2f}, and {theirs:.2f} in fresh windows")


torch.set_grad_enabled(False)
with tempfile.TemporaryDirectory() as folder:
    check_drafts(GPT2, folder)
    check_drafts(LLAMA, folder)
    check_stream(folder)
finish()
