"""`promote` for a following daemon: a branch for a pull request. Once that is merged, the overlay is outranked."""

from agentsd.changes.promote import promoted_spec, require_in_order
from agentsd.changes.slot import Slot
from agentsd.changes.workspace import Workspace
from agentsd.config.overlay import digest
from agentsd.config.spec import Spec
from agentsd.errors import Reason, Refusal
from agentsd_watcher.commits import compose_message


def draft_promotion(workspace: Workspace, slot: Slot, others: list[Spec], by: str) -> tuple[str, str]:
    """The branch's name, and its one commit on top of upstream. Blocks."""
    spec, repo, upstream = require_in_order(workspace, slot).spec, workspace.repo, workspace.upstream
    assert upstream
    if repo.differing(upstream.commit, spec.base_files):
        raise Refusal(Reason.CONFLICT, f"{slot.name} is pinned to other base files than upstream has")
    files = repo.differing(upstream.commit, promoted_spec(workspace, spec, others).files)
    subject = f"{slot.name}: promote {', '.join(spec.overlay.entries)} to the base file"
    body = f"The agent runs this already, at {slot.commit}. When this is merged, its overlay goes away."
    message = workspace.loader.environment.scrub(compose_message(subject, body, {"Requested-By": by}))
    branch = f"agentsd/promote/{slot.name}-{digest([upstream.commit, spec.overlay.entries])[:8]}"
    # Asking twice gives the same commit, which the second push then has nothing to add to.
    ref = f"{workspace.namespace}promoted/{branch.rpartition('/')[2]}"
    if (commit := repo.refs.read(ref)) is None:
        commit = repo.draft(upstream.commit, files, message, repo.user)
        repo.refs.update({ref: commit}, subject)
    return branch, commit
