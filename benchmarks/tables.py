"""Benchmark results as Markdown, for the terminal and the docs.

A race times one task in torch_kudio ("ours") and in the other implementations of it (its "peers").
"""

from typing import Any

from .counts import targets_of
from .harness import OURS

Result = dict[str, Any]
RACE_COLUMNS = ("Task", "Implementation", "Time", "Peak memory", "Largest error", "Speed-up")


def fastest_peer(race: Result) -> str | None:
    """The name of the fastest implementation that ours is compared with, or None if no other one ran."""
    times = {name: row["seconds"] for name, row in race["contenders"].items() if name not in (OURS, *race["floors"])}
    return min(times, key=times.__getitem__, default=None)


def reached(race: Result) -> tuple[float | None, float]:
    """Our speed-up over the fastest peer (None without a peer), and our seconds of audio per second."""
    peer, seconds = fastest_peer(race), race["contenders"][OURS]["seconds"]
    speedup = None if peer is None else race["contenders"][peer]["seconds"] / seconds
    return speedup, race["audio_seconds"] / seconds


def machine(results: Result, device: str) -> str:
    """The hardware that was measured, with the number of threads if it is a CPU."""
    if device == "cpu":
        return f"{results['hardware']}, {results['threads']} threads"
    return results["hardware"]


def headline_table(races: list[Result]) -> str:
    """A short table with one row for each race: our time, and how it compares with the fastest peer."""
    rows = []
    for race in races:
        our_time = _time(race["contenders"][OURS]["seconds"])
        rows.append([race["work"], our_time, fastest_peer(race) or "", _speed(race)])
    return table(("Task", "Time", "Compared with", "Speed-up"), rows)


def race_rows(race: Result) -> list[list[str]]:
    """One row for each implementation. Ours comes first, and has the name of the task and the speed-up."""
    rows = []
    for name, row in race["contenders"].items():
        error = "oracle" if name == race["oracle"] else _error(row["error"], race["unit"])
        cells = [name, _time(row["seconds"]), _memory(row["memory"]), error]
        rows.append([race["work"], *cells, _speed(race)] if name == OURS else ["", *cells, ""])
    return rows


def verdicts(results: Result) -> str:
    """A table that says whether each race met its target."""
    rows = []
    for name, race in results["races"].items():
        for value, target in zip(reached(race), (race["speedup"], race["audio_per_second"]), strict=True):
            if value and target:
                rows.append([name, f"{value:,.2f}", f"{target:,.2f}", "met" if value >= target else "missed"])
    if "counts" in results:
        for name, value, most in targets_of(results["counts"]):
            rows.append([name, f"{value:,.2f}", f"at most {most:,.2f}", "met" if value <= most else "missed"])
    return table(("Race", "Reached", "Target", ""), rows)


def markdown(results: Result) -> str:
    """Everything in a results file: the machine, then a section for each kind of benchmark that was run."""
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [f"Measured on {results['hardware']}, {results['threads']} threads, with {versions}."]
    sections = {
        "races": _races_section,
        "length": _length_section,
        "compiled": _compiled_section,
        "files": _files_section,
        "startup": _startup_section,
    }
    for key, section in sections.items():
        if results.get(key):
            parts += section(results[key])
    return "\n\n".join(parts)


def table(columns: tuple[str, ...], rows: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def counts_table(counts: list[Result]) -> str:
    """What each loss would cost on a GPU."""
    rows = []
    for row in counts:
        costs = [f"{row['launches']:,}", f"{row['moved'] / 1e9:.2f} GB", _memory(row["memory"]), str(row["waits"])]
        rows.append([row["work"] if row["implementation"] == OURS else "", row["implementation"], *costs])
    return table(("Loss", "Implementation", "Launches", "Bytes moved", "Peak memory", "Waits"), rows)


def _races_section(races: dict[str, Result]) -> list[str]:
    rows = [row for race in races.values() for row in race_rows(race)]
    return ["### Compared with other libraries", table(RACE_COLUMNS, rows)]


def _length_section(measurements: list[Result]) -> list[str]:
    durations = sorted({entry["minutes"] for entry in measurements})
    cells_by_task: dict[str, list[str]] = {}
    for entry in measurements:
        cells_by_task.setdefault(entry["work"], []).append(_time_and_memory(entry["seconds"], entry["memory"]))
    rows = [[task, *cells, *[""] * (len(durations) - len(cells))] for task, cells in cells_by_task.items()]
    return [
        "### Long recordings",
        "Each cell gives the time and the peak memory for a single recording at 48 kHz.",
        table(("Task", *(f"{minutes} min" for minutes in durations)), rows),
    ]


def _compiled_section(measurements: list[Result]) -> list[str]:
    rows = [
        [entry["work"], _time_and_memory(*entry["eager"]), _time_and_memory(*entry["compiled"])]
        for entry in measurements
    ]
    return [
        "### Losses under `torch.compile`",
        "Each cell gives the time and the peak memory of a loss and its gradient on 32 x 4 s.\n"
        'The losses named after "like" are computed in the same way, and were not timed separately.',
        table(("Loss", "Eager", "Under `torch.compile`"), rows),
    ]


def _files_section(measurements: list[Result]) -> list[str]:
    rows = [[f"{entry['files']:,}", _memory(entry["memory"])] for entry in measurements]
    return [
        "### Large test sets",
        "A new process scores files of 2 to 4 s on SI-SDR, STOI and SDR with `tk.evaluate`.",
        table(("Files", "Peak memory of the whole process"), rows),
    ]


def _startup_section(measurements: list[Result]) -> list[str]:
    rows = [
        [entry["work"], _time(entry["cold"]), _time(entry["warm"]), f"{entry['cold'] / entry['warm']:.1f}"]
        for entry in measurements
    ]
    return [
        "### Start-up time",
        "Each task runs in a new process, first with an empty kernel cache and then with the cache that this run left.",
        table(("Task", "Empty kernel cache", "Filled kernel cache", "Ratio"), rows),
    ]


def _speed(race: Result) -> str:
    """Our speed-up in bold or, if no peer ran, our throughput."""
    speedup, audio_per_second = reached(race)
    if speedup is None:
        return f"**{audio_per_second:,.0f} s of audio/s**"
    return f"**{speedup:,.0f}x**" if speedup >= 100 else f"**{speedup:.3g}x**"


def _error(error: float | None, unit: str) -> str:
    if error is None:
        return ""
    number = "0" if error == 0 else f"{error:.0e}"
    return f"{number} {unit}".strip()


def _time_and_memory(seconds: float, size: int | None) -> str:
    return f"{_time(seconds)}, {_memory(size)}"


def _time(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def _memory(size: int | None) -> str:
    return "" if size is None else f"{size / 1e6:,.{1 if size < 1e7 else 0}f} MB"
