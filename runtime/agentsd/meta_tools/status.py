"""`get_secret`, `check_budget` and `check_mission`. Each is offered where the base file has its section."""

from agentsd.errors import Reason, Refusal
from agentsd.governance.budget import BudgetStatus
from agentsd.governance.mission import MissionStatus
from agentsd.meta_tools.caller import Arguments, Caller, MetaTool
from agentsd.tools.secrets import secret_handle


class _SecretName(Arguments):
    name: str


async def _get_secret(caller: Caller, given: _SecretName) -> str:
    if given.name not in caller.config.secrets:
        raise Refusal(Reason.INVALID, f"there is no such secret; there are {', '.join(caller.config.secrets)}")
    return secret_handle(given.name)


async def _check_budget(caller: Caller, _: Arguments) -> BudgetStatus | None:
    return caller.services.governor.budget(caller.handle).report()


async def _check_mission(caller: Caller, _: Arguments) -> MissionStatus | None:
    report = caller.services.governor.missions.report(caller.handle)
    # The judge's reason may quote someone else's conversation.
    return report | {"reason": None} if report and caller.turn and caller.turn.is_visitors else report


GET_SECRET = MetaTool(
    "get_secret",
    "Get a handle that stands for a secret. Pass it, unchanged, to a tool that may have the secret, and the tool gets "
    "the value. list_capabilities shows the secrets and their tools.",
    _SecretName,
    _get_secret,
    section="secrets",
)
CHECK_BUDGET = MetaTool(
    "check_budget", "See what you have spent today, and your limits.", Arguments, _check_budget, section="budget"
)
CHECK_MISSION = MetaTool(
    "check_mission", "See your mission, and how it was last judged.", Arguments, _check_mission, section="mission"
)
