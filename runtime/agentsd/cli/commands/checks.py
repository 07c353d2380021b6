"""`checks add`."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.options import Agent, Conversation, Dir
from agentsd.cli.output import say, warn
from agentsd.cli.target import refuse_url
from agentsd.config.spec import Spec
from agentsd.config.yaml_text.emit import to_yaml
from agentsd.config.yaml_text.splice import splice
from agentsd.errors import InvalidInput, NotFound, Unavailable

if TYPE_CHECKING:
    from agentsd.store.store import Store

checks = typer.Typer(no_args_is_help=True, help="Write checks and cases.")


@checks.command()
def add(
    agent: Agent,
    conversation: Conversation,
    name: Annotated[str | None, typer.Option(help="The check's name.", show_default="from the conversation")] = None,
    eval_name: Annotated[
        str | None, typer.Option("--eval", metavar="NAME", help="Make it a case of this eval.")
    ] = None,
    turns: Annotated[int, typer.Option(min=1, max=200, help="How many of the last turns.")] = 10,
    equals: Annotated[str | None, typer.Option("--equals", "--expected", help="What the last reply must be.")] = None,
    contains: Annotated[list[str] | None, typer.Option(help="Text that the last reply must have.")] = None,
    judge: Annotated[str | None, typer.Option(metavar="RUBRIC", help="What a model should hold it against.")] = None,
    worst: Annotated[bool, typer.Option("--worst", help="End at the worst-rated turn, and judge against it.")] = False,
    only_print: Annotated[bool, typer.Option("--print", help="Print the check, and leave the file alone.")] = False,
    directory: Dir = None,
) -> None:
    """Make a check or a case of a real conversation, and save it. What was said then goes into git."""
    from agentsd.checks.from_conversation import CheckRequest, check_from

    refuse_url("checks add", directory)
    offline = Offline.at(directory)
    spec = offline.spec(agent)
    request = CheckRequest(conversation, turns, worst, equals=equals, contains=contains, judge=judge, eval=eval_name)

    async def read(store: "Store") -> dict[str, Any]:
        await store.conversations.load()
        return await check_from(store, spec, offline.loader.environment, request)

    if (check := offline.from_store(read)) is None:
        raise NotFound(f"{agent} has no answered turn in a conversation {conversation!r}")
    saves = not (only_print or offline.settings.follow)
    if eval_name is None:
        name = name or "-".join(re.findall("[A-Za-z0-9]+", conversation))[:63] or "conversation"
        file, command = _add_check(offline, spec, name, check, saves=saves), f"agentsd test {agent}"
    else:
        from agentsd.evals.new_case import add_case

        added = add_case(spec, eval_name, {"id": name, **check} if name else check, offline.folder if saves else None)
        say(added["text"], end="")
        file, command = added["file"], f"agentsd test {agent} --against HEAD"
    if saves:
        warn(f"Saved in {file}. Read what it expects, then run `{command}`.", "green")
    elif not only_print:
        warn(f"Base files come from upstream: add this to {file} there.")


def _add_check(offline: Offline, spec: Spec, name: str, check: dict[str, Any], *, saves: bool) -> str:
    """Prints the check, and if it `saves` puts it into the base file. Returns that file's path."""
    if name in spec.base.checks:
        raise InvalidInput(f"{spec.name} has a check {name} already; choose another with --name")
    data = splice(spec.base_path, spec.files[spec.base_path] or b"", ["checks", name], check, spec.limits)
    saved = offline.loader.load(spec.name, {**spec.files, spec.base_path: data}.get)
    if saved is None or saved.base.model_copy(update={"checks": spec.base.checks}) != spec.base:
        raise InvalidInput(f"{spec.base_path} can't take the check without another change of meaning")
    say(to_yaml({"checks": {name: check}}), end="")
    if saves:
        if offline.folder.read(spec.base_path) != spec.files[spec.base_path]:
            raise Unavailable(f"{spec.base_path} is being changed, so the check was not saved; try again")
        offline.folder.replace(spec.base_path, data)
    return spec.base_path
