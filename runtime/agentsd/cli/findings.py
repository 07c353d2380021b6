"""What `agentsd test` has found, for a terminal, a pull request and a CI system."""

import html
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from agentsd.history.evidence import figures_line
from agentsd.util.text import for_terminal, one_line

STATES = {"passed": ("passed", "green"), "failed": ("FAILED", "red"), "error": ("COULD NOT CHECK", "yellow")}
_VERDICT_COLORS = {"better": "green", "worse": "red", "unclear": "yellow"}
_IN_TERMINAL, _IN_MARKDOWN = 3, 20  # of the fixed cases, and of the broken
_MOST_VALUES_SHOWN = 12


@dataclass
class Findings:
    """The results of all agents."""

    against: str | None
    results: list[dict[str, Any]] = field(default_factory=list)
    evals: list[Any] = field(default_factory=list)
    not_compared: list[dict[str, Any]] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        """How many checks are in each state."""
        return {state: sum(each["state"] == state for each in self.results) for state in STATES}

    @property
    def ok(self) -> bool:
        """True if every check has passed, and no eval is worse, is empty, or has a case that could not be checked."""
        return all(each["state"] == "passed" for each in (*self.results, *map(_as_result, self.evals)))

    def as_json(self) -> dict[str, Any]:
        """All of it, as JSON data."""
        found = {"ok": self.ok, "results": self.results}
        if self.against is None:
            return found
        skipped = {each["agent"]: each["reason"] for each in self.not_compared if each["has_cases"]}
        without = [each["agent"] for each in self.not_compared if not each["has_cases"]]
        return found | {"evals": self.evals, "without_cases": without, "not_compared": skipped}

    def as_junit(self) -> bytes:
        """A test case for each check and each eval."""
        results = [*self.results, *map(_as_result, self.evals)]
        failures, errors = (str(sum(each["state"] == state for each in results)) for state in ("failed", "error"))
        totals = {"tests": str(len(results)), "failures": failures, "errors": errors}
        root = ElementTree.Element("testsuites", totals)
        suite = ElementTree.SubElement(root, "testsuite", {"name": "agentsd", **totals})
        for each in results:
            case = ElementTree.SubElement(
                suite, "testcase", classname=each["agent"], name=each["check"], time=str(each["seconds"])
            )
            if each["state"] != "passed":
                message = re.sub("[\ufffe\uffff]", "", for_terminal(each["reason"]))  # XML has no way to hold these.
                ElementTree.SubElement(case, "failure" if each["state"] == "failed" else "error", message=message)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))

    def as_markdown(self) -> str:
        """A summary for a pull request. What users and models wrote stays text in it."""
        return "\n\n".join(self._blocks())

    def _blocks(self) -> Iterator[str]:
        yield f"## Agents, against {_code(self.against)}" if self.against else "## Agents"
        if self.evals:
            header = ["agent", "eval", "verdict", "before", "after", "fixed", "broken", "p", "cost", "seconds a case"]
            yield _table(header, [_figures_row(each) for each in self.evals])
        for each in self.evals:
            name = _code(f"{each['agent']}: {each['name']}")
            if each["why_unchecked"]:
                yield f"{name}: **could not check** {each['unchecked']} cases: {_code(each['why_unchecked'])}"
            for change in ("broken", "fixed"):
                if shown := _differences(each, change, _IN_MARKDOWN):
                    more = f", of which {len(shown)} are shown" * (len(shown) < len(each[change]))
                    rows = [[_code(it[key]) for key in ("id", "input", "reply_before", "reply")] for it in shown]
                    yield f"<details><summary>{name}: {len(each[change])} {change}{more}</summary>"
                    yield from (_table(["case", "input", "before", "after"], rows), "</details>")
        for each in self.not_compared:
            if each["has_cases"]:
                yield f"{_code(each['agent'])} is not compared: {_code(each['reason'])}."
        if without := [_code(each["agent"]) for each in self.not_compared if not each["has_cases"]]:
            yield f"These agents have no cases: {', '.join(without)}."
        yield "Checks: {passed} passed, {failed} failed, {error} could not be checked.".format(**self.counts)
        if failed := [each for each in self.results if each["state"] != "passed"]:
            rows = [
                [_code(it["agent"]), _code(it["check"]), STATES[it["state"]][0], _code(it["reason"])] for it in failed
            ]
            yield _table(["agent", "check", "result", "why"], rows)


def show_eval(found: Mapping[str, Any], show: Callable[[str, Any], None]) -> None:
    """Prints an eval's figures, and the first of the cases that differ."""
    show(f"  {figures_line(found)}", _VERDICT_COLORS[found["verdict"]])
    if found["why_unchecked"]:
        show(f"    COULD NOT CHECK: {found['why_unchecked']}", "yellow")
    if found["unchecked"] == found["cases"]:
        return
    show(f"    cost {_change(found, 'cost')}, seconds a case {_change(found, 'latency')}", None)
    for label, values in found["labels"].items():
        if len(values) <= _MOST_VALUES_SHOWN:
            each = (f"{value} {it['passed_before']} -> {it['passed']} of {it['cases']}" for value, it in values.items())
            show("    " + one_line(f"by {label}: {', '.join(each)}", 800), None)
    for change in ("broken", "fixed"):
        for it in _differences(found, change, _IN_TERMINAL):
            said, before, after = (repr(one_line(it[key], 60)) for key in ("input", "reply_before", "reply"))
            show(f"    {change} {one_line(it['id'], 60)} {said}: {before} -> {after}", None)
    for it in found["failing"][:_IN_TERMINAL]:
        show(f"    both fail {one_line(it['id'], 60)} {one_line(it['input'], 60)!r}: {one_line(it['reason'])}", None)


def _differences(found: Mapping[str, Any], change: str, most: int) -> list[Any]:
    return [each for each in found["differences"] if each["change"] == change][:most]


def _as_result(found: Mapping[str, Any]) -> dict[str, Any]:
    is_unchecked = found["unchecked"] or not found["cases"]
    state = "failed" if found["verdict"] == "worse" else "error" if is_unchecked else "passed"
    reason, seconds = f"{figures_line(found)} {found['why_unchecked']}".strip(), found["latency"] * found["cases"]
    return {
        "agent": found["agent"],
        "check": found["name"],
        "state": state,
        "reason": reason,
        "seconds": round(seconds, 3),
    }


def _change(found: Mapping[str, Any], key: str) -> str:
    return " -> ".join("unknown" if it is None else f"{it:.4g}" for it in (found[f"{key}_before"], found[key]))


def _figures_row(found: Mapping[str, Any]) -> list[str]:
    names = [_code(found["agent"]), _code(found["name"]), f"**{found['verdict']}**"]
    if found["unchecked"] == found["cases"]:
        return [*names[:2], "**could not check**", *[""] * 7]
    passed = [f"{found[key]} of {found['cases'] - found['unchecked']}" for key in ("passed_before", "passed")]
    moved = [str(len(found[key])) for key in ("fixed", "broken")]
    return [*names, *passed, *moved, f"{found['p']:.2g}", _change(found, "cost"), _change(found, "latency")]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _code(text: str) -> str:
    """Text that can be no markup, link or mention. Markdown is read inside HTML too, so its signs are escaped."""
    escaped = re.sub(
        r"[\\`*_~\[\]|!$@]", lambda sign: f"&#{ord(sign[0])};", html.escape(for_terminal(one_line(text, 200)))
    )
    return f"<code>{escaped}</code>"
