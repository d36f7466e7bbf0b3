"""spin checks every interleaving of the rings' models, and catches each bug put into them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODELS = Path(__file__).parents[1] / "models/ring"

pytestmark = [
    pytest.mark.compiler,
    pytest.mark.skipif(not shutil.which("spin"), reason="needs spin"),
]

# The model, its claimers, crashes and packets.
SIZES = [
    ("rx", 2, 0, 3),
    ("rx", 2, 1, 2),
    ("rx", 1, 2, 4),
    ("tx", 2, 0, 3),
    ("tx", 2, 1, 2),
    ("tx", 1, 2, 4),
    ("rma", 2, 1, 2),
    ("rma", 3, 0, 1),
    ("mail", 2, 1, 3),
    pytest.param("rma", 3, 1, 2, marks=pytest.mark.soak),
    pytest.param("rx", 2, 1, 3, marks=pytest.mark.soak),
    pytest.param("tx", 2, 1, 3, marks=pytest.mark.soak),
]

# Each with a size at which it shows, and part of the assertion that it breaks.
BUGS = {
    "OVERDRAFT_IS_KEPT": ("rx", 2, 0, 3, "words"),
    "TWO_WATCHERS": ("tx", 2, 0, 3, "finished"),
    "RECLAIM_OUT_OF_ORDER": ("rx", 1, 0, 3, "on_loan"),
    "NO_SECOND_LOOK": ("rx", 1, 0, 2, "received"),
    "DRAIN_AFTER_ARMING": ("rx", 1, 0, 2, "received"),
    "FOLLOWERS_SLEEP_ON": ("rx", 2, 0, 2, "received"),
    "PARKS_WITHOUT_A_LOOK": ("tx", 1, 0, 2, "true_packets"),
    "RESUME_IS_SILENT": ("rx", 1, 1, 2, "received"),
    "NO_REPLAY": ("tx", 1, 1, 2, "next_on_wire"),
    "REPLAY_KEEPS_OLD_HEAD": ("rx", 1, 1, 4, "marks"),
    "BATCH_NEVER_STALE": ("rx", 1, 1, 2, "payload"),
    "OLD_BATCH_STAYS_CURRENT": ("tx", 1, 1, 2, "batch_end"),
    "ONE_CHECKPOINT": ("tx", 1, 1, 2, "true_packets"),
    "COUNTERS_NOT_ROLLED_BACK": ("rx", 1, 1, 2, "true_packets"),
    "LIMIT_BEFORE_CHECKPOINT": ("tx", 1, 1, 4, ""),
    "WATCHES_UNASKED": ("rma", 2, 0, 3, ""),
    "ONE_TAG_A_SLOT": ("rma", 1, 0, 2, "words"),
    "DONE_WHILE_FAULTED": ("rma", 1, 1, 1, "mine"),
    "RECOVERY_KEEPS_SLOTS": ("rma", 2, 1, 2, ""),
    "HALF_A_LETTER": ("mail", 1, 0, 2, "data"),
    "TAKES_UNSAID": ("mail", 1, 0, 1, "word"),
    "GIVES_UP_ON_MAIL": ("mail", 1, 0, 1, "word"),
}


def search(folder, model, claimers, crashes, packets, bug=None):
    macros = [f"-DCLAIMERS={claimers}", f"-DCRASHES={crashes}", f"-DPACKETS={packets}"]
    macros += [f"-DBUG_{bug}"] if bug else []
    # A bug is found in less time than optimising takes. The models check their own end states (-E).
    for command in (
        ["spin", *macros, "-a", MODELS / f"{model}.pml"],
        ["gcc", "-O0" if bug else "-O1", "-w", "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c"],
        ["./pan", "-E", "-n", "-w22"],
    ):
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(("model", "claimers", "crashes", "packets"), SIZES)
def test_the_protocol_holds(tmp_path, model, claimers, crashes, packets):
    report = search(tmp_path, model, claimers, crashes, packets)
    assert "errors: 0" in report, report
    assert not re.search("not completed|too small", report), report
    assert int(re.search(r"(\d+) states, stored", report)[1]) > 10_000


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_caught(tmp_path, bug):
    *size, broken = BUGS[bug]
    found = re.search("assertion violated (.*)", search(tmp_path, *size, bug))
    assert found and broken in found[1]


def test_every_bug_is_tried():
    text = "".join(path.read_text() for path in MODELS.glob("*.pml"))
    assert set(re.findall(r"\bBUG_(\w+)", text)) == set(BUGS)
