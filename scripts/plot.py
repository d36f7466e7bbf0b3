"""The plots themselves: a bar for each of gpudx's figures, and a mark for what stood beside it."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Mid-tones, on no background, read on light and dark pages alike.
INK, BAR = "#7a838d", "#3b8fe0"
MARKS = [("o", "#d9822b"), ("D", "#2fa35c"), ("s", "#b46ad8"), ("v", "#2aa7a0"), ("^", "#e05561")]
STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.3,
    "svg.fonttype": "none",
    "svg.hashsalt": "gpudx",  # the same results give the same file
    "text.color": INK,
    "axes.edgecolor": INK,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}


@dataclass
class Row:
    case: str
    figure: str
    unit: str
    value: float
    beside: dict[str, float]
    machine: str


@dataclass
class Plot:
    name: str
    axis: str
    rows: str  # a pattern for "CASE FIGURE", whose group is the label
    marks: dict[str, str]  # the legend's words for each name in `beside`
    floor: str | None = None  # with this, bars are relative to the first thing beside them


PLOTS = [
    Plot(
        "packets",
        "UDP rate, relative to bare sockets (higher is better)",
        r"(udp-.x/\S+) delivered",
        {},
        floor="bare recvmmsg or sendmmsg",
    ),
    Plot(
        "latency",
        "Median round trip in µs (lower is better)",
        r"(echo/\d+|matmul/16x1) p50",
        {
            "polling echo": "polling echo",
            "blocking echo": "blocking echo",
            "PCIe floor": "PCIe alone",
            "floor": "no product",
            "conventional": "copies and cuBLAS",
        },
    ),
    Plot(
        "frames",
        "Packets into frames, relative to a copy (higher is better)",
        r"frames/((?:gpu|pinned)-\S+) .*",
        {"compiled-in": "one format compiled in"},
        floor="a plain copy",
    ),
    Plot(
        "datatypes",
        "Time to pack, relative to the floor (lower is better)",
        r"datatype/(\d\d-\S+) pack",
        {"compile": "torch.compile", "eager": "eager PyTorch"},
        floor="the floor",
    ),
]


def read(path: Path) -> list[Row]:
    try:
        results = json.loads(path.read_text())
        gpu = results["machine"]["gpu"]
        machine = gpu["name"] if gpu else f"no GPU; {results['machine']['cpu']}"
        return [
            Row(
                case=row["case"],
                figure=row["figure"],
                unit=row["unit"],
                value=row["value"],
                beside={other["name"]: other["value"] for other in row["beside"]},
                machine=machine,
            )
            for row in results["rows"]
        ]
    except OSError as error:
        sys.exit(f"plot: {error}")
    except (ValueError, KeyError, TypeError):
        sys.exit(f"plot: {path} is not what gpudx-bench --json prints")


def caption(row: Row) -> str:
    decimals = 0 if row.value >= 100 else 1 if row.value >= 10 else 2 if row.value >= 1 else 3
    return f"{row.value:.{decimals}f} {'µs' if row.unit == 'us' else row.unit}"


def draw(axes: Axes, plot: Plot, labelled: dict[str, Row]) -> None:
    rows, places = list(labelled.values()), range(len(labelled))
    scales = [next(iter(row.beside.values())) if plot.floor else 1 for row in rows]

    lengths = [row.value / scale for row, scale in zip(rows, scales, strict=True)]
    axes.barh(places, lengths, height=0.6, color=BAR, label="gpudx")
    if plot.floor:
        axes.axvline(1, color=INK, linestyle="--", linewidth=1, label=plot.floor)
    for (name, words), (shape, colour) in zip(plot.marks.items(), MARKS, strict=False):
        if having := [i for i in places if name in rows[i].beside]:
            values = [rows[i].beside[name] / scales[i] for i in having]
            axes.scatter(values, having, 30, colour, marker=shape, edgecolors="white", label=words)

    axes.set_yticks(places, list(labelled))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(plot.axis)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    for place, row in enumerate(rows):
        axes.text(1.02, place, caption(row), va="center", transform=axes.get_yaxis_transform())
    machines = "; ".join(sorted({row.machine for row in rows}))
    axes.set_title(machines, loc="left", fontsize=8)


def save(plot: Plot, labelled: dict[str, Row], path: Path) -> None:
    figure = Figure(figsize=(7, 1.2 + 0.24 * len(labelled)), layout="constrained")
    draw(figure.subplots(), plot, labelled)
    figure.legend(loc="outside lower center", ncols=6, frameon=False, columnspacing=0.8)
    figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def main(folder: Path, *results: Path) -> None:
    rows = [row for path in results for row in read(path)]
    matplotlib.rcParams.update(STYLE)
    drawn = 0
    for plot in PLOTS:
        labelled = {
            match[1]: row
            for row in rows
            if (match := re.fullmatch(plot.rows, f"{row.case} {row.figure}")) and row.beside
        }
        if labelled:
            folder.mkdir(parents=True, exist_ok=True)
            save(plot, labelled, folder / f"{plot.name}.svg")
            drawn += 1
        print(folder / f"{plot.name}.svg" if labelled else f"no rows for {plot.name}.svg")
    if not drawn:
        sys.exit("plot: run gpudx-bench --json udp-rx udp-tx echo matmul/16x1 frames datatype")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
