"""Keeps the table in step with the library."""

import re
from pathlib import Path

from .table import FAMILIES

HEADERS = Path(__file__).parents[3] / "include" / "heed"
FOLDERS = "ops", "attention", "cache", "nn", "train"

# `forward` and `apply_into` are in every layer's generated forms. The rest do no work of their own on arrays.
NOT_TIMED = {"forward", "apply_into", "AnyAttention", "Activation", "Pairing", "check_gradients", "reserve"}


def untimed_names() -> list[str]:
    """The functions and classes that the headers' lines of use call, and that no call of the table names."""
    lines = (
        line
        for folder in FOLDERS
        for path in (HEADERS / folder).glob("*.hpp")
        for line in path.read_text().splitlines()
    )
    public = {name for line in lines if "/// Use:" in line for name in re.findall(r"heed::(?:classic::)?(\w+)", line)}
    texts = " ".join(f"{call.name} {call.heed} {call.setup}" for family in FAMILIES for call in family.calls)
    return sorted(public - NOT_TIMED - set(re.findall(r"\w+", texts)))
