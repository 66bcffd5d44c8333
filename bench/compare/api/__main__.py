"""./run api: races the table's calls with PyTorch's, and prints the worst rows first."""

import ctypes
import math
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..bridge import Index, Pointer, declare, indices
from ..flags import race_parser
from . import generate, peer
from .coverage import untimed_names
from .spec import Case, cases_of
from .table import FAMILIES

Run = Callable[[], Any]
LEAST_RATIO, MOST_LAYOUT_COST = 0.9, 1.5
TOLERANCES = {"half": 5e-3, "bfloat16": 4e-2}  # of the answer's norm; PyTorch rounds between its steps
AT_BANDWIDTH = 0.8  # of the speed of a plain copy that moves as many bytes


@dataclass
class Timer:
    run: Run
    best: float = math.inf

    def take_turn(self, pause: float) -> None:
        """The first call warms the caches, and a long one is its own turn."""
        time.sleep(pause)
        start = time.perf_counter()
        for batch in range(1000):
            repeats, before = 1 + int(1e-4 / self.best), time.perf_counter()
            for _ in range(repeats):
                self.run()
            now = time.perf_counter()
            self.best = min(self.best, (now - before) / repeats)
            if now - start > (0.002 if batch > 1 else 0.05):
                break


@dataclass
class Row:
    case: Case
    heed: Timer
    peers: list[Timer]
    bytes: int  # that it must read and write
    borrowed: Any = field(repr=False)  # the arrays and the job
    layout_cost: float = 0  # its time over that of its row-major twin
    share: float = 0  # of the bandwidth, if it is behind

    @property
    def peer_time(self) -> float:
        return min(each.best for each in self.peers)

    @property
    def ratio(self) -> float:
        return self.peer_time / self.heed.best

    def __str__(self) -> str:
        layout = f"  {self.layout_cost:.2f} x row-major" if self.layout_cost > MOST_LAYOUT_COST else ""
        share = f"  {self.share:.0%} of a copy's bandwidth" if self.share else ""
        times = f"{1e6 * self.heed.best:10.2f} {1e6 * self.peer_time:10.2f}"
        return f"{self.ratio:6.2f} {times}  {self.case.name}{layout}{share}"


def error_of(case: Case, result: torch.Tensor, answer: torch.Tensor) -> float:
    if case.call.random:
        result, answer = (torch.stack([x.square().mean(), x.abs().mean()]) for x in (result, answer))
        return 0 if case.shape == "tiny" else float(((result - answer) / answer).abs().max()) / 1000
    return float((result - answer).norm() / answer.norm().clamp(min=1e-30))


