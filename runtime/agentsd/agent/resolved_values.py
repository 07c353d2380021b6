"""The variables and files that an agent is built with, by which a rotation knows whom to build again."""

from agentsd.agent.revision import Revision
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment, names_in
from agentsd.models.provider_variables import model_values

OUTDATED = "\0"
"""Stands for a value of which a revision uses the old and the new. No variable or file can have it."""


def resolved_values(spec: Spec, environment: Environment) -> dict[str, str | None]:
    """The present value of each variable and `file:PATH` that a spec uses. A worker may read any variable."""
    values = {name: environment.value(name) for name in names_in(spec.base.connection_settings())}
    for model in filter(None, (spec.base.model_settings, spec.base.judge_settings, spec.base.embedding_settings)):
        for each in (model, *model.fallback_settings):
            values |= model_values(each, environment)
    if spec.needs_worker:  # The daemon's own settings hold until a restart.
        values |= {name: value for name, value in environment.variables.items() if not name.startswith("AGENTSD_")}
    return values


def changed_values(revision: Revision, environment: Environment) -> set[str]:
    """The names of those whose values are no longer what a revision was built with."""
    old, new = revision.resources.values, resolved_values(revision.spec, environment)
    return {name for name in {*old, *new} if old.get(name) != new.get(name)}
