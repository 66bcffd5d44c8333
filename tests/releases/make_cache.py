"""Wrote cache_1.safetensors, from the description of version 1 in docs/files.md and without heed."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

MASK = 2**64 - 1


def mix(word):
    x = (word + 0x9E3779B97F4A7C15) & MASK
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK
    return x ^ x >> 31


# Two forks of 130 and 129 tokens share three pages. Token t is the key (2 x (t % 128), 1000) and the value t % 128 / 2.
held = (np.arange(192) < 130).reshape(3, 1, 64, 1)
integers = (np.arange(192) % 128).reshape(3, 1, 64, 1) * held
tensors = {
    "options": np.array([4, 320, 1, 1, 0, 1, 1], np.int64),
    "lengths": np.array([130, 129], np.int64),
    "oldest": np.array([126, 126], np.int64),
    "tables": np.array([0, 1, 2, 0, 1, 2], np.int64),
    "keys": (integers * [1, 0]).astype(np.int8),
    "values": integers.astype(np.int8),
    "key_scales": (2 * held).astype(np.float32),
    "value_scales": (0.5 * held).astype(np.float32),
    "key_outliers": (held * [0x447A0001, 0, 0, 0]).astype(np.uint32),
}
total = 0
for array in tensors.values():
    for word in *array.shape, *np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), "<u8").tolist():
        total = mix(total ^ word)
tensors["checksum"] = np.array([total], np.uint64)
save_file(tensors, Path(__file__).with_name("cache_1.safetensors"), {"heed_cache_version": "1"})
