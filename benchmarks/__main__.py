"""Run the benchmarks of one device, and print or save their results. OMP_NUM_THREADS sets the threads (2)."""

import argparse
import json
import platform
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import torch

from . import compiled, counts, growth, harness, startup, tables
from .targets import targets

PACKAGES = "torch triton numba torchmetrics auraloss fast_bss_eval torch_stoi kudio pystoi mir_eval pesq lightning"
PACKAGES += " librosa pysptk museval speechmos onnxruntime visqol gammatone"


def hardware(device: torch.device) -> str:
    """The name of the card or the processor."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    name = names[0].partition(":")[2].strip() if names else platform.processor()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="races to run, or length, compiled, counts, files, startup")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--seconds", type=float, default=5, help="time for each race's rounds (default: 5)")
    parser.add_argument("--save", type=Path, help="a JSON file to write the results to, keeping its other entries")
    options = parser.parse_args()
    device = options.device
    warnings.filterwarnings("ignore", module="(?!torch_kudio)")

    results = json.loads(options.save.read_text()) if options.save and options.save.exists() else {"races": {}}
    providers = metadata.packages_distributions()
    versions = {name: metadata.version(providers[name][0]) for name in PACKAGES.split() if name in providers}
    about = {"hardware": hardware(device), "threads": torch.get_num_threads(), "versions": versions}
    # A peer that has been installed since does not outdate the stored results.
    stored = results | {"versions": versions | results.get("versions", {})}
    if any(stored.get(key, value) != value for key, value in about.items()):
        results = {"races": {}}  # One file never mixes machines.
    results |= about

    with tempfile.TemporaryDirectory() as scratch:
        races = targets(device, Path(scratch, "corpus"))
        others = {"length": lambda: growth.with_length(device), "compiled": lambda: compiled.beside_eager(device)}
        if device.type == "cpu":
            others["counts"] = counts.of_losses
            others["files"] = lambda: growth.with_files(Path(scratch, "files"))
            others["startup"] = lambda: startup.waits(Path(scratch, "startup"))
        if unknown := set(options.names) - {*races, *others}:
            parser.error(f"there is no {', '.join(sorted(unknown))}; choose from {', '.join([*races, *others])}")
        chosen = options.names or [*races, *others]

        def save() -> None:
            if options.save:
                options.save.write_text(json.dumps(results, indent=1) + "\n")

        built = {}
        for name in chosen:  # Whatever measures memory comes before the heap is kept.
            print(f"Measuring {name}", flush=True)
            if name in races:
                race = races[name].build()
                built[name] = race, harness.memory_of(race, device)
            else:
                results[name] = others[name]()
                save()
        harness.keep_heap()
        for name, (race, memory) in built.items():
            print(f"Timing {name}", flush=True)
            goals = {"speedup": races[name].speedup, "audio_per_second": races[name].audio_per_second}
            results["races"][name] = harness.run(race, device, options.seconds, memory) | goals
            save()
    print(f"\n{tables.markdown(results)}\n")
    if "counts" in results:
        print(f"Counted for a GPU, and not timed:\n\n{tables.counts_table(results['counts'])}\n")
    print(tables.verdicts(results))


if __name__ == "__main__":
    main()
