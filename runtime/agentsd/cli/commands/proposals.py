"""`propose`, `proposals`, `approve` and `reject`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from agentsd.approvals.person import Person
from agentsd.approvals.proposals import approver, is_closed, open_proposals
from agentsd.changes.planners.improvement import IMPROVE
from agentsd.cli.commands.changes import change
from agentsd.cli.daemon_or_host import who
from agentsd.cli.findings import show_eval
from agentsd.cli.options import Agent, AnyAgent, Dir, Json, Url
from agentsd.cli.output import local_time, print_diff, print_json, say
from agentsd.cli.target import Target
from agentsd.config.yaml_text.document import decode
from agentsd.editing.draft import Draft
from agentsd.errors import AgentsdError, InvalidInput, NotFound
from agentsd.history.baseline import last_served
from agentsd.history.evidence import evidence_of
from agentsd.history.sides.state import Sides

Id = Annotated[str, typer.Argument(metavar="ID", help="From `agentsd proposals`.")]


def propose(
    agent: Agent,
    reason: Annotated[str, typer.Option(help="Why, for the approver and the commit.")],
    file: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH=SOURCE", help="Give one of its prompts, pages, skills or cases the text of a file."),
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="PATH", help="Remove a page.")] = None,
    instructions: Annotated[str | None, typer.Option(help="Replace the instructions inside its YAML file.")] = None,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Propose new words for an agent, as an editor does in the console."""
    files: dict[str, str | None] = dict.fromkeys(remove or ())
    for path, _, source in (each.partition("=") for each in file or ()):
        if not source:
            raise InvalidInput(f"--file takes the agent's path and then your file, as in {path}=new.md")
        files[path] = decode(source, Path(source).expanduser().read_bytes())
    draft, body = Draft.of(files, instructions), {"files": files, "instructions": instructions, "reason": reason}
    change(
        Target(directory, url),
        as_json,
        agent,
        "proposals",
        body,
        lambda host: host.editing.propose(host.registry.get(agent), draft, Person(who()), reason),
    )


def proposals(agent: AnyAgent = None, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """List the changes that wait for approval, each with its diff and its evidence."""
    target = Target(directory, url)
    if agent:
        target.require(agent)
    found = [each for each in _proposals(target) if agent in (None, each["agent"])]
    if as_json:
        return print_json(found)
    for each in found:
        origin = "by improve" if each["action"] == IMPROVE else f"in conversation {each['conversation']}"
        origin = f"by {each['author']}" if "author" in each else origin
        where = f"{origin}, {local_time(each['time'])}"
        say(f"{each['id']}  {each['agent']}: {each['summary']} ({each['state']}; {where})", bold=True)
        evidence = each["evidence"] or {"reason": each.get("why"), "evals": []}
        if evidence["reason"]:
            say(f"  {evidence['reason']}")
        for comparison in evidence["evals"]:
            show_eval(comparison, say)
        print_diff(each["diff"] + "\n")
    return None if found else say("No proposal waits.")


def approve(proposal: Id, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Apply a proposal, exactly as its diff shows it."""
    agent, route = _agent(Target(directory, url), proposal), f"/api/proposals/{proposal}/approve"
    change(
        Target(directory, url), as_json, agent, route, {}, lambda host: host.approvals.approve(proposal, Person(who()))
    )


def reject(
    proposal: Id,
    reason: Annotated[str, typer.Option(help="Why. The agent is told.")] = "",
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Turn a proposal down. The agent can't propose the same change again."""
    agent, route = _agent(Target(directory, url), proposal), f"/api/proposals/{proposal}/reject"
    body = {"reason": reason}
    change(
        Target(directory, url),
        as_json,
        agent,
        route,
        body,
        lambda host: host.approvals.reject(proposal, Person(who()), reason),
    )


def _agent(target: Target, proposal: str) -> str:
    for each in _proposals(target, decided=True):
        if each["id"] == proposal:
            return str(each["agent"])
    raise NotFound(
        f"no proposal {proposal!r} waits; `agentsd proposals` lists those that do, and `agentsd calls` the tool calls"
    )


def _proposals(target: Target, *, decided: bool = False) -> Sequence[Mapping[str, Any]]:
    if client := target.client():
        return list(client.get(f"/api/proposals?decided={decided}"))
    source, found, notes = target.offline.source, [], []
    for proposal in open_proposals(source) if source else ():
        assert source
        sides: Sides | None
        try:
            sides = target.offline.sides(proposal.agent)
        except AgentsdError:
            served = last_served(source, proposal.agent)
            sides = served.sides if served else None
        if not (is_closed(source, proposal) or approver(source, proposal, sides.files if sides else None)):
            found.append(proposal.describe(sides))
            notes.append(proposal.evidence)
    ids = [note.id for note in notes if note]
    stored = (target.offline.from_store(lambda store: store.evals.evidence(ids)) if ids else None) or {}
    return [each | {"evidence": evidence_of(note, stored)} for each, note in zip(found, notes, strict=True)]
