"""Register maps: LiteX's own, the same as people save them, and damaged ones."""

import csv
import io
import json
import os
import re
import subprocess

import pytest


@pytest.fixture
def query(prefix):
    def run(path, names=()):
        command = [prefix / "libexec/gpudx-tests/fpga-map", path, *names]
        return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)

    return run


@pytest.fixture
def text(design):
    return (design("full") / "csr.csv").read_text()


def from_headers(folder):
    """What the stock driver is compiled with, which LiteX writes by other code than the maps."""
    registers = (folder / "csr.h").read_text()
    base = int(re.search(r"#define CSR_BASE (0x\w+)L", registers)[1], 16)
    facts = {"base": str(base)}
    pattern = r"#define CSR_(\w+)_(?:ADDR|BASE) \(?(?:CSR_BASE \+ )?(0x\w+)L"
    for name, offset in re.findall(pattern, registers):
        facts[name.lower()] = str(int(offset, 16) % (base or 1 << 32))
    constants = (folder / "soc.h").read_text()
    for name, value in re.findall(r'^#define (\w+) "?([^"\n]+)"?$', constants, re.MULTILINE):
        facts[name.lower()] = "" if value == "None" else value
    assert len(facts) > 30
    return facts


def facts_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return dict(line.split(" ", 1) for line in result.stdout.splitlines())


@pytest.mark.parametrize("name", ["csr.csv", "csr.json"])
def test_what_litex_generates(query, each_design, name):
    wanted = from_headers(each_design)
    assert facts_of(query(each_design / name, [*wanted, "no_such_thing"])) == wanted


def resaved(text, change=lambda cell: cell, **dialect):
    out = io.StringIO()
    rows = csv.reader(io.StringIO(text))
    csv.writer(out, **dialect).writerows([change(cell) for cell in row] for row in rows)
    return out.getvalue()


def numbers(spell):
    return lambda cell: spell(int(cell, 0)) if re.fullmatch(r"0x[0-9a-f]+|\d+", cell) else cell


