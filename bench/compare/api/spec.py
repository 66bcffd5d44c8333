"""What a line of the table says, and the cases that it stands for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

FLOATS = "float", "double", "half", "bfloat16"
NUMBERS = *FLOATS, "int8", "int32", "int64"


@dataclass(frozen=True)
class Call:
    """One call, in C++ and in Python. Both use the names of their family's arrays and sizes.

    In C++, `c` is the context and `T` the element type. A call that takes no context runs on one thread.
    """

    name: str
    heed: str
    torch: str  # Several forms have " OR " between them, and the fastest counts.
    types: tuple[str, ...] = FLOATS
    into: bool = False  # It also has an `_into` form.
    backward: str = ""  # the arrays whose gradients are also timed; "layer" stands for its parameters
    setup: str = ""  # C++ statements that run before the clock starts
    torch_setup: str = ""  # Likewise. Several alternatives have " OR " between them.
    eigen: bool = True  # It can take its matrices as Eigen's.
    compiled: bool = False  # PyTorch has no one kernel for it, so its usual float case is also compiled.
    random: bool = False  # Its results are compared by their moments.
    tolerance: float = 0  # beyond that of the element type

    def uses(self, name: str) -> bool:
        return re.search(rf"(?<![\w.:]){name}\b", f"{self.heed} {self.setup}") is not None


@dataclass(frozen=True)
class Family:
    """Calls that share their arrays and their sizes."""

    name: str
    sizes: str  # their names
    shapes: dict[str, tuple[int, ...]]  # Float runs on all, and the other types on "tiny", "usual" and "odd".
    arrays: dict[str, str]  # Python that makes each
    calls: list[Call]
    multiplies: bool = False  # PyTorch multiplies 16-bit types as they are, so for those heed gets a fast context.
    eigen: bool = True


@dataclass(frozen=True)
class Case:
    family: Family
    call: Call
    type: str
    shape: str
    form: str  # "", "into" or "backward"
    column_major: bool = False

    @property
    def name(self) -> str:
        sizes = " ".join(map(str, self.family.shapes[self.shape]))
        layout = "Eigen" if self.column_major else ""
        return " ".join(filter(None, [self.call.name, self.form, self.type, layout, f"{self.shape} [{sizes}]"]))

    @property
    def is_threaded(self) -> bool:
        return self.call.uses("c")

    def layouts(self) -> list["Case"]:
        """Itself, and its twin on column-major Eigen matrices if it has one."""
        has_twin = self.family.eigen and self.call.eigen and (self.type == self.call.types[0] or self.shape == "usual")
        return [self, replace(self, column_major=True)] if has_twin else [self]


def cases_of(family: Family) -> Iterator[Case]:
    for call in family.calls:
        for kind in call.types:
            is_first = kind == call.types[0]
            for shape in family.shapes:
                if is_first or shape in ("tiny", "usual", "odd"):
                    yield Case(family, call, kind, shape, "")
                if call.into and is_first and shape in ("tiny", "usual", "large"):
                    yield Case(family, call, kind, shape, "into")
                if call.backward and (is_first or (kind == "double" and shape == "usual")):
                    yield Case(family, call, kind, shape, "backward")
