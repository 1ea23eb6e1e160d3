"""Which parameter of a user's function gets what. This is the one place that reads such a signature.

The table in docs/own-metrics.md states these rules for users.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from ..errors import InputError
from .signatures import name_of, parameters_of

_RATE_NAMES = ("sample_rate", "sampling_rate", "samplerate", "sr", "fs", "rate")
_REFERENCE_NAMES = ("reference", "ref", "target", "clean")
_OPTIONAL_REFERENCE_NAMES = ("tgt", "r", "y")  # With the default None, these count as the second parameter.
_ESTIMATE_NAMES = ("e", "output", "outputs")

# These count as words of a required parameter's name too, as in `ref_wav`, `y_pred` and `cleanSpeech`.
_REFERENCE_WORDS = (
    *_REFERENCE_NAMES,
    *("references", "refs", "targets", "tgt", "true", "truth", "gt", "hr"),
    *("original", "orig", "real", "natural", "label", "labels"),
)
_ESTIMATE_WORDS = (
    *("estimate", "estimates", "estimated", "est", "ests", "pred", "preds", "predicted", "prediction", "predictions"),
    *("enhanced", "degraded", "deg", "hat", "processed", "separated"),
    *("generated", "gen", "fake", "synthesized", "synthesised", "reconstructed", "recon"),
)
# A parameter such as `target_sr`, `wav_lens` or `mixture` hardly means the reference.
_OTHER_WORDS = (*_RATE_NAMES, "lengths", "length", "lens", "len", "mixture", "mix", "noisy", "text")

_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)


@dataclass
class Roles:
    """How to call a function. A role is "estimate", "reference", "sample_rate" or "lengths"."""

    function_name: str
    parameters: dict[str, str]  # The parameter's name, for each role that the function has.
    by_position: list[str]  # The roles that are passed by position, in order.
    needs_rate: bool  # Whether the parameter for the sample rate has no default.
    doubt: str  # A warning, if the names allow two readings.

    @property
    def takes_reference(self) -> bool:
        return "reference" in self.parameters

    def check_rate(self, sample_rate: int | None) -> None:
        """Refuse to go on without a sample rate that the function needs."""
        if sample_rate is None and self.needs_rate:
            name = self.parameters["sample_rate"]
            raise InputError(
                f"{self.function_name} needs the sample rate as {name}, and this call has none. Pass it to the call "
                f"if that takes one, or set it with functools.partial({self.function_name}, {name}=...)."
            )

    def arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The positional and the keyword arguments for these values by role. A value of None is not passed."""
        keywords = {}
        for role, name in self.parameters.items():
            if role not in self.by_position and values.get(role) is not None:
                keywords[name] = values[role]
        return [values[role] for role in self.by_position], keywords


def roles_of(function: Any, options: Mapping[str, Any] = {}, *, needs_reference: bool = False) -> Roles:
    """Read a function's signature. A parameter that `options` or a `functools.partial` sets has no role.

    With `needs_reference`, a second parameter whose default is None gets the reference whatever its name.
    """
    parameters = list(parameters_of(function).values())
    already_set = [*options, *(function.keywords if isinstance(function, functools.partial) else ())]
    free = [p for p in parameters if p.name not in already_set and p.kind != Parameter.VAR_KEYWORD]

    chosen: dict[str, Parameter] = {}
    for parameter in free:
        if parameter.name == "lengths":
            chosen["lengths"] = parameter
    rates = [parameter for parameter in free if _is_for_rate(parameter)]
    if rates:  # Of `f(wav, fs=16000, *, sr)`, the one with a default is the rate of a model.
        chosen["sample_rate"] = ([parameter for parameter in rates if _is_required(parameter)] or rates)[0]

    candidates = [parameter for parameter in free if parameter.name not in (*_RATE_NAMES, "lengths")]
    estimate, reference = _signals_among(candidates, needs_reference)
    doubt = ""
    if estimate is None and rates and _is_required(chosen["sample_rate"]):  # Super-resolution has `f(sr, hr)`.
        estimate = chosen.pop("sample_rate")
    elif estimate is None and reference is not None:
        estimate, reference = reference, None
        doubt = f"has only one signal, so {estimate.name} gets the estimate"
    elif estimate is not None and reference is not None and _has_two_readings(estimate, reference, free):
        doubt = f"gets the estimate as {estimate.name} and the reference as {reference.name}"
    elif estimate is not None and estimate.name in _OPTIONAL_REFERENCE_NAMES and free[0].name == "sr":
        doubt = f"gets the sample rate as sr and the estimate as {estimate.name}"
    if estimate is None:
        raise InputError(f"{name_of(function)} has no parameter for the estimate.")
    chosen["estimate"] = estimate
    if reference is not None:
        chosen["reference"] = reference

    if doubt:
        doubt = f"{name_of(function)} {doubt}. To leave no doubt, use the names estimate and reference."
    needs_rate = "sample_rate" in chosen and _is_required(chosen["sample_rate"])
    names = {role: parameter.name for role, parameter in chosen.items()}
    return Roles(name_of(function), names, _passed_by_position(parameters, names), needs_rate, doubt)


