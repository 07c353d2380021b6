"""`test` and `checks add`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from xml.etree import ElementTree

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, agent_path
from agentsd.cli.options import Agent, AnyAgent, At, Conversation, Dir, Env, Json
from agentsd.cli.output import print_json, say, warn
from agentsd.config import layout
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.config.yaml_text.splice import splice
from agentsd.errors import InvalidInput, NotFound, Unavailable
from agentsd.util.text import for_terminal

if TYPE_CHECKING:
    from agentsd.checks.service import CheckService, Progress
    from agentsd.conversation.message import Message
    from agentsd.store.store import Store

_WORDS = {"passed": ("passed", "green"), "failed": ("FAILED", "red"), "error": ("COULD NOT CHECK", "yellow")}
_RECORDED_MESSAGES = 2000


def progress(
    offline: Offline, agent: str, route: str, body: dict[str, Any], here: Callable[["CheckService"], "Progress"]
) -> Iterator[dict[str, Any]]:
    """A rehearsal's events: from the daemon, which has the keys and the budget, or else from this process."""
    offline.require(agent)
    if client := Client.find(offline):
        return client.events(agent_path(agent, route), body)
    from agentsd.cli.offline_checks import progress_here

    return progress_here(offline, agent, here)


checks = typer.Typer(no_args_is_help=True, help="Write checks.")


def test(
    agent: AnyAgent = None,
    at: At = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")] = None,
    directory: Dir = None,
    as_json: Json = False,
    env: Env = None,
) -> None:
    """Load each agent's code, and run its checks on the real model, with no side effects. Exits with 1 if any fails."""
    offline, results = Offline.at(directory, env), []
    show = warn if as_json else say
    for name in [agent] if agent else _agents(offline, at):
        done = total = 0
        for event in progress(offline, name, "test", {"at": at}, lambda service: service.test([name], at)):  # noqa: B023
            if event.pop("event") == "begin":
                if total := len(event["checks"]):
                    show(f"{name}: running {total} check{'s' * (total != 1)}", "cyan")
                continue
            results.append(event)
            done, (word, color) = done + 1, _WORDS[event["state"]]
            why = f": {event['reason']}" if event["reason"] else ""
            show(f"  [{done}/{total or 1}] {event['check']} {word} ({event['seconds']:.1f} s){why}", color)
    counts = {state: sum(each["state"] == state for each in results) for state in _WORDS}
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.write_bytes(_as_junit(results, counts))
    ok = counts["passed"] == len(results)
    if as_json:
        print_json({"ok": ok, "results": results})
    elif results:
        say("{passed} passed, {failed} failed, {error} could not be checked".format(**counts))
    else:
        say("There are no checks. The code loads.")
    raise typer.Exit(0 if ok else 1)


def _agents(offline: Offline, at: str | None) -> list[str]:
    """Today's agents, without those that did not exist yet at the commit `at`."""
    source = offline.source
    then = layout.agent_names(source.repo.names(source.resolve(at))) if source and at else None
    return [name for name in offline.names() if then is None or name in then]


def _as_junit(results: list[dict[str, Any]], counts: dict[str, int]) -> bytes:
    totals = {"tests": str(len(results)), "failures": str(counts["failed"]), "errors": str(counts["error"])}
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


@checks.command()
def add(
    agent: Agent,
    conversation: Conversation,
    name: Annotated[str | None, typer.Option(help="The check's name.", show_default="from the conversation")] = None,
    turns: Annotated[int, typer.Option(min=1, max=200, help="How many of the last turns.")] = 10,
    contains: Annotated[list[str] | None, typer.Option(help="Text that the last reply must have.")] = None,
    judge: Annotated[str | None, typer.Option(metavar="RUBRIC", help="What a model should hold it against.")] = None,
    worst: Annotated[bool, typer.Option("--worst", help="End at the worst-rated turn, and judge against it.")] = False,
    only_print: Annotated[bool, typer.Option("--print", help="Print the check, and leave the file alone.")] = False,
    directory: Dir = None,
) -> None:
    """Make a check of a real conversation, and save it in the base file. What was said then goes into git."""
    from agentsd.checks.recorded import as_check, turns_of

    offline = Offline.at(directory)
    spec, environment = offline.spec(agent), offline.loader.environment

    async def read(store: "Store") -> list["Message"]:
        await store.conversations.load()
        return await store.conversations.tail(agent, conversation, _RECORDED_MESSAGES)

    stored = offline.from_store(read) or []
    if worst:
        ratings = offline.from_store(lambda store: store.feedback.worst(agent, 1, within=conversation))
        rating = ratings[0] if ratings else None
        ends = [at for at, message in enumerate(stored, 1) if rating and message.turn == rating["id"]]
        if not (rating and ends):
            raise NotFound(f"no recent turn of {conversation!r} was rated badly")
        stored = stored[: ends[-1]]
        complaint = f" The user said of it: {rating['comment']}" if rating["comment"] else ""
        if not (judge or contains):
            judge = f"The reply helps more than this one did: {stored[-1].content[:500]}{complaint}"
        judge = judge and environment.scrub(judge)
    messages = [replace(message, content=environment.scrub(message.content)) for message in stored]
    answered = [turn for turn in turns_of(messages) if (turn.describe()["reply"] or "").strip()]
    if not answered:
        raise NotFound(f"{agent} has no answered turn in a conversation {conversation!r}")
    check = as_check(answered[-turns:], has_judge=environment.expand(spec.base.model_settings.name) != "echo")
    check["expect"] = {key: it for key, it in {"contains": contains, "judge": judge}.items() if it} or check["expect"]
    check = {key: value for key, value in check.items() if value}
    name = name or "-".join(re.findall("[A-Za-z0-9]+", conversation))[:63] or "conversation"
    if name in spec.base.checks:
        raise InvalidInput(f"{agent} has a check {name} already; choose another with --name")
    data = splice(spec.base_path, spec.files[spec.base_path] or b"", ["checks", name], check, spec.limits)
    saved = offline.loader.load(agent, {**spec.files, spec.base_path: data}.get)
    if saved is None or saved.base.model_copy(update={"checks": spec.base.checks}) != spec.base:
        raise InvalidInput(f"{spec.base_path} can't take the check without another change of meaning")
    say(to_yaml({"checks": {name: check}}), end="")
    if offline.settings.follow and not only_print:
        warn(f"Base files come from upstream: add this to {spec.base_path} there.")
    elif not only_print:
        if offline.folder.read(spec.base_path) != spec.files[spec.base_path]:
            raise Unavailable(f"{spec.base_path} is being changed, so the check was not saved; try again")
        offline.folder.replace(spec.base_path, data)
        warn(f"Saved in {spec.base_path}. Read what it expects, then run `agentsd test {agent}`.", "green")
