"""Results as Markdown, for the terminal and the docs."""

from typing import Any

from .harness import OURS

Result = dict[str, Any]
RACE_COLUMNS = ("Work", "Contender", "Time", "Peak memory", "Largest error", "Speed-up")


def fastest_peer(race: Result) -> str | None:
    """Its name, if a peer ran."""
    times = {name: row["seconds"] for name, row in race["contenders"].items() if name not in (OURS, *race["floors"])}
    return min(times, key=times.__getitem__, default=None)


def reached(race: Result) -> tuple[float | None, float]:
    """The speed-up over the fastest peer, and the seconds of audio per second."""
    peer, seconds = fastest_peer(race), race["contenders"][OURS]["seconds"]
    return peer and race["contenders"][peer]["seconds"] / seconds, race["audio_seconds"] / seconds


def race_rows(race: Result) -> list[list[str]]:
    """One row for each contender, ours first."""
    (factor, rate), rows = reached(race), []
    speed = f"{rate:,.0f} s of audio/s" if factor is None else f"{factor:,.0f}x" if factor >= 100 else f"{factor:.3g}x"
    for name, row in race["contenders"].items():
        error = "" if row["error"] is None else f"{row['error']:.0e} {race['unit']}".strip().replace("0e+00", "0")
        cells = [name, _time(row["seconds"]), _memory(row["memory"]), "oracle" if name == race["oracle"] else error]
        rows.append([race["work"], *cells, f"**{speed}**"] if name == OURS else ["", *cells, ""])
    return rows


def verdicts(results: Result) -> str:
    """Each race against its target."""
    rows = []
    for name, race in results["races"].items():
        for value, target in zip(reached(race), (race["speedup"], race["audio_per_second"]), strict=True):
            if value and target:
                rows.append([name, f"{value:,.2f}", f"{target:,.2f}", "met" if value >= target else "missed"])
    return table(("Race", "Reached", "Target", ""), rows)


def markdown(results: Result) -> str:
    """All that a results file holds."""
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [f"{results['hardware']}, {results['threads']} threads. {versions}."]
    if results["races"]:
        parts.append(table(RACE_COLUMNS, [row for race in results["races"].values() for row in race_rows(race)]))
    if lengths := results.get("length"):
        minutes = sorted({row["minutes"] for row in lengths})
        cells: dict[str, list[str]] = {}
        for row in lengths:
            cell = f"{_time(row['seconds'])}, {_memory(row['memory'])}"
            cells.setdefault(row["work"], [row["work"]]).append(cell)
        parts.append(table(("One item at 48 kHz", *(f"{count} min" for count in minutes)), list(cells.values())))
    if compiled := results.get("compiled"):
        rows = [
            [row["work"], *(f"{_time(row[how][0])}, {_memory(row[how][1])}" for how in ("eager", "compiled"))]
            for row in compiled
        ]
        parts.append(table(("Loss and gradient, 32 x 4 s", "Eager", "Under `torch.compile`"), rows))
    if files := results.get("files"):
        rows = [[f"{row['files']:,}", _memory(row["memory"])] for row in files]
        parts.append(table(("Files scored on SI-SDR, STOI and SDR", "Peak memory of the process"), rows))
    if waits := results.get("startup"):
        rows = [
            [row["work"], _time(row["cold"]), _time(row["warm"]), f"{row['cold'] / row['warm']:.1f}"] for row in waits
        ]
        parts.append(table(("In a fresh process", "Empty kernel cache", "Warm cache", "Ratio"), rows))
    return "\n\n".join(parts)


def table(columns: tuple[str, ...], rows: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def _memory(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:,.{1 if size < 1e7 else 0}f} MB"
