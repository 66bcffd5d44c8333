"""heed-transcribe gives transformers' greedy tokens on speech from espeak-ng, and how fast."""

import re
import subprocess
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from common import PARAGRAPH, check, download, finish, run

folder = download("openai/whisper-tiny")
processor = hf.WhisperProcessor.from_pretrained(folder)
model = hf.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
CLIPS = ("en", "The quick brown fox jumps over the lazy dog."), ("en", PARAGRAPH), ("de", "Guten Morgen, wie geht es?")
FORMS = (), ("--precision", "fast"), ("--precision", "fast", "--quantize", "q8")


def features_of(language, text, path):
    subprocess.run(["espeak-ng", "-v", language, "-w", path, text], check=True)
    with wave.open(str(path)) as file:
        samples, rate = np.frombuffer(file.readframes(-1), np.int16) / 32768, file.getframerate()
    count = len(samples) * 16000 // rate
    resampled = np.fft.irfft(np.fft.rfft(samples)[: count // 2 + 1], count) * count / len(samples)
    return processor(resampled, sampling_rate=16000, return_tensors="pt").input_features


def theirs(features, language):
    start = time.perf_counter()
    ids = model.generate(features, language=language, task="transcribe", do_sample=False, num_beams=1)[0].tolist()
    return [i for i in ids if i < processor.tokenizer.eos_token_id], time.perf_counter() - start


def ours(path, *flags):
    done = run("heed-transcribe", folder, path, *flags)
    return list(map(int, done.stdout.split())), 1e-3 * float(re.search(r"in ([\d.]+) ms", done.stderr)[1])


with tempfile.TemporaryDirectory() as scratch:
    for language, text in CLIPS:
        features, path = features_of(language, text, Path(scratch, "speech.wav")), Path(scratch, "features.npy")
        np.save(path, features[0].numpy())
        for threads in 1, 2:
            torch.set_num_threads(threads)
            flags = "--language", language, "--threads", threads
            rounds = [[theirs(features, language), *(ours(path, *flags, *form) for form in FORMS)] for _ in range(5)]
            (expected, peer), *best = (min(turns, key=lambda turn: turn[1]) for turns in zip(*rounds, strict=True))
            for form, (found, own) in zip(FORMS, best, strict=True):
                label = f"Whisper, {len(expected)} tokens, {threads} threads {' '.join(form)}"
                figure = f"{1e3 * own:.0f} ms, {peer / own:.2f} times transformers' speed"
                if "q8" in form:  # Rounded weights may choose otherwise.
                    print(f"       {label}: {figure}, {'the same' if found == expected else 'other'} tokens")
                else:
                    check(label, found == expected and len(found) > 3, figure)
finish()