def _signals_among(candidates: list[Parameter], needs_reference: bool) -> tuple[Parameter | None, Parameter | None]:
    """The parameters for the estimate and the reference: first by their names, and then by their order."""
    required = [p for p in candidates if _is_required(p) and p.kind != Parameter.VAR_POSITIONAL]
    if len(required) >= 2:  # In `f(x, y, clean=None)`, the two signals can only be x and y.
        candidates = required
    reference = None
    for parameter in candidates:  # Of two that are named alike, the later is the reference.
        if _likeness_to_reference(parameter) >= max(_likeness_to_reference(reference), 1):
            reference = parameter
    others = [parameter for parameter in candidates if reference is None or parameter.name != reference.name]

    by_name = [parameter for parameter in others if _is_named_like_estimate(parameter)]
    in_order = [parameter for parameter in others if parameter.kind in _BY_POSITION and _may_be_signal(parameter)]
    if not by_name and not in_order:
        return None, reference
    estimate = (by_name or in_order)[0]
    if reference is not None:
        return estimate, reference
    if estimate.kind == Parameter.VAR_POSITIONAL:  # `f(*signals)` takes both.
        return estimate, estimate

    for parameter in in_order:
        if parameter.name != estimate.name:
            is_for_reference = _is_required(parameter) or needs_reference or parameter.name in _OPTIONAL_REFERENCE_NAMES
            return estimate, parameter if is_for_reference else None
    return estimate, None


def _has_two_readings(estimate: Parameter, reference: Parameter, parameters: list[Parameter]) -> bool:
    """Whether the function's author may have meant the two parameters otherwise."""
    likeness = _likeness_to_reference(reference)
    if likeness == 0 and _has_word(reference, _OTHER_WORDS):  # f(estimate, mixture)
        return True
    if likeness > 0 and likeness == _likeness_to_reference(estimate):  # f(clean, target)
        return True

    names = [parameter.name for parameter in parameters]
    if names.index(estimate.name) <= names.index(reference.name):
        return False
    # The reference stands first. One word of one name is too little to go by, as in f(student, teacher_pred).
    one_name_is_plain = likeness > 1 or estimate.name in (*_ESTIMATE_NAMES, *_ESTIMATE_WORDS)
    both_have_a_word = likeness > 0 and _is_named_like_estimate(estimate)
    one_extends_the_other = _words(reference) < _words(estimate)  # f(y, y_hat)
    return not (one_name_is_plain or both_have_a_word or one_extends_the_other)


def _passed_by_position(parameters: list[Parameter], names: dict[str, str]) -> list[str]:
    """The signals go by position where they can, since a decorator or a module's hooks may need that."""
    by_position: list[str] = []
    waiting = []  # Roles that go by keyword, unless a signal comes after them.
    for parameter in parameters:
        roles = [role for role, name in names.items() if name == parameter.name]
        is_signal = "estimate" in roles or "reference" in roles
        if not roles or parameter.kind not in _BY_POSITION or not (is_signal or _is_required(parameter)):
            break
        waiting += roles
        if is_signal or parameter.kind == Parameter.POSITIONAL_ONLY:
            by_position += waiting
            waiting = []
    return by_position


def _likeness_to_reference(parameter: Parameter | None) -> int:
    """How surely a parameter's name means the reference, from 0 to 3."""
    if parameter is None or not _may_be_signal(parameter):
        return 0
    if parameter.name in _REFERENCE_NAMES:
        return 3 if parameter.name in ("reference", "ref") else 2
    has_the_word = _has_word(parameter, _REFERENCE_WORDS) and not _has_word(
        parameter, (*_ESTIMATE_WORDS, *_OTHER_WORDS)
    )
    return int(has_the_word and _is_required(parameter))


def _is_named_like_estimate(parameter: Parameter) -> bool:
    has_the_word = _has_word(parameter, _ESTIMATE_WORDS) and not _has_word(parameter, _REFERENCE_WORDS)
    return _is_required(parameter) and (has_the_word or parameter.name in _ESTIMATE_NAMES)


def _is_for_rate(parameter: Parameter) -> bool:
    """A parameter such as `rate=0.5` is no sample rate."""
    is_another_rate = (
        parameter.name == "rate" and isinstance(parameter.default, (int, float)) and parameter.default < 1000
    )
    return parameter.name in _RATE_NAMES and not is_another_rate


def _may_be_signal(parameter: Parameter) -> bool:
    """A parameter such as `ref=1.0` is an option, whatever its name."""
    return _is_required(parameter) or parameter.default is None


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty


def _has_word(parameter: Parameter, words: tuple[str, ...]) -> bool:
    return any(word in words for word in _words(parameter))


def _words(parameter: Parameter) -> set[str]:
    """The words of a name in snake case or in camel case."""
    name = parameter.name
    if name != name.upper():
        name = "".join(["_" + letter if letter.isupper() else letter for letter in name])
    return set(name.lower().split("_"))
