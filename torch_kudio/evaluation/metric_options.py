"""An option that is given for a whole run, such as `silence_db`, and that only some of its metrics take."""

from collections.abc import Sequence
from typing import Any

from ..catalog.selection import measure
from ..catalog.signatures import parameters_of
from ..errors import InputError
from ..measures import Measure


def with_option(measures: Sequence[Measure], name: str, value: Any, only: Measure | None = None) -> tuple[Measure, ...]:
    """Set an option of each built-in metric that has it. With `only`, set it just for that metric's columns."""
    taking_it = [entry for entry in measures if entry.built_in and name in parameters_of(entry.function)]
    if only is not None:
        taking_it = [entry for entry in taking_it if entry.source == only.source]
        if not taking_it:
            raise InputError(f"{only.name} is not among the metrics, so {value!r} would not be used. Check --metrics.")
    if not taking_it:
        raise InputError(f"None of the metrics takes a {name}, so {value!r} would not be used. Check --metrics.")
    for entry in taking_it:
        if entry.options.get(name, value) != value:
            raise InputError(f"{entry.name} is given two values of {name}: {entry.options[name]!r} and {value!r}.")
    return tuple(measure(entry, **{name: value}) if entry in taking_it else entry for entry in measures)
