"""One system's result on one file. `row_format.py` says how it is written to CSV and JSON."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..catalog import OUTPUTS
from ..measures import Output

PATH_SEPARATOR = " | "  # Between the files of one row, such as those of its sources.
TEST_SET = "test_set"  # The label that `show NAME=PATH` adds.
AFTER_TEST_SET = ": "  # The id of such a row starts with its test set and this, since two sets may use the same ids.
NO_CLEAR_DELAY = "no clear delay, so scored without a shift"


@dataclass(eq=False)
class Row:
    """The scores of one system on one file, or on one of its stems or sources, and all that is known about them.

    Attributes:
        system: The system's name.
        id: The file's name.
        source: The stem or source, if each has its own row.
        status: "ok", "skipped" if no metric applies, or "failed".
        reasons: Why the row has failed, or why a metric has skipped it.
        notes: What else a reader should know, such as that the sample rate was converted.
        scores: Scores and counts by the names of their outputs. One that is missing was skipped or has failed.
        texts: The same for texts, such as a transcript.
        outputs: What those names stand for, wherever the catalog does not say so: a user's metric, or the kind of PESQ.
            A row thus means the same in any results that it is copied to.
        scored_with: The options behind each score, as `scored_with.py` words them. Older results have none.
        labels: Its values in the user's own columns of a manifest. `Report.groups` names those columns.
        by_source: If the row covers several sources, each one's own value of a score or of `delay_ms`, by that name.
            The page shows these. JSON keeps them, and CSV does not.
        advice: What the user could do about a note. The run makes hints of it, and it is not saved.
        clear_delays, weak_delays: With `align`, the delays of its sources that were trusted, and those that were found
            but left. The run compares them with its other rows', and they are not saved.

    The other attributes are the details that docs/results.md lists. They are None where they do not apply.
    """

    system: str
    id: str
    source: str | None = None
    status: Literal["ok", "skipped", "failed"] = "ok"
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, Output] = field(default_factory=dict)
    scored_with: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    by_source: dict[str, list[float | None]] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    clear_delays: list[int] = field(default_factory=list)
    weak_delays: list[int] = field(default_factory=list)

    delay: int | None = None
    delay_ms: float | None = None
    correlation: float | None = None
    inverted: bool | None = None
    unshifted: bool | None = None
    permutation: str | None = None
    stem_group: str | None = None
    sample_rate: int | None = None
    seconds: float | None = None
    segment_start: float | None = None
    estimate_path: str | None = None
    reference_path: str | None = None

    @property
    def name(self) -> str:
        """The file, or the track and its stem, as messages name it."""
        return f"{self.id}/{self.source}" if self.source else self.id

    @property
    def test_set(self) -> str:
        """The name that its results were loaded under, if any. A manifest's column `test_set` is only a label."""
        return named_test_set(self.id, self.labels)

    @property
    def file_and_source(self) -> tuple[str, str | None]:
        """What the rows of different systems share if they can be compared."""
        return self.id, self.source

    @property
    def reason(self) -> str:
        """All reasons as one text."""
        return "; ".join(self.reasons)

    def output(self, name: str) -> Output:
        """What one of its scores or texts is."""
        return self.outputs.get(name) or default_output(name)

    def text_about(self, score: str, key: str) -> str | None:
        """A text that explains a score, such as the "method" of WER."""
        for name, text in self.texts.items():
            output = self.output(name)
            if output.explains(score) and output.key == key:
                return text
        return None

    def texts_of(self, key: str) -> list[str]:
        """Its distinct texts of one sort, such as "transcript", whichever scores they explain."""
        return list(dict.fromkeys(text for name, text in self.texts.items() if self.output(name).key == key))

    def of_source(self, name: str, source: int) -> float | None:
        """One source's value in `by_source`, if it has one."""
        values = self.by_source.get(name, [])
        return values[source] if source < len(values) else None

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def add_reason(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.append(reason)

    def fail(self, reason: str) -> None:
        self.status = "failed"
        self.add_reason(reason)


def named_test_set(id: str, labels: Mapping[str, str]) -> str:
    """The label `test_set` if the id starts with it, and otherwise an empty text."""
    name = labels.get(TEST_SET, "")
    starts = (name + AFTER_TEST_SET, name + AFTER_TEST_SET.replace(" ", "\N{NO-BREAK SPACE}"))  # Some editors swap it.
    return name if id.startswith(starts) else ""


def default_output(name: str) -> Output:
    """What a name stands for if no row says: the catalog's output, or else a mean of unknown direction."""
    return OUTPUTS.get(name) or Output(name, label=name, maximize=None, decimals=None)


def output_in(rows: Iterable[Row], name: str) -> Output:
    """What a name stands for in some rows. The first that says decides, though their headings may differ."""
    for row in rows:
        if name in row.outputs:
            return row.outputs[name]
    return default_output(name)
