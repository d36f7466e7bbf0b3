"""scripts/plot on a short run. It installs matplotlib, so only -m soak has it."""

import json
import subprocess
from xml.etree import ElementTree

import pytest
from manual import ROOT, run

pytestmark = [pytest.mark.compiler, pytest.mark.soak, pytest.mark.timeout(600)]
CASES = {
    "packets": "udp-rx/1472",
    "latency": "echo/64",
    "frames": "frames/gpu-8k",
    "datatypes": "datatype/01-submatrix",
}


def plot(*args):
    return subprocess.run([ROOT / "scripts/plot", *args], capture_output=True, text=True)


def test_each_plot_shows_its_figure(tmp_path):
    results = run("gpudx-bench", "--json", "--host", "--set", "repeats=1,shrink=4", *CASES.values())
    (tmp_path / "results").write_text(results)
    done = plot(tmp_path, tmp_path / "results")
    assert done.returncode == 0, done.stderr
    for name, case in CASES.items():
        row = next(row for row in json.loads(results)["rows"] if row["case"] == case)
        texts = ElementTree.parse(tmp_path / f"{name}.svg").findall(".//{*}text")
        unit = " " + row["unit"].replace("us", "µs")
        [shown] = [t.text for t in texts if t.text[0].isdigit() and t.text.endswith(unit)]
        assert float(shown.removesuffix(unit)) == pytest.approx(row["value"], rel=0.01, abs=0.01)


def test_another_file_is_refused(tmp_path):
    done = plot(tmp_path / "out", ROOT / "monitoring/dashboard.json")
    assert done.returncode == 1 and "is not what gpudx-bench --json prints" in done.stderr
    assert not (tmp_path / "out").exists()
