"""The manual's pages and fenced blocks, and what each program's --help says."""

import functools
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
PROGRAMS = ["gpudx", "gpudx-bench", "gpudx-matmul", "gpudxctl", "gpudxd"]
DEADLINE_S = 60
FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


@dataclass
class Block:
    page: Path
    line: int
    language: str
    marks: dict
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    for fence in FENCE.finditer(text):
        language, *marks = fence[1].split() or [""]
        line = text.count("\n", 0, fence.start()) + 1
        yield Block(page, line, language, dict(mark.split("=") for mark in marks), fence[2])


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def help_of(program):
    return run(program, "--help")


def flags_of(program):
    return set(FLAG.findall(help_of(program)))


def commands_of(program):
    text = help_of(program)
    if listed := re.search(r"^Commands:\n((?:  .*\n)+)", text, re.MULTILINE):
        return {line.split()[0] for line in listed[1].splitlines()}
    return set(re.findall(rf"^(?:Usage:|      ) {program} ([a-z]+)", text, re.MULTILINE))
