"""--quantize on real models: heed-generate beside llama.cpp, and heed-embed beside ONNX Runtime's int8. Linux only.

Accuracy is judged. Speed and memory are only reported.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import llama_cpp_peer
import numpy as np
import onnxruntime
import torch
import transformers as hf
from common import BERT, LLAMA, PROGRAMS, check, download, english, finish, mean_pooled, run, sentences
from compare.bridge import Heed
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

os.environ["TOKENIZERS_PARALLELISM"] = "false"
THREADS = sorted({1, os.cpu_count()})
WINDOW, PROMPT, STEPS, TURNS = 512, 500, 128, 5
FASTEST = ["--precision", "fast", "--cache", "half"]  # llama.cpp's cache is half too.
# A child starts with its parent's peak memory, so a small process starts the one that is measured.
PEAK_OF_CHILD = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def check_perplexity(folder, scratch, ids):
    def ours(*flags):
        found = run("heed-generate", folder, "--perplexity", scratch / "text.txt", "--window", WINDOW, *flags).stdout
        assert f"over {len(ids) - 1} tokens" in found
        return float(found.split()[1])

    def theirs(name):
        return llama_cpp_peer.Model(scratch / f"{name}.gguf", THREADS[-1], WINDOW, True).perplexity(ids, WINDOW)

    found, peer = ours(), theirs("float")
    label = f"perplexity on {len(ids) - 1} tokens"
    check(f"{label}, unquantised", abs(found / peer - 1) < 1e-3, f"{found:.3f}; llama.cpp {peer:.3f}")
    rounded = ours("--quantize", "q16", "--precision", "fast")
    check(f"{label}, q16", abs(rounded / found - 1) < 1e-3, f"{rounded:.4f}; unquantised {found:.4f}")
    for bits in "q8", "q4":
        found, peer = ours("--quantize", bits, *FASTEST), theirs(bits)
        check(f"{label}, {bits}", found < 1.01 * peer, f"{found:.3f}; llama.cpp {peer:.3f}")


def bytes_of_a_step(folder, gguf):
    """The weights, which heed keeps in as many bits as llama.cpp's file does, and a half cache at its mean length."""
    config = hf.AutoConfig.from_pretrained(folder)
    token = 2 * 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    return gguf.stat().st_size + token * (PROMPT + STEPS / 2)


def race_generation(folder, scratch, prompt, ids, bits, threads):
    def python(*arguments):
        return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)

    def ours():
        flags = ["--prompt", prompt, "--max-tokens", STEPS + 1, "--temperature", 0, "--threads", threads, "--stats"]
        done = python("-c", PEAK_OF_CHILD, PROGRAMS / "heed-generate", folder, "--quantize", bits, *FASTEST, *flags)
        parts = re.findall(r": (\d+) tokens in ([\d.]+) ms", done.stderr)
        assert [int(count) for count, _ in parts] == [PROMPT, STEPS], done.stderr
        return [*(1e-3 * float(ms) for _, ms in parts), int(done.stdout)]

    def theirs(flash):
        job = json.dumps([str(scratch / f"{bits}.gguf"), threads, flash, ids, STEPS])
        return json.loads(python(llama_cpp_peer.__file__, job).stdout)

    best = np.min([[ours(), theirs(True), theirs(False)] for _ in range(TURNS)], 0)
    found, peer = best[0], best[1:].min(0)
    traffic = STEPS * bytes_of_a_step(folder, scratch / f"{bits}.gguf") / found[1]
    bandwidth = Heed(PROGRAMS, threads).bandwidth()
    print(
        f"{bits}, threads {threads}, heed and llama.cpp: "
        f"prompt {PROMPT / found[0]:.0f} and {PROMPT / peer[0]:.0f} tokens/s ({peer[0] / found[0]:.2f}); "
        f"continuation {STEPS / found[1]:.0f} and {STEPS / peer[1]:.0f} tokens/s ({peer[1] / found[1]:.2f}), "
        f"heed's at {traffic / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s; "
        f"peak {found[2] / 1e6:.0f} and {peer[2] / 1e6:.0f} MB",
        flush=True,
    )


def race_embedding(scratch, threads):
    folder, texts = download(BERT), sorted(sentences(256), key=len)
    (scratch / "texts.txt").write_text("\n".join(texts))
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    int8 = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    session = onnxruntime.InferenceSession(int8, options)

    def ours(*flags):
        files = ["--file", scratch / "texts.txt", "--output", scratch / "vectors.npy"]
        report = run("heed-embed", folder, *files, "--threads", threads, *flags).stderr
        return 1e-3 * float(re.search(r"in ([\d.]+) ms", report)[1]), np.load(scratch / "vectors.npy")

    def theirs():
        start, vectors = time.perf_counter(), []
        for first in range(0, len(texts), 32):
            inputs = tokenizer(texts[first : first + 32], padding=True, return_tensors="pt")
            rows = session.run(None, {name: x.numpy() for name, x in inputs.items()})[0]
            vectors.append(mean_pooled(torch.from_numpy(rows), inputs.attention_mask))
        seconds = time.perf_counter() - start
        time.sleep(0.1)  # Lets its idle threads stop spinning.
        return seconds, torch.cat(vectors).numpy()

    q16 = "--quantize", "q16", "--precision", "fast"
    turns = [(ours(), ours(*q16), ours("--quantize", "q8"), theirs()) for _ in range(TURNS)]
    plain, wide, found, peer = (1e3 * min(seconds for seconds, _ in own) for own in zip(*turns, strict=True))
    wide_cosine, cosine, peers_cosine = ((vectors * turns[0][0][1]).sum(1).min() for _, vectors in turns[0][1:])
    figure = f"least cosine to float {wide_cosine:.7f} in {wide:.0f} ms"
    check(f"{BERT} in q16, threads {threads}", wide_cosine >= 0.99999, figure)
    check(
        f"{BERT} in q8, threads {threads}",
        cosine >= 0.999,
        f"least cosine to float {cosine:.5f} in {found:.0f} ms ({plain:.0f} in float); "
        f"ONNX Runtime's int8 {peers_cosine:.5f} in {peer:.0f} ms ({peer / found:.2f})",
    )


with tempfile.TemporaryDirectory() as temporary:
    scratch, folder, text = Path(temporary), download(LLAMA), english()
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = tokenizer.encode(text).ids
    (scratch / "text.txt").write_text(text)
    llama_cpp_peer.convert(folder, scratch)
    for bits in "8", "4":
        llama_cpp_peer.quantise(scratch, f"Q{bits}_0").rename(scratch / f"q{bits}.gguf")
    check_perplexity(folder, scratch, ids)
    for threads in THREADS:
        for bits in "q8", "q4":
            race_generation(folder, scratch, tokenizer.decode(ids[:PROMPT]), ids[:PROMPT], bits, threads)
        race_embedding(scratch, threads)
finish()
