"""The ABI of some headers, as libabigail sees it.

The dump is of a probe, with a pointer to each function and each type. Unlike the library, that has
no private type, reaches the layouts that only kernels use, and does not depend on build options.
"""

import re
import subprocess
from xml.etree import ElementTree

from compat.release import DEADLINE_S, output

# These pass only between inline functions, so no two builds ever share one.
INLINE_ONLY = {
    "gpudx_mlx5_progress",
    "gpudx_mlx5_sender",
    "gpudx_rma_request",
    "gpudx_run",
    "gpudx_span",
}
# The library makes the first, and reads the second's later members only under a flag.
GROW_WITHOUT_SIZE = {"gpudx_frame", "gpudx_how"}
PREFIXES = ("gpudx_", "wire_")
SPARE = re.compile(r"(pad|reserved)\d*")
DEFINITION = re.compile(r"\b(struct|union|enum) (?:__attribute__\S* )?((?:gpudx|wire)_\w+) \{")
DEFAULTS = r" (access='public'|visibility='default')"
JOINED = r"\n {6,}(?=<(var-decl|/data-member|parameter|return))|\n +(?=</function-type)"
ABIDW = [
    *("abidw", "--type-id-style", "hash", "--no-architecture", "--no-comp-dir-path"),
    *("--no-corpus-path", "--no-elf-needed", "--no-show-locs", "--short-locs"),
]


class Headers:
    """Those under `folder`, and `others`. Those for MPI need one, and have only inline code."""

    def __init__(self, folder, *others):
        paths = sorted(path for path in folder.glob("gpudx/**/*.h") if "mpi" not in path.name)
        self.includes = "".join(f'#include "{path}"\n' for path in [*paths, *others])
        self.compiler = ["gcc", "-xc", "-std=gnu17", f"-I{folder}"]

    def preprocess(self, text="", *flags):
        return output(*self.compiler, "-E", "-P", *flags, "-", input=self.includes + text)

    def types(self):
        found = DEFINITION.findall(self.preprocess())
        return sorted(f"{kind} {name}" for kind, name in found if name not in INLINE_ONLY)

    def dump(self, functions, scratch):
        source = self.includes
        source += "".join(f"{name} *{name.replace(' ', '_')};\n" for name in self.types())
        source += "".join(f"__typeof__({name}) *call_{name};\n" for name in functions)
        probe = scratch / "probe.so"
        output(*self.compiler, "-g", "-shared", "-fPIC", "-", "-o", probe, input=source)
        # Without the defaults, and with a member a line, it is half as long.
        text = re.sub(DEFAULTS, "", output(*ABIDW, probe))
        return re.sub(JOINED, "", text)


def members(record):
    """Of a struct: {name: (offset in bits, element)}."""
    found = record.findall("data-member")
    return {m[0].get("name"): (int(m.get("layout-offset-in-bits", 0)), m) for m in found}


def size_carriers(root):
    """The structs that start with `size_t size`."""
    size_t = root.find(".//typedef-decl[@name='size_t']").get("id")
    first = "data-member[@layout-offset-in-bits='0']/var-decl"
    wanted = f"{first}[@name='size'][@type-id='{size_t}']"
    return {r.get("name") for r in root.iter("class-decl") if r.find(wanted) is not None}


def undo_growth(old, new, growing):
    """Takes out of both structs what may differ: spare members, and what took their place.

    libabigail's own suppression for growth would hide every other change to the struct too.
    """
    had, size = members(old), int(old.get("size-in-bits"))
    starts = [offset for offset, _ in had.values()]
    room = []
    for (name, (start, member)), end in zip(had.items(), [*starts[1:], size], strict=True):
        if SPARE.fullmatch(name):
            room.append(range(start, end))
            old.remove(member)
    if old.get("name") in growing and int(new.get("size-in-bits")) > size:
        room.append(range(size, int(new.get("size-in-bits"))))
        new.set("size-in-bits", str(size))
    for name, (offset, member) in members(new).items():
        is_new = name not in had or SPARE.fullmatch(name)
        if is_new and any(offset in part for part in room):
            new.remove(member)


def lost_names(old, new):
    """abidiff takes a new name for harmless, but sources would no longer compile."""

    def names(root):
        for record in root.iterfind(".//*[@name]"):
            for part in [*record.findall("data-member/var-decl"), *record.findall("enumerator")]:
                if record.get("name").startswith(PREFIXES):
                    yield f"{record.get('name')}.{part.get('name')}"

    return sorted(set(names(old)) - set(names(new)))


def breaks(old_dump, new_dump, scratch):
    """What would break a program that was built against the old one, or ""."""
    old, new = map(ElementTree.fromstring, (old_dump, new_dump))
    growing = GROW_WITHOUT_SIZE | size_carriers(old)
    for record in old.iterfind(".//class-decl[data-member]"):
        name = record.get("name")
        today = new.find(f".//class-decl[@name='{name}'][data-member]")
        if name.startswith(PREFIXES) and today is not None:
            undo_growth(record, today, growing)
    for root, name in [(old, "old.abi"), (new, "new.abi")]:
        ElementTree.ElementTree(root).write(scratch / name)
    command = ["abidiff", "--no-added-syms", "--no-default-suppression", "old.abi", "new.abi"]
    result = subprocess.run(
        command, cwd=scratch, capture_output=True, text=True, timeout=DEADLINE_S
    )
    report = f"abidiff exits {result.returncode}:\n{result.stdout}{result.stderr}"
    return (report if result.returncode else "") + "".join(
        f"{name} is gone\n" for name in lost_names(old, new)
    )