SAVED = {
    "windows": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "old-mac": lambda t: t.replace("\n", "\r").rstrip(),
    "utf-16": lambda t: resaved(t, delimiter="\t").encode("utf-16"),
    "utf-16-be": lambda t: t.encode("utf-16-be"),
    "quoted": lambda t: resaved(t, quoting=csv.QUOTE_ALL),
    "semicolons": lambda t: "sep=;\n" + resaved(t, delimiter=";"),
    "one-column": lambda t: "".join(f'"{line}"\n' for line in t.splitlines()),
    "padded": lambda t: "Kind,Name\n,,,,\n" + t.replace("\n", ",,,\n\n").replace(",", " , "),
    "upper-case": lambda t: resaved(t, lambda c: c.upper() if re.search("_|^0x|^csr$", c) else c),
    "sorted": lambda t: "\n".join(sorted(t.splitlines(), reverse=True)),
    "twice": lambda t: t + t,
    "decimal": lambda t: resaved(t, numbers(str)),
    "english": lambda t: resaved(t, numbers("{:,.2f}".format)),
    "german": lambda t: resaved(t, numbers(lambda n: f"{n:,}".replace(",", ".")), delimiter=";"),
    "french": lambda t: resaved(t, numbers(lambda n: f"{n:,}".replace(",", "\u202f") + ",0")),
    "scientific": lambda t: resaved(t, numbers("{:.9E}".format)),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_resaved_map_reads_the_same(query, design, text, tmp_path, how):
    wanted, saved = from_headers(design("full")), SAVED[how](text)
    (tmp_path / "csr.csv").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    assert facts_of(query(tmp_path / "csr.csv", wanted)) == wanted


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_windows(query, design, tmp_path, encoding):
    wanted, original = from_headers(design("full")), (design("full") / "csr.json").read_text()
    (tmp_path / "map").write_text(original, encoding, newline="\r\n")
    assert facts_of(query(tmp_path / "map", wanted)) == wanted


@pytest.mark.parametrize("cell", ['"a, ""b"";c"', 'a, "b";c'], ids=["quoted", "as-it-once-was"])
def test_an_identifier_with_commas(query, text, tmp_path, cell):
    (tmp_path / "map").write_text(text.replace("gpudx full design", cell))
    facts = facts_of(query(tmp_path / "map", ["config_identifier"]))
    assert facts["config_identifier"] == 'a, "b";c'


def refusal(query, path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    result = query(path)
    assert (result.returncode, result.stdout) == (1, "")
    line, cause = re.fullmatch(rf"{re.escape(str(path))}:(\d+): (.+)\n", result.stderr).groups()
    return int(line), cause


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("scratch,0xf0000004", "scratch,0xf0010000", "ctrl_scratch, at 0xf0010000, is not inside"),
        ("scratch,0xf0000004", "scratch,0x4", "is not inside the csr region"),
        ("scratch,0xf0000004,1", "scratch,0xf000fffc,2", "is not inside the csr region"),
        ("scratch,0xf0000004", "scratch,0xf0000006", "not a multiple of 4"),
        ("scratch,0xf0000004", "scratch,0xf0000000", "overlaps ctrl_reset"),
        ("scratch,0xf0000004", "scratch,4.03E+09", "a spreadsheet has rounded"),
        ("scratch,0xf0000004", "scratch,-4", "not a whole number"),
        ("scratch,0xf0000004", "scratch,0x1f0000000f0000004", "not a whole number"),
        ("scratch,0xf0000004,1", "scratch,0xf0000004,1.000", "either of two numbers"),
        ("scratch,0xf0000004,1", "scratch,0xf0000004,0", "a size of 0"),
        ("ctrl_scratch,", "ctrl_reset,", "ctrl_reset has another value on line"),
        ("ctrl_scratch,", "x" * 256 + ",", "is over 255 bytes"),
        ("csr_register,ctrl_scratch", "\x1b[31m,ctrl_scratch", "not '?[31m'"),
        ("ctrl,0xf0000000", "ctrl,0xe0000000", "block ctrl, at 0xe0000000"),
        ("csr_data_width,32", "csr_data_width,8", "--csr-data-width 32"),
        ("csr,0xf0000000,65536", "csr,0xf0000000,0x10000004", "end within 4 GiB"),
    ],
)
def test_a_wrong_row_is_named(query, text, tmp_path, old, new, words):
    line, cause = refusal(query, tmp_path / "map", text.replace(old, new))
    assert line == 1 + text[: text.index(old)].count("\n")
    assert words in cause


def test_a_wrong_member_of_json_is_named(query, design, tmp_path):
    tree = json.loads((design("full") / "csr.json").read_text())
    tree["csr_registers"]["pcie_msi_pba"]["addr"] = 1 << 32
    text = json.dumps(tree, indent=2)
    line, cause = refusal(query, tmp_path / "map", text)
    assert line == 1 + text[: text.index("pcie_msi_pba")].count("\n")
    assert "is not inside the csr region" in cause


@pytest.mark.parametrize("name", ["csr.csv", "csr.json"])
def test_a_map_that_is_cut_anywhere(query, design, tmp_path, name):
    whole = (design("basic") / name).read_text().rstrip()
    last = len(whole) - (len("io") if name == "csr.csv" else 1)
    for size in [*range(300, last, 97), *range(last - 40, last + 1)]:
        line, cause = refusal(query, tmp_path / "map", whole[:size])
        assert abs(line - len(whole[:size].splitlines())) <= 1
        assert "cut short" in cause, whole[:size][-40:]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "not a register map"),
        ("#define CSR_BASE 0x0L\n", "not a register map"),
        ('{"name": 1}', 'no object "csr_bases"'),
        (b"PK\x03\x04\x14\x00\x06\x00", "save the spreadsheet as CSV"),
        ("".join(f"constant,c{i},1\n" for i in range(65537)), "over 65536 rows"),
    ],
    ids=["empty", "header", "json", "xlsx", "long"],
)
def test_other_files(query, tmp_path, content, words):
    assert words in refusal(query, tmp_path / "map", content)[1]


def test_what_is_no_file_or_too_large(query, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "large", "wb") as large:
        large.truncate((8 << 20) + 1)
    assert "is not a file" in query(tmp_path / "pipe").stderr
    assert "is over 8 MiB" in query(tmp_path / "large").stderr
    assert "No such file" in query(tmp_path / "absent").stderr
