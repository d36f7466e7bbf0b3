"""A release's folder, and the listings in it.

A listing is a set of (subject, word) pairs, stored as lines of "subject: word word...".
"""

import dataclasses
import subprocess
import textwrap
import urllib.request
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
DEADLINE_S = 60


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=DEADLINE_S, **options)


def scrape(address):
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(f"http://{address}/metrics", timeout=DEADLINE_S) as page:
        return page.read().decode()


def render(pairs):
    words = {}
    for subject, word in dict.fromkeys(pairs):
        words.setdefault(subject, []).append(word)
    wrap = {"break_long_words": False, "break_on_hyphens": False}
    return "".join(
        f"{subject}: {line}\n"
        for subject, its in words.items()
        for line in textwrap.wrap(" ".join(its), 98 - len(subject), **wrap)
    )


def parse(text):
    lines = (line.split(": ", 1) for line in text.splitlines())
    return [(subject, word) for subject, words in lines for word in words.split()]


@dataclasses.dataclass
class Release:
    folder: Path
    is_recording: bool

    def recorded(self, name, make):
        """A file's text, which make() gives first if this release is being recorded."""
        if self.is_recording:
            self.folder.mkdir(exist_ok=True)
            (self.folder / name).write_text(make())
        return (self.folder / name).read_text()

    def hold(self, name, pairs, also=()):
        """The listing may only grow. `also` counts as present. Returns what the release had."""
        pairs = list(pairs)
        had = parse(self.recorded(name, lambda: render(pairs)))
        today = {*pairs, *also}
        lost = [pair for pair in had if pair not in today]
        assert had
        assert not lost, f"{self.folder.name} promised these, in {name}:\n{render(lost)}"
        return had
