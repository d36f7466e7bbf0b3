"""What a compiled program or kernel depends on: symbols, types, constants and encodings."""

import re

import pytest

from compat import abi
from compat.release import HERE, ROOT, output, parse

pytestmark = pytest.mark.compiler

NO_NUMBER = re.compile(r'"|\b(?!GPUDX_|gpudx_|(u?int\d+_t|size_t|sizeof|struct)\b)[A-Za-z_]')


@pytest.fixture(scope="module")
def headers(prefix):
    """The kernel module and another host's daemon may be of another release too."""
    return abi.Headers(
        prefix / "include", ROOT / "kernel/uapi.h", ROOT / "drivers/rma/relay_wire.h"
    )


@pytest.fixture(scope="module")
def symbols(prefix):
    """(version node, function). A function without a node fails here."""
    lines = output("nm", "-D", "--defined-only", prefix / "lib/libgpudx.so").splitlines()
    names = [name for _, kind, name in map(str.split, lines) if kind != "A"]
    assert [name for name in names if "@GPUDX_" not in name] == []
    return sorted((name.split("@")[-1], name.split("@")[0]) for name in names)


def test_symbols_keep_their_versions(release, symbols):
    had = release.hold("symbols.txt", symbols)
    closed = {node for node, _ in had}
    late = [name for node, name in symbols if node in closed and (node, name) not in had]
    assert not late, "give new functions a new node in client/libgpudx.map"


def test_types_only_grow(release, symbols, headers, tmp_path):
    today = headers.dump(sorted({name for _, name in symbols}), tmp_path)
    assert not re.search(r"path='[^']*/", today)
    if report := abi.breaks(release.recorded("types.abi", lambda: today), today, tmp_path):
        pytest.fail(report, pytrace=False)


def test_constants_keep_their_values(release, headers, compile_c, tmp_path):
    """Neither macros nor alignments show in debug information."""
    macros = re.findall(r"^#define ((?:GPUDX|WIRE)_\w+) \S", headers.preprocess("", "-dM"), re.M)
    probes = "".join(f'@ "{name}" {name}\n' for name in sorted(macros))
    numbers, calls = {}, []
    for name, text in re.findall(r'^@ "(\w+)" (.*)', headers.preprocess(probes), re.M):
        if name.startswith("GPUDX_VERSION"):
            continue
        if text.startswith("gpudx_"):
            calls.append(("macro", f"{name}={text.replace(' ', '')}"))
        elif not NO_NUMBER.search(text):
            numbers[f"macro: {name}"] = name
    for name in headers.types():
        if not name.startswith("enum"):
            numbers[f"alignment: {name.split()[1]}"] = f"_Alignof({name})"
    prints = "".join(f'printf("{k}=%lld\\n", (long long)({v}));\n' for k, v in numbers.items())
    source = f"#include <stdio.h>\n{headers.includes}int main(void) {{\n{prints}}}\n"
    program = compile_c(tmp_path / "constants", "-xc", "-", input=source)
    release.hold("constants.txt", parse(output(program)) + calls)


def test_shared_words_keep_their_encodings(release, compile_c, tmp_path):
    program = compile_c(tmp_path / "encodings", HERE / "encodings.c")
    release.hold("encodings.txt", parse(output(program)))


SAMPLE = """
#include <stddef.h>
#include <stdint.h>
enum gpudx_kind { GPUDX_A, GPUDX_B, };
struct gpudx_options { size_t size; uint32_t kind; uint32_t reserved; uint32_t last; };
struct gpudx_slot { uint32_t head; uint8_t pad0[12]; uint64_t tail; };
int gpudx_open(const struct gpudx_options *options, unsigned count);
"""


def dump_sample(text, folder):
    (folder / "gpudx").mkdir()
    (folder / "gpudx/sample.h").write_text(text)
    return abi.Headers(folder).dump(["gpudx_open"], folder)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return dump_sample(SAMPLE, tmp_path_factory.mktemp("sample"))


@pytest.mark.parametrize(
    ("before", "after", "is_allowed"),
    [
        ("last;", "last; uint64_t more;", True),
        ("uint32_t reserved;", "uint16_t one, other;", True),
        ("uint8_t pad0[12];", "uint32_t more; uint8_t pad0[8];", True),
        ("GPUDX_B,", "GPUDX_B, GPUDX_C,", True),
        # An old caller's `size` covers that padding, which it has not zeroed.
        ("last;", "last; uint32_t more;", False),
        ("uint32_t last;", "uint16_t last; uint64_t more;", False),
        ("tail;", "tail, more;", False),
        ("pad0[12]", "pad0[20]", False),
        ("head", "first", False),
        ("GPUDX_A, GPUDX_B", "GPUDX_B, GPUDX_A", False),
        ("unsigned count", "uint64_t count", False),
    ],
)
def test_the_rules_of_growth(before, after, is_allowed, sample, tmp_path):
    report = abi.breaks(sample, dump_sample(SAMPLE.replace(before, after), tmp_path), tmp_path)
    assert (report == "") == is_allowed, report
