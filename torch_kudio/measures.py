"""What the layers above the formulas know of a metric. Nothing here imports torch, so saved results can use it."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

Summary: TypeAlias = Literal["mean", "median", "sum", "pooled", "average", "count", "text"]

_REFERENCES = ("reference", "ref", "target", "clean", "tgt", "r", "y")
_imported = functools.cache(pkgutil.resolve_name)


@dataclass(frozen=True)
class Output:
    """One column of results."""

    name: str
    label: str  # As papers print it.
    unit: str = ""
    maximize: bool | None = True  # None if that is not known.
    decimals: int | None = 2  # None for as many as its size needs.
    summary: Summary = "mean"  # Over items. A count or a text stays with its item, and is in no table.
    parts: tuple[
        str, ...
    ] = ()  # Other outputs: the numerator and denominator that are pooled, or the stems to average.
    absent_is_best: bool = False  # True of EPS, which has no value for an estimate that mutes nothing.
    key: str = ""  # Its place in a result with several fields.

    @property
    def heading(self) -> str:
        """The label with its unit."""
        return f"{self.label} ({self.unit})".replace(") (", ", ") if self.unit else self.label

    @property
    def summarised(self) -> bool:
        """Whether it stands in tables and logs."""
        return self.summary not in ("count", "text")

    def renamed(self, rename: Callable[[str], str]) -> "Output":
        """The same under another name, as are its parts."""
        return replace(self, name=rename(self.name), parts=tuple(map(rename, self.parts)))


@dataclass(frozen=True, eq=False)
class Measure:
    """A metric with its options and its columns. `torch_kudio.measure` makes one."""

    name: str
    source: Callable[..., Any] | str  # The function or, for a built-in one, where it is: "module:name".
    outputs: tuple[Output, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    against: Literal["reference", "text"] | None = "reference"
    axes: int = 0  # Before time, that it needs whole: 1 for sources, 2 for stems and channels.
    whole: bool = False  # Whether it takes signals of unequal lengths uncut.
    start: str | None = None  # A function of `starts`, for work that is shared within a call or runs in the pool.
    waits: bool = False  # Whether it runs in the pool, and so should start first.
    rate_as: str = "sample_rate"  # The argument that gets the sample rate: a frame_length is then 1 s.
    extra: str | None = None  # Of the package, that it cannot run without.
    skipped: str = "too little in the reference"  # Why an item with a sounding reference may have no score.
    muted: float | None = None  # The score of a muted estimate, where that is a constant.

    @property
    def function(self) -> Callable[..., Any]:
        """What computes it."""
        return _imported(self.source) if isinstance(self.source, str) else self.source

    @property
    def built_in(self) -> bool:
        """Whether it is one of the package's."""
        return isinstance(self.source, str)

    def renamed(self, name: str) -> "Measure":
        """The same under another name, with which its columns start."""
        outputs = (output.renamed(lambda old: name + old.removeprefix(self.name)) for output in self.outputs)
        return replace(self, name=name, outputs=tuple(outputs))

    def columns(self, result: Mapping[str, Any]) -> list[Output]:
        """The outputs of a result by key. A user's function says only in its result which it has."""
        if self.built_in or list(result) == [""]:
            return list(self.outputs)
        (one,) = self.outputs
        space = "_" if one.label == one.name else " "
        return [replace(one, name=f"{one.name}_{key}", label=f"{one.label}{space}{key}", key=key) for key in result]


def name_of(function: Any) -> str:
    """What a function, a partial one or a callable object goes by."""
    if isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """A callable's parameters, which for a module are those of its `forward`."""
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:  # A function in C, such as torch.dist.
        return {"signals": inspect.Parameter("signals", inspect.Parameter.VAR_POSITIONAL)}


def takes_reference(function: Any, options: Mapping[str, Any]) -> bool:
    """Whether a function has a place for the reference: one that is named like it, or a required second argument."""
    places = [p for p in parameters_of(function).values() if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
    if reference_keyword(function, options) or any(place.kind == place.VAR_POSITIONAL for place in places[:2]):
        return True
    if len(places) < 2 or places[1].name in ("sample_rate", "lengths", *options):
        return False
    return places[1].default is places[1].empty or places[1].name in _REFERENCES


def reference_keyword(function: Any, options: Mapping[str, Any]) -> str | None:
    """The name under which a function takes the reference, if that is not as its second argument."""
    later = [*parameters_of(function).values()][1:]
    second = later[0] if later and later[0].kind != later[0].KEYWORD_ONLY else None
    if (
        second
        and second.name not in ("sample_rate", "lengths")
        and (second.default is second.empty or second.name in _REFERENCES)
    ):
        return None
    return next((p.name for p in later if p.name in _REFERENCES[:4] and p.name not in options), None)
