"""`test` and `improve`."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentsd.cli.daemon_or_host import who
from agentsd.cli.findings import STATES, Findings, show_eval
from agentsd.cli.options import Agent, AnyAgent, At, Dir, Env, Json, Url
from agentsd.cli.output import print_json, say, warn
from agentsd.cli.rehearsing import ProgressLine, progress
from agentsd.cli.target import Target
from agentsd.config import layout
from agentsd.errors import InvalidInput
from agentsd.history.evidence import Comparisons

if TYPE_CHECKING:
    from agentsd.checks.service import Progress
    from agentsd.evals.service import EvalService

_Show = Callable[[str, Any], None]


def test(
    agent: AnyAgent = None,
    at: At = None,
    against: Annotated[
        str | None, typer.Option(metavar="REV", help="Also compare with this commit, on the cases.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")] = False,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Load each agent's code and run its checks, with no side effects. Exits with 1 on a failure or a worse eval."""
    if markdown and as_json:
        raise InvalidInput("give either --json or --markdown")
    if against is not None and not against.strip():
        raise InvalidInput("--against needs a commit or a branch")
    target, findings = Target(directory, url, env), Findings(against)
    if target.remote:  # In a pull request's checks, a pass must not be taken for one of the checkout.
        warn(f"note: this tests the files of the daemon at {target.remote.url}, and none that are here")
    for name in [agent] if agent else _agents(target, at):
        events = _test_events(target, name, at, against)
        _follow(name, ProgressLine().without_ticks(events), findings, warn if as_json or markdown else say)
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(findings.as_junit())
    if as_json:
        print_json(findings.as_json())
    elif markdown:
        say(findings.as_markdown())
    elif findings.results:
        say("{passed} passed, {failed} failed, {error} could not be checked".format(**findings.counts))
    elif not findings.evals:
        say("There are no checks. The code loads." + " Evals run with --against REV." * (against is None))
    raise typer.Exit(0 if findings.ok else 1)


def _test_events(target: Target, name: str, at: str | None, against: str | None) -> Iterator[dict[str, Any]]:
    body = {"at": at, "against": against}
    return progress(target, name, "test", body, lambda it: it.test(name, at, against), keeps_results=bool(against))


def _follow(name: str, events: Iterator[dict[str, Any]], findings: Findings, show: _Show) -> None:
    """Shows one agent's events as they come, and adds them to the findings."""
    done, total, comparisons = 0, 0, Comparisons(findings.evals)
    for event in events:
        comparisons.add(event)
        match event.pop("event"):
            case "begin" if total := len(event["checks"]):
                show(f"{name}: running {total} check{'s' * (total != 1)}", "cyan")
            case "result":
                findings.results.append(event)
                done, (word, color) = done + 1, STATES[event["state"]]
                why = f": {event['reason']}" if event["reason"] else ""
                show(f"  [{done}/{max(total, done)}] {event['check']} {word} ({event['seconds']:.1f} s){why}", color)
            case "comparing":
                calls = f"{event['calls']:,} model calls, and one more for each round of tool calls"
                what = f"comparing {event['cases']:,} cases with {event['against'][:7]}"
                show(f"{name}: {what}; that takes {calls if event['calls'] else 'no model call'}", "cyan")
                if event.get("same_files"):
                    way_on = f"the daemon commits each save, and `agentsd log {name}` lists earlier commits"
                    show(f"  both sides have the same files; {way_on}", "yellow")
            case "eval":
                show_eval(findings.evals[-1], show)
            case "not_compared":
                findings.not_compared.append(event)
                show(f"{name} is not compared: {event['reason']}", "yellow")


def _agents(target: Target, at: str | None) -> list[str]:
    """Today's agents. Of a directory, without those that did not exist yet at the commit `at`."""
    if target.remote:
        return [each["name"] for each in target.remote.get("/api/agents") if not each["parent"]]
    source = target.offline.source
    then = layout.agent_names(source.repo.names(source.resolve(at))) if source and at else None
    return [name for name in target.offline.names() if then is None or name in then]


def improve(
    agent: Agent,
    max_calls: Annotated[
        int | None, typer.Option(min=1, help="The most model calls.", show_default="1,000 and the held-out cases")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model that writes edits.", show_default="the judge's")
    ] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Search for a better editable part, and propose it if held-out cases show it to be better. Else exits with 1."""

    def here(evals: "EvalService") -> "Progress":
        from agentsd.evals.improve.run import ImproveRequest

        return evals.improve(ImproveRequest(agent, max_calls, model, who()))

    show: _Show = warn if as_json else say
    body = {"max_calls": max_calls, "model": model, "by": who()}
    events = progress(Target(directory, url), agent, "improve", body, here, keeps_results=True)
    for event in ProgressLine().without_ticks(events):
        match event.pop("event"):
            case "searching":
                cases = f"{event['open_cases']:,} cases, with {event['held_out_cases']:,} more held out"
                show(f"{agent}: searching on {cases}; that takes at most {event['calls']:,} model calls", "cyan")
            case "candidate":
                text = f"candidate {event['number'] - 1}" if event["number"] > 1 else "the present text"
                show(f"  {text} passes {event['passed']} of the {event['cases']} that score the texts", None)
            case "held_out":
                needs = f"try {event['number']} on them needs p <= {event['level']:.2g}"
                show(f"{agent}: trying the best on the held-out cases; {needs}", "cyan")
            case "end":
                end = event
    if as_json:
        print_json(end)
    else:
        _show_end(end)
    raise typer.Exit(0 if end["proposal"] else 1)


def _show_end(end: dict[str, Any]) -> None:
    for each in end["evidence"]["evals"] if end["evidence"] else ():
        show_eval(each, say)
    say(end["message"], "green" if end["proposal"] else "yellow")
    if end["proposal"]:
        say(f"Read it with `agentsd proposals`, and apply it with `agentsd approve {end['proposal']}`.")
