"""./run docs: makes the reference, and fails if a public name has no description, or a line of use does not compile."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

HERE, OUT = Path("docs/reference"), Path("build/reference")


def run_doxygen() -> None:
    version = ".".join(re.findall(r"HEED_VERSION_\w+ (\d+)", Path("include/heed/core/config.hpp").read_text()))
    shutil.rmtree(OUT, ignore_errors=True)
    settings = f"@INCLUDE = {HERE}/Doxyfile\nPROJECT_NUMBER = {version}\n"
    subprocess.run(["doxygen", "-"], input=settings, text=True, check=True)


def public_names() -> Iterator[tuple[str, bool, ElementTree.Element]]:
    """Each declaration's name, whether it needs a line of use, and its entry."""
    for path in sorted((OUT / "xml").glob("*.xml")):
        for scope in ElementTree.parse(path).iter("compounddef"):
            kind, name = scope.get("kind"), scope.findtext("compoundname", "")
            if (
                kind not in ("namespace", "class", "struct", "concept")
                or scope.get("prot", "public") != "public"
                or not name.startswith("heed")
            ):
                continue
            yield name, kind == "class", scope
            for member in scope.iter("memberdef"):
                own = member.findtext("name", "")
                special = own.startswith(("~", "operator=")) or re.search(
                    r"=(default|delete)$", member.findtext("argsstring", "")
                )
                if member.get("prot") == "public" and not special:
                    is_function = kind == "namespace" and member.get("kind") == "function"
                    yield f"{name}::{own}", is_function and not own.startswith("operator"), member
                    yield from ((f"{name}::{own}::{x.findtext('name')}", False, x) for x in member.iter("enumvalue"))


def faults() -> list[str]:
    """The overloads of a name count as one, and an _into form needs nothing beside its plain one."""
    names, described, need_use, have_use = set(), set(), set(), set()
    entries = list(public_names())
    everything = {name for name, _, _ in entries}
    for name, needs_use, entry in entries:
        if name.endswith("_into") and name.replace("apply_into", "operator()").removesuffix("_into") in everything:
            continue
        names.add(name)
        parts = [*entry.findall("briefdescription"), *entry.findall("detaileddescription")]
        if any(
            (para.text or "").strip() or para.find("computeroutput") is not None or para.find("ref") is not None
            for part in parts
            for para in part.findall("para")
        ):
            described.add(name)
        if needs_use:
            need_use.add(name)
        if any(part.find(".//programlisting") is not None for part in parts):
            have_use.add(name)
    if "heed::attention" not in names:
        return ["Doxygen did not find heed::attention"]
    return sorted(
        [f"{name} has no description" for name in names - described]
        + [f"{name} has no line that starts with 'Use:'" for name in need_use - have_use]
    )


def compile_uses() -> bool:
    """Without MPI, those that need it are left out."""
    has_mpi = shutil.which("mpicxx") is not None
    source = f'{"#include <heed/mpi.hpp>" if has_mpi else ""}\n#include "given.hpp"\nnamespace given {{\n'
    for path in sorted(Path("include/heed").rglob("*.hpp")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if (use := re.match(r" */// Use: (.*)", line)) and (has_mpi or "mpi" not in path.parts):
                source += f'#line {number} "{path}"\nvoid use_{len(source)}() {{ {use[1]} }}\n'
    (OUT / "uses.cpp").write_text(source + "}\n")
    commands = " ".join(
        entry["command"] for entry in json.loads(Path("build/default/compile_commands.json").read_text())
    )
    folders = [
        word for flag in set(re.findall(r' (?:-I|-isystem )(?:"[^"]+"|\S+)', commands)) for word in shlex.split(flag)
    ]
    flags = ["-std=c++20", "-fsyntax-only", "-DHEED_SEPARATE_KERNELS", "-DOMPI_SKIP_MPICXX", f"-I{HERE}", *folders]
    return subprocess.run(["mpicxx" if has_mpi else "c++", *flags, OUT / "uses.cpp"]).returncode == 0


def main() -> None:
    run_doxygen()
    if found := faults():
        sys.exit("\n".join(found))
    if not compile_uses():
        sys.exit("A line of use does not compile.")
    print(f"The reference is {OUT}/html/index.html")


if __name__ == "__main__":
    main()
