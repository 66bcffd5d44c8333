"""heed-generate on SmolLM2 in each of the usual kinds of GGUF file, beside llama.cpp on the same file."""

import os
import tempfile
from pathlib import Path

import llama_cpp_peer
from common import LLAMA, check, download, english, finish, run
from tokenizers import Tokenizer

WINDOW = 512

with tempfile.TemporaryDirectory() as temporary:
    scratch, folder, text = Path(temporary), download(LLAMA), english()
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    (scratch / "text.txt").write_text(text)
    llama_cpp_peer.convert(folder, scratch)
    for kind in "Q8_0", "Q4_0", "Q4_K_M", "Q4_K_S", "Q5_K_M", "Q3_K_M", "IQ4_XS":
        file = llama_cpp_peer.quantise(scratch, kind)
        printed = run("heed-generate", file, "--perplexity", scratch / "text.txt", "--window", WINDOW).stdout
        assert f"over {len(ids) - 1} tokens" in printed
        found = float(printed.split()[1])
        peer = llama_cpp_peer.Model(file, os.cpu_count(), WINDOW, True).perplexity(ids, WINDOW)
        check(f"perplexity as {kind}", abs(found / peer - 1) < 0.01, f"{found:.3f}; llama.cpp {peer:.3f}")
finish()
