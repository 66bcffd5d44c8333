"""Writes a run's tables and charts."""

import platform
import statistics
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from .race import Row
from .workload import FAST, Q16, REDUCED

LIBRARIES = {
    "heed": "#d1495b",
    "PyTorch": "#edae49",
    "ONNX Runtime": "#00798c",
    "ggml": "#66717e",
    "OpenVINO": "#7b52ab",
}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    family = f" (family {fields['cpu family']}, model {fields['model']})" if "cpu family" in fields else ""
    return fields.get("model name", platform.processor()) + family


def geometric_mean(rows: list[Row]) -> float:
    """Each shape counts once, and the window not at all, since most peers have no kernel for one."""
    return statistics.geometric_mean(row.ratio() for row in rows if row.name not in ("gpt2-peaked", "window"))


def markdown(lines: list[list[str]]) -> list[str]:
    return ["| " + " | ".join(line) + " |" for line in (lines[0], ["---"] * len(lines[0]), *lines[1:])]


def table(rows: list[Row]) -> list[str]:
    libraries = [name for name in LIBRARIES if any(name in row.seconds for row in rows)]
    lines = [["Workload", "Threads", *libraries, "Best peer's form", "Ratio", "Of FMA peak"]]
    for row in rows:
        times = [row.time(name) if name in row.seconds else "" for name in libraries]
        share = row.operations / row.seconds["heed"] / row.peak
        lines.append(
            [
                row.name,
                str(row.threads),
                *times,
                f"{row.best_peer()}: {row.forms[row.best_peer()]}",
                f"**{row.ratio():.2f}**",
                f"{share:.0%}",
            ]
        )
    return markdown(lines)


def long_rows_gain(rows: list[Row]) -> float:
    return statistics.geometric_mean(row.gain() for row in rows if row.tokens >= 600)


def fast_table(rows: list[Row]) -> list[str]:
    """A row whose error is float's own did not take the fast path, and is only summed up."""
    same = [row.gain() for row in rows if row.errors[FAST] == row.errors["heed"]]
    spread = f"the same code in either precision, and measured {min(same):.2f} to {max(same):.2f}."
    if len(same) == len(rows):
        return [f"On this CPU and back end, every row runs {spread}"]
    libraries = [name for name in REDUCED if any(name in row.seconds for row in rows)]
    titles = [f"{name}; error" for name in libraries]
    lines = [["Workload", "Threads", *titles, "Over heed in float", "Over the best peer in float"]]
    for row in rows:
        if row.errors[FAST] != row.errors["heed"]:
            gain = row.gain()
            lines.append(
                [
                    row.name,
                    str(row.threads),
                    *reduced_times(row, libraries),
                    f"**{gain:.2f}**",
                    f"{gain * row.ratio():.2f}",
                ]
            )
    means = [
        f"**{long_rows_gain([row for row in rows if row.threads == threads]):.2f}** on {threads}"
        for threads in sorted({row.threads for row in rows})
    ]
    return [
        f"On rows of 600 tokens or more, the geometric mean over heed in float is, by threads, {' and '.join(means)}.",
        f"The rows not listed run {spread}",
        "",
        *markdown(lines),
    ]


def over_bfloat16(row: Row) -> float | None:
    peer = row.best_in_bfloat16()
    return row.seconds[peer] / row.seconds[Q16] if peer else None


def layer_means(rows: list[Row]) -> list[str]:
    """Geometric means, for each kind of layer and each number of threads."""
    groups: dict[tuple[str, int], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.name.split(",")[0], row.threads), []).append(row)
    lines = [["Layer", "Threads", "Float over the best peer in float", "Fast", "Q16", "Q16 over the best in bfloat16"]]
    for (kind, threads), own in sorted(groups.items()):
        means = [statistics.geometric_mean(row.ratio(ours) for row in own) for ours in ("heed", FAST, Q16)]
        reduced = list(filter(None, map(over_bfloat16, own)))
        last = f"**{statistics.geometric_mean(reduced):.2f}**" if reduced else ""
        lines.append([kind, str(threads), *(f"**{mean:.2f}**" for mean in means), last])
    return markdown(lines)


def reduced_times(row: Row, libraries: list[str]) -> list[str]:
    return [f"{row.time(name)}; {row.errors[name]:.0e}" if name in row.seconds else "" for name in libraries]


def layer_tables(rows: list[Row]) -> list[str]:
    libraries = [name for name in REDUCED if any(name in row.seconds for row in rows)]
    titles = [f"{name}; error" for name in libraries]
    lines = [["Workload", "Threads", *titles, "Q16 over the best peer in float", "Over the best in bfloat16"]]
    for row in rows:
        ratios = [f"**{ratio:.2f}**" if ratio else "" for ratio in (row.ratio(Q16), over_bfloat16(row))]
        lines.append([row.name, str(row.threads), *reduced_times(row, libraries), *ratios])
    intro = "Fast has float weights on a fast context, and Q16 has that type on one. First come the geometric means."
    return [intro, "", *layer_means(rows), "", *markdown(lines)]


