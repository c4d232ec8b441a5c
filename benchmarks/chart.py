"""Draw the README's chart from the training table of docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.workloads import MAIN_WORKLOADS

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
# Column indices in the training table: the network's label, and each library's time per step.
LABEL_COLUMN = 1
TIME_COLUMNS = {"scikit-learn": 2, "PyTorch": 3, "JAX (compiled)": 4, "glassnet": 6}
PEER_COLOR = "#b0b7c0"
GLASSNET_COLOR = "#0072b2"


def draw_speedups(axes, table_row):
    """Draw each library's speedup over scikit-learn. `table_row` is a list of strings."""
    baseline_time = float(table_row[TIME_COLUMNS["scikit-learn"]])
    speedups = [baseline_time / float(table_row[column]) for column in TIME_COLUMNS.values()]
    colors = [GLASSNET_COLOR if name == "glassnet" else PEER_COLOR for name in TIME_COLUMNS]
    labels = [f"{speedup:.1f}×" if speedup < 10 else f"{speedup:.0f}×" for speedup in speedups]
    bars = axes.barh(list(TIME_COLUMNS), speedups, color=colors)
    axes.bar_label(bars, labels, padding=3)
    axes.set_title(table_row[LABEL_COLUMN].replace(", ", "\nbatch "), loc="left", fontsize=10)
    axes.set(xticks=[], xlim=(0, 1.35 * max(speedups)))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main():
    markdown = (DOCS_DIRECTORY / "benchmarks.md").read_text("utf-8")
    figure, subplots = plt.subplots(
        ncols=len(MAIN_WORKLOADS), figsize=(11, 2.3), sharey=True, layout="constrained"
    )
    for name, axes in zip(MAIN_WORKLOADS, subplots, strict=True):
        table_row = re.search(rf"^\| ({name} .*)", markdown, re.MULTILINE)[1].split(" | ")
        draw_speedups(axes, table_row)
    subplots[0].invert_yaxis()
    hardware = re.search(r"\*\*Hardware:\*\* (.*?)\. ", markdown)[1]
    figure.suptitle(f"Training speed, against scikit-learn's. {hardware}", x=0.01, ha="left")
    figure.savefig(DOCS_DIRECTORY / "speed.png", dpi=130)


if __name__ == "__main__":
    main()
