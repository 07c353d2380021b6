"""`feedback`, `stats` and `rollout`."""

from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentsd.changes.change import Outcome
from agentsd.cli.client import Client, agent_path
from agentsd.cli.commands.changes import change
from agentsd.cli.daemon_or_host import daemon_or_host, who
from agentsd.cli.options import Agent, Dir, Json, Url
from agentsd.cli.output import print_json, rollout_line, say, short, table, warn
from agentsd.cli.target import Target

if TYPE_CHECKING:
    from agentsd.app.host import Host

rollout = typer.Typer(no_args_is_help=True, help="See, finish or abort the rollout of a change.")


def feedback(
    reply: Annotated[
        str, typer.Argument(metavar="ID", help="The `id` of a completion or of `chat --json`, or a message's `turn`.")
    ],
    score: Annotated[float, typer.Argument(min=0, max=1, help="From 0, bad, to 1, good.")],
    comment: Annotated[str, typer.Option(help="Why.")] = "",
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Rate a stored reply. Your later rating replaces your earlier one."""

    async def here(host: "Host") -> Mapping[str, Any]:
        from agentsd.rollouts.ratings import Rater

        return await host.ratings.rate(reply, score, comment, Rater())

    body = {"id": reply, "score": score, "comment": comment}
    rated = daemon_or_host(Target(directory, url), lambda client: client.post("/v1/feedback", body), here)
    if as_json:
        return print_json(rated)
    return say(f"{rated['agent']}: rated a reply of {short(rated['commit'])} with {score:g}")


def stats(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Show turns, errors, feedback, latency, tokens and cost for each commit. Means have their 95% intervals."""
    from agentsd.rollouts.evidence import tally_text
    from agentsd.rollouts.ratings import stats_of

    target = Target(directory, url)
    if client := target.client():
        found = client.get(agent_path(agent, "stats"))
    elif not (found := target.offline.from_store(lambda store: stats_of(store, agent)) or []):
        target.offline.spec(agent.partition(".")[0])  # It raises for an agent that is unknown.
    if as_json:
        return print_json(found)
    rows = (
        [
            *(short(each["commit"]), each["turns"], each["errors"]),
            *(tally_text(each["error_rate"]), tally_text(each["feedback"])),
            "{p50:.2f} s, {p95:.2f} s".format(**each["latency"]) if each["latency"] else "-",
            sum(each["tokens"].values()),
            "unknown" if each["cost"] is None else f"{each['cost']:.4f}",
        ]
        for each in found
    )
    return table(("COMMIT", "TURNS", "ERRORS", "ERROR RATE", "FEEDBACK", "P50, P95", "TOKENS", "COST"), rows)


@rollout.command()
def status(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Show the stable revision, the candidate, its share, and the evidence so far."""
    from agentsd.rollouts.evidence import metric_lines

    target = Target(directory, url)
    client = target.client()
    found = client.get(agent_path(agent)) if client else target.offline.statuses([agent])[0]
    if as_json:
        return print_json(found["rollout"])
    say(rollout_line(found) or f"{agent}: no change is being rolled out")
    for line in metric_lines(found["rollout"]["metrics"]) if found["rollout"] else ():
        say(f"  {line}")
    return None


@rollout.command()
def finish(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Give the candidate to everyone now. If no rollout is under way, give them what is held of aborted edits."""
    _end(agent, Target(directory, url), as_json, "finish")


@rollout.command()
def abort(agent: Agent, directory: Dir = None, url: Url = None, as_json: Json = False) -> None:
    """Give the stable revision to everyone. Self-changes are rolled back, and a person's files are left alone."""
    _end(agent, Target(directory, url), as_json, "abort")


def warn_of_rollout(client: Client | None, agent: str) -> None:
    """Warns, beside a report on the files, if some customers get another revision."""
    if client and (line := rollout_line(client.get(agent_path(agent)))):
        warn(f"This is about the newest files, which not everyone gets. {line}")


def _end(agent: str, target: Target, as_json: bool, how: str) -> None:
    def here(host: "Host") -> Awaitable[Outcome]:
        return host.rollouts.end(host.registry.get(agent), who(), finishes=how == "finish")

    change(target, as_json, agent, agent_path(agent, "rollout", how), {}, here)