def write_tables(path: Path, isa: str, limits: dict[int, tuple[float, float]], sections: dict[str, list[Row]]) -> None:
    peers = ", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime", "llama-cpp-python", "openvino"))
    lines = [
        "# heed beside its peers",
        "",
        "`./run compare` wrote this page; [performance.md](performance.md) has the method.",
    ]
    lines += [
        "Times are in ms, each with its spread: how much slower its median turn was than its best.",
        "A ratio is the best peer's time over heed's.",
        "",
    ]
    lines += [f"- {date.today()}, {processor()}, back end {isa}", f"- {peers}"]
    for threads, (peak, bandwidth) in limits.items():
        mean = geometric_mean([row for row in sections["The suite"] if row.threads == threads])
        lines.append(
            f"- Threads {threads}: FMA peak {peak / 1e9:.0f} GFLOP/s, memory {bandwidth / 1e9:.1f} GB/s; "
            f"the suite's geometric mean, without gpt2-peaked and window, is **{mean:.2f}**"
        )
    for title, rows in sections.items():
        lines += ["", f"## {title}", "", *table(rows)]
    lines += ["", "## Whole layers in 16 bits", "", *layer_tables(sections["Whole layers"])]
    others = [row for rows in sections.values() for row in rows if FAST in row.seconds and Q16 not in row.seconds]
    lines += ["", "## Precision::fast()", "", *fast_table(others)]
    if left_out := sorted({form for rows in sections.values() for row in rows for form in row.left_out}):
        lines += ["", "## Forms that were left out", "", *(f"- {form}" for form in left_out)]
    path.write_text("\n".join(lines) + "\n")


def save(figure: Any, path: Path) -> None:
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "heed"}):
        figure.savefig(path, metadata={"Date": None})


def draw_ratios(path: Path, rows: list[Row]) -> None:
    figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
    counts = sorted({row.threads for row in rows})
    for i, threads in enumerate(counts):
        own = [row for row in rows if row.threads == threads]
        places = [n + 0.8 * (i + 0.5) / len(counts) - 0.4 for n in range(len(own))]
        label = f"{threads} thread{'s' * (threads > 1)}"
        bars = axes.barh(
            places, [row.ratio() for row in own], 0.8 / len(counts), label=label, color=["#d1495b", "#00798c"][i % 2]
        )
        axes.bar_label(bars, fmt="%.2f", fontsize=8, padding=2)
        axes.set_yticks(range(len(own)), [row.name for row in own])
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.set_xlabel("Times as fast as the best of PyTorch, ONNX Runtime, ggml and OpenVINO")
    axes.legend()
    save(figure, path)


def draw_growth(
    path: Path, rows: dict[int, Row], memory: dict[int, dict[str, int]], steps: dict[str, dict[int, tuple[float, int]]]
) -> None:
    figure, ((time_axes, memory_axes), (step_axes, kept_axes)) = plt.subplots(
        2, 2, figsize=(9, 7), layout="constrained"
    )
    figure.suptitle(f"One thread of an {processor()}", fontsize="medium")
    for name, colour in LIBRARIES.items():
        style = {"label": name, "color": colour, "marker": "o"}
        time_axes.loglog(list(rows), [1e3 * row.seconds.get(name, float("nan")) for row in rows.values()], **style)
        memory_axes.loglog(list(memory), [used.get(name, float("nan")) / 1e6 for used in memory.values()], **style)
    for (name, points), line in zip(steps.items(), ("o-", "x--", "s-.", "^:"), strict=True):
        step_axes.loglog(list(points), [1e3 * seconds for seconds, _ in points.values()], line, label=name)
        kept_axes.loglog(list(points), [kept / 1e6 for _, kept in points.values()], line)
    prompt, earlier = "Tokens of a prompt (causal, 4 heads of 64)", "Earlier tokens (heed, 16 heads of 128)"
    for axes, along, label, tokens in (
        (time_axes, prompt, "ms", list(rows)),
        (memory_axes, prompt, "MB beyond the inputs", list(memory)),
        (step_axes, earlier, "ms for one more token", list(points)),
        (kept_axes, earlier, "MB kept of them", list(points)),
    ):
        axes.set_xticks(tokens, [f"{n:,}" for n in tokens])
        axes.set_xticks([], minor=True)
        axes.set(xlabel=along, ylabel=label)
        axes.grid(alpha=0.3)
    time_axes.legend()
    step_axes.legend()
    save(figure, path)
