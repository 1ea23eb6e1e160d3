"""Write the stored results into the docs, between their markers, and draw the chart."""

import json
import re
import sys
from pathlib import Path

from . import tables
from .harness import OURS

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "docs/benchmarks.md", ROOT / "README.md")
HEADLINES = {
    "cpu": ("si_sdr_loss", "si_sdr_loss_compiled", "mrstft", "complex_l1", "stoi", "visqol_audio", "museval", "corpus"),
    "cuda": ("si_sdr_loss", "mrstft", "sdr", "stoi_and_estoi"),
}
CHARTED = ("si_sdr_loss", "pit_loss", "stoi", "stoi_loss", "sdr")


def stored(device: str) -> tables.Result:
    """The results file of a device, empty if there is none."""
    path = ROOT / f"benchmarks/results/{device}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def headlines() -> str:
    """The README's speed figures: for each device that has results, the name of the machine and a table."""
    parts = []
    for device, names in HEADLINES.items():
        results = stored(device)
        if not results:
            continue
        parts.append(f"Measured on {tables.machine(results, device)}:")
        parts.append(tables.headline_table([results["races"][name] for name in names]))
    return "\n\n".join(parts)


def filled(page: Path) -> str:
    """A page with each `<!-- name -->` ... `<!-- end -->` block brought up to date."""

    def block(found: re.Match[str]) -> str:
        name = found[1]  # "headlines", "counts", or a device.
        if name == "headlines":
            text = headlines()
        elif name == "counts":
            text = tables.counts_table(stored("cpu")["counts"])
        elif results := stored(name):
            text = tables.markdown(results)
        else:
            text = "This benchmark has not been run."
        return f"<!-- {name} -->\n{text}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", block, page.read_text(encoding="utf-8"), flags=re.DOTALL)


def chart(results: tables.Result, path: Path) -> None:
    """Speed beside error, one bar for each contender."""
    from matplotlib.figure import Figure

    races = [results["races"][name] for name in CHARTED]
    heights = [len(race["contenders"]) for race in races]
    figure = Figure((10, 1.2 + 0.27 * sum(heights) + 0.4 * len(races)), layout="constrained")
    axes = figure.subplots(len(races), 2, sharex="col", sharey="row", height_ratios=heights)
    for race, (speed, error) in zip(races, axes, strict=True):
        names, rows = list(race["contenders"]), list(race["contenders"].values())
        colours = ["#1f6fb4" if name == OURS else "#a0a6ad" for name in names]
        bars = speed.barh(names, [race["audio_seconds"] / row["seconds"] for row in rows], color=colours, log=True)
        speed.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
        errors = [0 if name == race["oracle"] else row["error"] for name, row in zip(names, rows, strict=True)]
        bars = error.barh(names, [max(value, 1e-13) for value in errors], color=colours, log=True)
        labels = [f"{value:.0e} {race['unit']}" if value else "oracle" for value in errors]
        error.bar_label(bars, labels, padding=3, fontsize=8)
        speed.set_title(race["work"], loc="left", fontsize=10)
        speed.invert_yaxis()
        for axis in (speed, error):
            axis.spines[["top", "right"]].set_visible(False)
    axes[-1, 0].set(xlabel="Seconds of audio per second (more is better)", xlim=(10, 1e6))
    axes[-1, 1].set(xlabel="Largest error (less is better)", xlim=(1e-13, 1e-1))
    figure.suptitle(tables.machine(results, "cpu"))
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), encoding="utf-8")
    if "--no-chart" not in sys.argv:  # The chart needs matplotlib.
        chart(stored("cpu"), ROOT / "docs/speed_and_error.png")
