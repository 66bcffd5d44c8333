import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from . import layers, report
from .bridge import Heed
from .events import Track, extra_memory
from .flags import race_parser
from .race import Row, sample
from .workload import AROUND, Workload, aligned

# The numbers that each kind of attention keeps for 16 heads of 128: for each token, and whatever their number.
STEPS = {
    "all keys": (2 * 16 * 128, 0),
    "512 selected keys": (2 * 16 * 128, 0),
    "latent, of 512 + 64": (576, 0),
    "gated delta rule": (0, 16 * 128 * 128),
}


# Inputs and outputs. The first weights fit in L2, the next two in L3, and the last in neither.
WEIGHTS = (256, 384), (768, 768), (2048, 2048), (3072, 6144)


def time_step(heed: Heed, kind: int, tokens: int, numbers: int) -> tuple[float, int]:
    """The seconds that one more token takes, and the bytes that are kept."""
    kept = aligned(np.full(numbers, 0.1, np.float32))
    step = heed.with_sizes("heed_step", [kept, aligned(np.zeros(16 * 512, np.float32))], [kind, tokens])
    return min(sample(step, 1) for _ in range(20)), kept.nbytes


def growth(track: Track, folder: Path, output: Path) -> None:
    shapes = {n: Workload(f"{n} tokens", 1, 4, 4, n, n, 64, causal=True) for n in (128, 512, 2048, 8192)}
    rows = {n: Track(track.heed, 1, 1).attention(w) for n, w in shapes.items()}
    memory: dict[int, dict[str, int]] = {}
    if sys.platform == "linux":
        # The allocators must give freed memory back at once, or a call could reuse some unseen.
        os.environ.update(MALLOC_MMAP_THRESHOLD_="16384", MALLOC_TRIM_THRESHOLD_="0", MIMALLOC_PURGE_DELAY="0")
        os.environ.update(NUMPY_MADVISE_HUGEPAGE="0")  # Or setting a call up would touch megabytes of its memory.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            for n in 512, 2048, 8192:
                memory[n] = {
                    name: pool.submit(extra_memory, folder, shapes[n], name, form).result()
                    for name, form in rows[n].forms.items()
                }
    steps = {
        name: {n: time_step(track.heed, kind, n, n * each + fixed) for n in (1024, 4096, 16384, 65536)}
        for kind, (name, (each, fixed)) in enumerate(STEPS.items())
    }
    report.draw_growth(output / "growth.svg", rows, memory, steps)


def main() -> None:
    parser = race_parser(
        "compare",
        "Times heed beside PyTorch, ONNX Runtime, ggml and OpenVINO.",
        "run only the rows that match, and write no files",
    )
    parser.add_argument("--output", type=Path, default=Path("docs"), help="the folder for the table and the charts")
    flags = parser.parse_args()
    # Some peers make subnormal weights, which Intel CPUs multiply very slowly. Threads inherit this mode.
    torch.set_flush_denormal(True)

    def wanted(name: str) -> bool:
        return re.search(flags.only, name) is not None

    sections: dict[str, list[Row]] = {
        "The suite": [],
        "Shapes between and around": [],
        "Whole layers": [],
        "Projections": [],
        "Forward and backward": [],
    }
    limits = {}
    for threads in flags.threads:
        torch.set_num_threads(threads)
        track = Track(Heed(flags.build, threads), threads, flags.rounds)
        suite = [track.attention(w) for w in track.heed.suite() if wanted(f"suite {w.name}")]
        if len(suite) > 2:
            print(f"geometric mean without gpt2-peaked and window: {report.geometric_mean(suite):.2f}")
        sections["The suite"] += suite
        sections["Shapes between and around"] += [track.attention(w) for w in AROUND if wanted(f"around {w.name}")]
        whole = [
            layers.race_layer(track.heed, kind, shape, threads, flags.rounds)
            for kind in layers.KINDS
            for shape in layers.SHAPES
            if wanted(f"layer {kind}, {shape}")
        ]
        if whole:
            print("\n".join(report.layer_means(whole)))
        sections["Whole layers"] += whole
        if wanted("linear"):
            sections["Projections"] += [
                track.linear(rows, *sizes) for sizes in WEIGHTS for rows in (1, 2, 5, 12, 32, 128, 1024)
            ]
        if wanted("training"):
            sections["Forward and backward"] += [
                track.training(w) for w in track.heed.suite() if w.name in ("bert", "gpt2")
            ]
        if not flags.only:
            limits[threads] = max(row.peak for row in suite), track.heed.bandwidth()
    if not flags.only:
        flags.output.mkdir(parents=True, exist_ok=True)
        report.write_tables(flags.output / "comparison.md", track.heed.isa, limits, sections)
        report.draw_ratios(flags.output / "ratios.svg", sections["The suite"])
        torch.set_num_threads(1)
        growth(Track(Heed(flags.build, 1), 1, 1), flags.build, flags.output)
        print(f"Wrote comparison.md, ratios.svg and growth.svg in {flags.output}")


if __name__ == "__main__":
    main()
