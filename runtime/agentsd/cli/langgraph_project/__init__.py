"""Makes an agents directory of a LangGraph project, by adding files beside its langgraph.json."""

from agentsd.app.offline import Offline
from agentsd.cli.langgraph_project.agents import add_agents, note_other_yaml
from agentsd.cli.langgraph_project.dependencies import add_requirements
from agentsd.cli.langgraph_project.env_file import add_env_file
from agentsd.cli.langgraph_project.manifest import Manifest, notes_on_other_keys
from agentsd.cli.langgraph_project.plan import Plan
from agentsd.errors import InvalidInput


def plan_for(manifest: Manifest, offline: Offline) -> Plan:
    """What to add to a project, of which nothing is written yet. Raises `ConfigError` or `InvalidInput`."""
    if offline.settings.follow_file.exists():
        raise InvalidInput(f"{manifest.folder} is a daemon's clone; add agents in the repository that it follows")
    plan = Plan(offline)
    add_agents(plan, manifest, add_requirements(plan, manifest))
    for name in plan.agents:
        offline.loader.load(name, plan.read)  # What the daemon would reject is refused now.
    add_env_file(plan, manifest)
    plan.notes += notes_on_other_keys(manifest)
    note_other_yaml(plan)
    return plan
