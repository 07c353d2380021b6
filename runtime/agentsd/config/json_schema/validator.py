"""The validator of answers: `jsonschema`'s, with formats checked, and patterns and decimals as the standard says."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from fractions import Fraction
from functools import partial
from importlib import import_module
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators

_regex = import_module("regex")  # Unlike `re`, it knows `\p{L}`, and can give up.
_MATCH_SECONDS = 1
_PATTERN_PART = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$")
_AS_IN_JAVASCRIPT = {"$": r"\Z", r"\d": "[0-9]"}

_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[a-z\d]([a-z\d-]{0,61}[a-z\d])?"
_IN_A_URI = r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\da-f]{2})*"
_IN_AN_IRI = r'[^\s<>"{}|\\^`]*'
# `jsonschema` passes any text as one of these, unless a further package is installed. It takes any `@` for an address.
_FORMATS = {
    "time": _TIME,
    "date-time": rf"(?P<day>\d{{4}}-\d\d-\d\d)T{_TIME}",
    "duration": r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?)",
    "hostname": rf"(?!.{{255}}){_LABEL}(\.{_LABEL})*\.?",
    "email": rf"[\w!#$%&'*+/=?^`{{|}}~-]+(\.[\w!#$%&'*+/=?^`{{|}}~-]+)*@{_LABEL}(\.{_LABEL})*",
    "idn-email": r"[^\s@]+@[^\s@]+",
    "uri": rf"[a-z][a-z\d+.-]*:{_IN_A_URI}",
    "uri-reference": _IN_A_URI,
    "iri": rf"[a-z][a-z\d+.-]*:{_IN_AN_IRI}",
    "iri-reference": _IN_AN_IRI,
}


def _compiled(pattern: str) -> Any:
    return _regex.compile(_PATTERN_PART.sub(lambda found: _AS_IN_JAVASCRIPT.get(found[0], found[0]), pattern))


def _has_form(form: str, value: object) -> bool:
    if not isinstance(value, str):
        return True
    found = re.fullmatch(form, value, re.ASCII | re.IGNORECASE)
    if found and (day := found.groupdict().get("day")):
        date.fromisoformat(day)
    return found is not None


def _pattern(validator: Any, pattern: str, value: object, _: object) -> Iterator[ValidationError]:
    try:
        if isinstance(value, str) and not _compiled(pattern).search(value, timeout=_MATCH_SECONDS, concurrent=True):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except TimeoutError:
        yield ValidationError(f"the pattern {pattern!r} takes too long to match")


def _multiple_of(validator: Any, step: float, value: object, _: object) -> Iterator[ValidationError]:
    """Checks `multipleOf` in decimal, since as a float 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _format_checker() -> FormatChecker:
    checker = FormatChecker(())
    checker.checkers = dict(Draft202012Validator.FORMAT_CHECKER.checkers)
    checks: dict[str, Callable[[object], bool]] = {name: partial(_has_form, form) for name, form in _FORMATS.items()}
    checks["regex"] = lambda value: not isinstance(value, str) or bool(_compiled(value))
    for name, check in checks.items():
        checker.checks(name, raises=(ValueError, _regex.error))(check)
    return checker


FORMAT_CHECKER = _format_checker()
_extend: Any = validators.extend
Validator = _extend(Draft202012Validator, {"pattern": _pattern, "multipleOf": _multiple_of})