class Race:
    def __init__(self, library: Path, threads: int, rounds: int, folder: Path) -> None:
        self.call = partial(declare, ctypes.CDLL(str(library)))
        self.contexts = [Pointer(self.call("api_context", Pointer, Index, Index)(threads, fast)) for fast in (0, 1)]
        self.rounds, self.folder = rounds, folder
        self.pause = 0.008 if threads > 1 else 0  # Lets the last contender's idle workers stop spinning.
        torch.set_num_threads(threads)

    def prepare(self, case: Case) -> Row:
        """Makes both sides, and checks that they agree."""
        names = peer.names_for(case, self.folder)
        forms = list(peer.forms(case, names))
        first = forms[0]()
        answer = first.detach().double().flatten().clone()
        arrays = [names[name] for name in generate.array_names(case)] + ([names["out"]] if case.form else [])
        packed = [indices([x.data_ptr(), *x.shape]) for x in arrays]
        make = self.call(generate.symbol(case), Pointer, Pointer, Pointer, ctypes.c_char_p, Pointer)
        job = make(
            (Pointer * len(packed))(*map(ctypes.addressof, packed)),
            indices(case.family.shapes[case.shape]),
            bytes(self.folder),
            self.contexts[case.family.multiplies and case.type in TOLERANCES],
        )
        run = partial(self.call("api_run", None, Pointer, Pointer, Index), Pointer(job))
        result = torch.full_like(answer, math.nan)
        run(result.data_ptr(), result.numel())
        error = error_of(case, result, answer)
        if not error <= TOLERANCES.get(case.type, 1e-4) + case.call.tolerance:
            sys.exit(f"{case.name}: heed and PyTorch differ by {error:.1e}")
        moved = sum(x.nbytes for x in arrays) + (0 if case.form == "into" else first.nbytes)
        return Row(case, Timer(partial(run, None, 0)), [*map(Timer, forms)], moved, (arrays, job))

    def bandwidth_share(self, row: Row) -> float:
        source, target = (torch.ones(row.bytes // 8) for _ in range(2))
        copy = Timer(lambda: target.copy_(source))
        for _ in range(self.rounds):
            copy.take_turn(self.pause)
        return copy.best / row.heed.best

    def run(self, case: Case) -> list[Row]:
        """A case and its twin take turns. If either misses a target after two, both sides get all the rounds."""
        rows = [self.prepare(each) for each in case.layouts()]
        for turn in range(self.rounds):
            for row in rows:
                # Whoever comes later finds more of the shared arrays in L3, so the order alternates.
                for timer in [row.heed, *row.peers][:: -1 if turn % 2 else 1]:
                    if turn < 2 or timer is row.heed or timer.best < 2 * row.peer_time:
                        timer.take_turn(self.pause)
                row.layout_cost = row.heed.best / rows[0].heed.best
            if turn > 0 and all(row.ratio >= LEAST_RATIO and row.layout_cost <= MOST_LAYOUT_COST for row in rows):
                break
        for row in rows:
            row.share = self.bandwidth_share(row) if row.ratio < LEAST_RATIO and case.shape != "tiny" else 0
            self.call("api_free", None, Pointer)(row.borrowed[1])
            row.borrowed = None
            for timer in row.heed, *row.peers:
                timer.run = int  # This frees its arrays.
        return rows


def report(threads: int, rows: list[Row], shown: int) -> None:
    print(f"\nThreads: {threads}\n ratio   heed, us PyTorch, us")
    print(*sorted(rows, key=lambda row: row.ratio)[:shown], sep="\n")
    costly = sorted((row for row in rows if row.layout_cost > MOST_LAYOUT_COST), key=lambda row: -row.layout_cost)
    print("\nColumn-major arguments that cost most:", *costly[:shown], sep="\n")
    sized = [row for row in rows if row.case.shape != "tiny"] or rows
    for family in dict.fromkeys(row.case.family.name for row in sized):
        own = [row.ratio for row in sized if row.case.family.name == family]
        print(
            f"{family:14}{len(own):5} rows, geometric mean {statistics.geometric_mean(own):.2f}, least {min(own):.2f}"
        )
    behind = [row for row in rows if row.ratio < LEAST_RATIO]
    print(
        f"{len(rows)} rows. The geometric mean without the tiny ones is "
        f"{statistics.geometric_mean(row.ratio for row in sized):.2f}. {len(behind)} are under {LEAST_RATIO}, "
        f"{sum(row.share >= AT_BANDWIDTH for row in behind)} of them at the memory's bandwidth. {len(costly)} of "
        f"{sum(row.case.column_major for row in rows)} column-major ones cost over {MOST_LAYOUT_COST} "
        "times their twins."
    )


def main() -> None:
    parser = race_parser("api", "Times every public call beside PyTorch's.", "run only the rows or families that match")
    parser.add_argument("--rows", type=int, default=40, help="how many of the worst to print")
    flags = parser.parse_args()
    if missing := untimed_names():
        sys.exit(f"bench/compare/api/table.py has no call of {', '.join(missing)}.")
    wanted = re.compile(flags.only).search
    cases = [case for family in FAMILIES for case in cases_of(family) if wanted(f"{family.name}: {case.name}")]
    if not cases:
        sys.exit(f"No row matches {flags.only!r}.")
    torch.set_grad_enabled(False)
    library = generate.build([each for case in cases for each in case.layouts()], flags.build)
    with tempfile.TemporaryDirectory() as folder:
        for threads in flags.threads:
            race = Race(library, threads, flags.rounds, Path(folder))
            rows = [row for case in cases if threads == 1 or case.is_threaded for row in race.run(case)]
            if rows:
                report(threads, rows, flags.rows)


if __name__ == "__main__":
    main()
