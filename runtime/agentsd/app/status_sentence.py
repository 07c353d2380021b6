"""One plain sentence that says which version of an agent serves, and why."""

from typing import TYPE_CHECKING

from agentsd.util.text import few, one_line

if TYPE_CHECKING:
    from agentsd.app.status_fields import AgentStatus


def with_sentence(status: "AgentStatus") -> "AgentStatus":
    """The status, with `serving` worked out from its other fields."""
    return {**status, "serving": one_line(what_serves(status), 1000)}


def what_serves(status: "AgentStatus") -> str:
    """Who gets which version, and why that is not simply what the files say."""
    if status["installing"]:
        return "Nothing serves yet, because its packages are being installed."
    has_no_version = status["state"] == "failed" or status["execution_mode"] is None
    if has_no_version and status["error"]:
        return f"Nothing serves, because {_rejected_place(status)} has an error and no earlier version can run."
    if has_no_version:
        return "Nothing serves, because no version of it is loaded."
    sentence = _who_gets_what(status)
    if reasons := _reasons(status):
        sentence += f", because {', and '.join(reasons)}"
    if status["suspended"]:
        return f"It is suspended and answers nobody; once it is resumed, {sentence}."
    if status["state"] == "stopped":
        return f"It is not running; once it is, {sentence}."
    return f"{sentence[0].upper()}{sentence[1:]}."


def _who_gets_what(status: "AgentStatus") -> str:
    own = f" with the agent's own changes to {few(status['overlay'])}" if status["overlay"] else ""
    if rollout := status["rollout"]:
        share = "some" if rollout["percent"] is None else f"{rollout['percent']:g}% of"
        new = f"the new {_version(rollout['candidate'])}" if rollout["candidate"] else "the files as they are now"
        return f"{share} customers get {new}{own} and the rest get {_version(rollout['stable'])}"
    if held := status["held"]:
        return f"everyone gets {_version(held['stable'])}{own}"
    if status["error"] or status["pinned"] or status["blocked"] or not status["commit"]:
        return f"everyone gets {_version(status['commit'])}{own}"
    files = f"what the files of {status['parent']} say" if status["parent"] else "what its files say"
    return f"everyone gets {_version(status['commit'])}, which is {files}{own}"


def _reasons(status: "AgentStatus") -> list[str]:
    reasons = []
    if status["rollout"]:
        reasons.append("the change is still being tried")
    if held := status["held"]:
        reasons.append(f"the edit of {few(held['values'])} was tried and stopped, so it is held back")
    if pinned := status["pinned"]:
        reasons.append(f"it was rolled back to {pinned[:7]} and stays there until its files change")
    if status["error"]:
        reasons.append(f"the latest edit was rejected for an error in {_rejected_place(status)}")
    if status["blocked"]:
        reasons.append(f"changes have to wait ({status['blocked']})")
    return reasons


def _version(commit: str | None) -> str:
    return f"version {commit[:7]}" if commit else "the files as they are now"


def _rejected_place(status: "AgentStatus") -> str:
    error = status["error"]
    assert error
    return error["file"] + (f" at line {error['line']}" if error["line"] else "")
