"""heed's side of a case: C++ from the table's text, which bench/api.hpp supports."""

import hashlib
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from . import peer
from .spec import Case

CPP_TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.half: "Eigen::half",
    torch.bfloat16: "Eigen::bfloat16",
    torch.int8: "std::int8_t",
    torch.int32: "std::int32_t",
    torch.int64: "std::int64_t",
    torch.bool: "bool",
}


def array_names(case: Case) -> list[str]:
    """In the order in which they are passed. The output of `into`, or the gradient of the output, follows them."""
    return [name for name in case.family.arrays if case.call.uses(name)]


def symbol(case: Case) -> str:
    """All of a call's shapes share one function."""
    return "api_" + hashlib.sha1(replace(case, shape="tiny").name.encode()).hexdigest()[:16]


def timed_text(case: Case) -> tuple[str, str]:
    """What to add to the setup, and the expression to time."""
    text = case.call.heed
    if case.form == "":
        return "", text
    plain = f"std::remove_cvref_t<decltype({text})>"
    if case.form == "into":
        into = re.sub(r"^(heed::\w+)\(", r"\1_into(out, ", text).replace("layer(", "layer.apply_into(out, ")
        return f"auto out = bench::array_like<{plain}>(*arrays);", f"({into}, out)"
    setup = f"auto g = bench::array_like<{plain}>(*arrays);"
    if "layer" in case.call.backward:
        return setup, f"heed::backward(layer, g, heed::forward(layer, {text.removeprefix('layer(')}, c).x"
    inputs = case.call.backward.split()
    body = re.sub(r"(, \{\})?, c\)$", ")", text)
    for name in set(array_names(case)) - set(inputs):  # Eigen's types do not mix with Vars.
        body = re.sub(rf"(?<![\w.:]){name}\b", f"heed::view({name})", body)
    function = f"[&]({', '.join(f'const auto& {name}' for name in inputs)}) {{ return {body}; }}"
    return setup, f"heed::backward(bench::Stateless{{{function}}}, g, {', '.join(inputs)}, c).x"


def function_text(case: Case) -> str:
    names = peer.names_for(replace(case, shape="tiny"), Path())
    lines = [f"// {replace(case, shape='tiny').name.split(' tiny')[0]}"]
    lines += [f"HEED_API_CASE({symbol(case)}) {{", f"using T = {CPP_TYPES[names['T']]};"]
    lines += [f"const heed::Index {name} = sizes[{i}];" for i, name in enumerate(case.family.sizes.split())]
    for name in array_names(case):
        kind, rank = CPP_TYPES[names[name].dtype], names[name].dim()
        maker = f"matrix<{kind}>" if case.column_major and rank == 2 else f"view<{kind}, {rank}>"
        lines.append(f"auto {name} = bench::{maker}(*arrays++);")
    setup, timed = timed_text(case)
    lines += ["auto& c = *context;", case.call.setup, setup]
    lines += [f"return bench::job([=, &c]() mutable -> decltype(auto) {{ return {timed}; }});", "}\n"]
    return "\n".join(lines)


def write_sources(cases: Iterable[Case], folder: Path) -> None:
    """A file for each family and type. One that is as it was is left alone, so that it is not compiled again."""
    functions: dict[Path, dict[str, Case]] = defaultdict(dict)
    for case in cases:
        functions[folder / f"{case.family.name}_{case.type}.cpp"][symbol(case)] = case
    folder.mkdir(parents=True, exist_ok=True)
    for path in set(folder.glob("*.cpp")) - functions.keys():
        path.unlink()
    for path, own in functions.items():
        text = '#include "api.hpp"\n\n' + "\n".join(map(function_text, own.values()))
        if not path.exists() or path.read_text() != text:
            path.write_text(text)


def build(cases: Iterable[Case], programs: Path) -> Path:
    """Compiles the cases in the build whose programs are in this folder, and returns the library."""
    write_sources(cases, programs.parent / "bench" / "api")
    subprocess.run(["cmake", "--build", programs.parent, "--target", "heed_api"], check=True)
    return programs / "heed_api.so"
