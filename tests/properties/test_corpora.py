"""What holds for any corpus and any options of `evaluate`. Each seed makes a small corpus of its own."""

import csv
import random
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import torch_kudio as tk
from torch_kudio.catalog import OUTPUTS
from torch_kudio.evaluation import row_format

from ..support.corpora import corpus_fixture, noisy  # noqa: F401

pd = pytest.importorskip("pandas")
pytestmark = [pytest.mark.usefixtures("corpus"), pytest.mark.filterwarnings("ignore::torch_kudio.KudioWarning")]

RATE = 2000
SYSTEMS = ("base", "a", "b", "c")
PARTS = ("vocals", "drums", "bass")
STEM_SETS = (PARTS, ("vocals", "accompaniment"), ("vocals",), ("drums", "bass"), (*PARTS, "accompaniment"))


def random_corpus(chance, layout):
    """References and systems as dicts of stereo arrays. Some are late, weak, silent in part or missing."""
    generator = np.random.default_rng(chance.getrandbits(32))
    references = {}
    for index in range(chance.randint(3, 5)):
        sources = generator.standard_normal((3, 2, chance.randint(3, 4) * RATE)).astype(np.float32)
        sources[chance.randrange(3), :, :RATE] *= chance.choice([0, 1])
        references[f"file{index}"] = sources

    def arranged(sources, stems):
        if layout == "stems":
            named = dict(zip(PARTS, sources, strict=True)) | {"accompaniment": sources[1:].sum(0)}
            return {stem: named[stem] for stem in stems}
        return sources if layout == "permute" else sources[0]

    systems = {}
    for system in SYSTEMS:
        usual_delay = chance.choice([0, 40])
        stems = chance.choice(STEM_SETS)
        systems[system] = {}
        for name, sources in references.items():
            delay = usual_delay if chance.random() < 0.8 else 300
            estimate = np.roll(noisy(sources, chance.choice([-8, 5, 15]), chance.getrandbits(16)), delay, -1)
            if name == "file0" or chance.random() < 0.9:
                systems[system][name] = arranged(estimate, stems)
    return {name: arranged(sources, PARTS) for name, sources in references.items()}, systems


