"""The table and the plot of a race."""

import math
import re
import statistics
import textwrap
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
HEADER = (
    "| SmolLM2 | Peer | Prefill | Peer's | Ratio | Of ceiling | Decode | Peer's | Ratio | Of ceiling |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|--:|--:|"
)
RATES = {
    "bandwidth": "GB/s of reads",
    "floats": "GMAC/s in float32",
    "vnni": "GMAC/s of bytes with VNNI",
    "bytes": "GMAC/s of bytes widened to 32 bits",
    "chains": "GMAC/s of bytes summed in 16 bits",
}


@dataclass(frozen=True)
class Rates:
    """In tokens per second."""

    ours: float
    theirs: float
    ceiling: float

    def __str__(self) -> str:
        share = "" if math.isnan(self.ceiling) else f"{self.ours / self.ceiling:.0%}"
        return f"{self.ours:.1f} | {self.theirs:.1f} | **{self.ours / self.theirs:.2f}** | {share}"


@dataclass(frozen=True)
class Row:
    label: str
    peer: str
    prefill: Rates
    decode: Rates
    # What the machine could do just then.
    machine: dict[str, float]

    def __str__(self) -> str:
        return f"| {self.label} | {self.peer} | {self.prefill} | {self.decode} |"


def footer(rows: list[Row], peers: str) -> str:
    medians = {name: statistics.median(row.machine[name] for row in rows) for name in RATES if name in rows[0].machine}
    ceilings = ", ".join(f"{rate / 1e9:.0f} {RATES[name]}" for name, rate in medians.items())
    return textwrap.fill(f"The peers were {peers}. The median ceilings were {ceilings}.", 120)


def write(rows: list[Row], footer: str) -> None:
    """Replaces what lies between the page's two markers, and its plot."""
    table = "\n".join([HEADER, *map(str, rows), "", footer])
    before, _, after = re.split(r"<!-- /?race -->", PAGE.read_text())
    PAGE.write_text(f"{before}<!-- race -->\n{table}\n<!-- /race -->{after}")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race", "font.size": 9}):
        _plot(rows).savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


def _plot(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.27 * len(rows)), layout="constrained")
    labels = [row.label if row.peer == "llama.cpp" else f"{row.label} (against {row.peer})" for row in rows]
    phases = {"Prefill": [row.prefill for row in rows], "Decode": [row.decode for row in rows]}
    for axes, (phase, rates) in zip(figure.subplots(1, 2, sharey=True), phases.items(), strict=True):
        axes.barh(labels, [rate.ceiling / rate.theirs for rate in rates], color="#dddddd", label="Ceiling")
        bars = axes.barh(labels, [rate.ours / rate.theirs for rate in rates], color="#2166ac", label="Hotshoe")
        axes.bar_label(bars, fmt="%.2f", padding=2)
        axes.axvline(1, color="#d6604d", label="Peer (llama.cpp unless named)")
        axes.set(title=phase, xlabel="Times the peer's speed", ylim=(len(rows) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
