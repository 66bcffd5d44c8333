"""Checks each contender's answer, and times them in turn."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from .workload import FAST, Q16, REDUCED, Array, Contender


@dataclass
class Row:
    name: str
    threads: int
    seconds: dict[str, float] = field(default_factory=dict)  # by library, for its best form
    forms: dict[str, str] = field(default_factory=dict)
    spreads: dict[str, float] = field(default_factory=dict)  # how much slower the median turn was than the best
    errors: dict[str, float] = field(default_factory=dict)  # the least of any form, relative to the answer's norm
    left_out: list[str] = field(default_factory=list)  # the forms that failed or were wrong
    operations: float = 0
    peak: float = 0
    tokens: int = 0  # the fewer of the queries and the keys

    def best_peer(self) -> str:
        return min((name for name in self.seconds if name not in ("heed", *REDUCED)), key=self.seconds.__getitem__)

    def time(self, library: str) -> str:
        return f"{1e3 * self.seconds[library]:.4g} +{self.spreads[library]:.0%}"

    def ratio(self, ours: str = "heed") -> float:
        return self.seconds[self.best_peer()] / self.seconds[ours]

    def gain(self, ours: str = FAST) -> float:
        """Over heed in float."""
        return self.seconds["heed"] / self.seconds[ours]

    def best_in_bfloat16(self) -> str | None:
        return min((name for name in self.seconds if "bfloat16" in name), key=self.seconds.__getitem__, default=None)


def sample(contender: Contender, repeats: int) -> float:
    run, start = contender.run, time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - start) / repeats


def is_right(row: Row, contender: Contender, answer: Array, tolerance: float) -> bool:
    """A peer's form that fails to run or is wrong is reported and left out. If heed is wrong, the run ends."""
    try:
        contender.run()
        error = float(np.linalg.norm(contender.result().ravel() - answer.ravel()) / np.linalg.norm(answer))
        fault = "" if error <= tolerance else f"is off by {error:.1e}"
        row.errors[contender.library] = min(error, row.errors.get(contender.library, error))
    except Exception as failure:
        fault = f"failed: {str(failure).strip().splitlines()[0][:160]}"
    if fault and contender.library in ("heed", FAST, Q16):
        sys.exit(f"{row.name}: {contender.library} {fault}")
    if fault:
        row.left_out.append(f"{row.name}: {contender.library} ({contender.form}) {fault}")
        print("  " + row.left_out[-1], file=sys.stderr)
    return not fault


def allowed_error(library: str, half: bool = False) -> float:
    """In half, peers round Q and their sums too, and that is allowed them."""
    ours = {"heed": 1e-4, FAST: 1e-3, Q16: 1e-3}
    return ours.get(library, 5e-2 if half or library in REDUCED else 1e-4)


def race(
    row: Row,
    entrants: Iterable[Contender],
    answer: Array,
    rounds: int,
    peak: Callable[[], float],
    tolerance: Callable[[str], float] = allowed_error,
) -> Row:
    right = [c for c in entrants if is_right(row, c, answer, tolerance(c.library))]
    best = [np.inf] * len(right)
    turns: list[list[float]] = [[] for _ in right]
    for number in range(rounds + 2):
        for i, contender in enumerate(right):
            own_best = min(t for c, t in zip(right, best, strict=True) if c.library == contender.library)
            peers_best = min(t for c, t in zip(right, best, strict=True) if c.library not in ("heed", *REDUCED))
            if number >= 4 and (best[i] > 1.5 * own_best or best[i] > 4 * peers_best):
                continue  # It has lost, so spend no more time on it.
            if row.threads > 1:
                time.sleep(0.06)  # Lets the last contender's idle workers stop spinning.
            once, start = sample(contender, 1), time.perf_counter()
            turn = once
            while once < 0.1 and time.perf_counter() - start < 0.02:
                turn = min(turn, sample(contender, int(3e-4 / turn) + 1))
            turns[i].append(turn)
            best[i] = min(best[i], turn)
            if contender.library == "heed":
                row.peak = max(row.peak, peak())
    for contender, own in sorted(zip(right, turns, strict=True), key=lambda pair: -min(pair[1])):
        row.seconds[contender.library], row.forms[contender.library] = min(own), contender.form
        row.spreads[contender.library] = statistics.median(own) / min(own) - 1
    times = "  ".join(f"{name} {row.time(name)} (error {row.errors[name]:.0e})" for name in sorted(row.seconds))
    share = f"{row.operations / row.seconds['heed'] / row.peak:4.0%} of peak  " if row.operations else ""
    print(f"{row.name:38} x{row.threads} {row.ratio():5.2f}  {share}ms: {times}", flush=True)
    return row