def random_options(chance):
    channels = chance.choice([{}, {"mono": True}, {"channel": 0}, {"channel": 1}])
    rate = chance.choice([{}, {}, {"resample_to": RATE // 2}]) if find_spec("torchaudio") else {}
    return channels | rate | chance.choice([{}, {"align": True}, {"align": True, "min_correlation": 0.9}])


def shuffled(chance, files):
    return dict(chance.sample(list(files.items()), len(files)))


@pytest.mark.parametrize("seed", range(30))
def test_a_system_s_numbers_depend_neither_on_other_systems_nor_on_the_order(seed):
    chance = random.Random(seed)
    layout = ("files", "permute", "stems")[seed % 3]
    references, systems = random_corpus(chance, layout)
    metrics = ["csdr", "usdr"] if layout == "stems" else ["snr", "si_sdr"]
    options = random_options(chance) | {"permute": layout == "permute", "stems": layout == "stems"}
    baseline = "mixture" if layout == "stems" and seed % 2 else "base"
    options |= {"baseline": baseline, "metrics": metrics, "resume": chance.choice([None, "kept"])}
    if layout == "stems" and chance.random() < 0.3:
        options["stem"] = "drums=drums+bass"
    known_delays = {name: 40 for name in SYSTEMS if chance.random() < 0.25}

    def run(references, names):
        chosen = {name: shuffled(chance, systems[name]) for name in names}
        delay = {name: known_delays[name] for name in names if name in known_delays}
        return tk.evaluate(references, chosen, sample_rate=RATE, delay=delay, **options)

    def of_a(report):
        """Each score of the system `a`, and its gain over the baseline on the same file."""
        numbers = {}
        for key, column in report._arrays.columns.items():
            for row in column.rows:
                if row.system == "a":
                    numbers[key, row.name] = row.scores[column.output.name]
                    numbers[key, row.name, "gain"] = column.differences.get(row)
        return numbers

    alone = run(references, ["a"] if baseline == "mixture" else ["base", "a"])
    among_others = run(shuffled(chance, references), chance.sample(SYSTEMS, len(SYSTEMS)))
    assert len(of_a(alone)) >= 4
    assert of_a(among_others) == pytest.approx(of_a(alone), abs=1e-3)
    if among_others.failed == 0:  # The summaries then cover the same files too.
        gains = [f"{metric}_diff" for metric in metrics]
        expected = alone.summary.query("system == 'a'")[gains].sort_index().drop("average", errors="ignore")
        pd.testing.assert_frame_equal(among_others.summary.loc[expected.index, gains], expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(16))
def test_numbers_are_pooled_or_subtracted_only_if_made_alike(seed):
    chance = random.Random(seed)
    references, systems = random_corpus(chance, "files")

    def random_way():
        metric = chance.choice(["sdr(filter_length=4)", "sdr(filter_length=8)"])
        return random_options(chance) | {"metrics": metric}

    first_way = random_way()
    second_way = first_way if seed % 3 == 0 else random_way()
    form = chance.choice(["csv", "json"])

    def saved(name, system, way, ids):
        estimates = {file: systems[system].get(file, references[file]) for file in ids}
        report = tk.evaluate({file: references[file] for file in ids}, {system: estimates}, sample_rate=RATE, **way)
        getattr(report, f"to_{form}")(f"{name}.{form}")
        return f"{name}.{form}", report.per_file.set_index("id")

    ids = list(references)
    first_path, first = saved("first", "a", first_way, ids)
    second_path, second = saved("second", "b", second_way, ids)
    differences = tk.Report.load(first_path, second_path, baseline="a").summary.loc["b"].filter(regex="_diff$")
    if first_way == second_way:
        comparable = first["sdr"] < 80
        for one, other in ((first, second), (second, first)):
            if "unshifted" in one:
                comparable &= ~(one["unshifted"].fillna(False) & (other["delay"] != 0))
        expected = (second["sdr"] - first["sdr"])[comparable].mean()
        assert differences.tolist() == pytest.approx([expected], nan_ok=True)
    else:
        assert len(differences) == 2 and differences.isna().all()

    halves = saved("start", "a", first_way, ids[:1])[0], saved("end", "a", second_way, ids[1:])[0]
    counts = tk.Report.load(*halves).summary.loc["a"].filter(regex="_files$").tolist()
    assert sorted(counts) == ([len(ids)] if first_way == second_way else [1, len(ids) - 1])


NAMES = ["snr", "si_sdr", "level", "pesq", "text", "source", "topic", *row_format.LEADING_COLUMNS[2:], "system"]
NAMES += [*row_format.DETAIL_COLUMNS, "wer_words", "manifest_snr"]
NAMES.remove("estimate_path")  # In a manifest, that is a system.
SUFFIXES = ["", "", "_method", "_transcript", "_diff", "_path", *row_format.SUFFIXES]
VALUES = [
    "low",
    "7.5",
    "mean",
    "median, lower is better",
    "text",
    "defaults",
    "aligned",
    "True",
    "NaN",
    "=1+1",
    "",
    "ok",
]


@pytest.mark.parametrize("seed", range(30))
def test_nothing_in_a_manifest_or_a_file_name_changes_what_our_columns_mean(seed):
    chance = random.Random(seed)
    names = chance.sample(NAMES, 5)
    labels = sorted({name + chance.choice(SUFFIXES) for name in names * 3})
    field = chance.choice([name for name in [*NAMES, *OUTPUTS] if name not in (*labels, "source")])
    lines = []
    for index, word in enumerate(chance.sample(["average", "id", "status", "mixture", "NaN", "a; b", "=x"], 4)):
        Path(f"good/u{index}.wav").rename(f"good/{word}.wav")
        files = [word, f"clean/u{index}.wav", f"good/{word}.wav", f"noisy/u{index}.wav"]
        lines.append([*files, *chance.choices(VALUES, k=len(labels))])

    def report_of(columns, **options):
        header = ["id", "reference", "estimate", "noisy", *labels]
        with open("m.csv", "w", newline="") as file:
            csv.writer(file).writerows(line[:columns] for line in [header, *lines])
        level = tk.measure(lambda estimate: estimate.std(-1), "level", maximize=False)
        return tk.evaluate("m.csv", metrics=["snr", "si_sdr", level], align=seed % 2 == 0, **options)

    plain = report_of(4)
    labelled = report_of(None, pattern=f"good/{{{field}}}")
    labelled.to_csv("r.csv")
    labelled.to_json("r.json")
    for report in (labelled, tk.Report.load("r.csv", baseline="noisy"), tk.Report.load("r.json")):
        assert report.table() == plain.table()
        assert report.groups == labelled.groups and len(report.groups) == len(labels) + 1
        pd.testing.assert_frame_equal(report.per_file.drop(columns=report.groups), plain.per_file)
        assert report.per_file[report.groups[:-1]].to_numpy().tolist() == [line[4:] for line in lines] * 2
