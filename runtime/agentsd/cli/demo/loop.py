"""The main part of the demo: edits, a self-change, a broken file, a check, a Python tool and rollbacks."""

import json

from agentsd.cli.demo.stage import Stage
from agentsd.cli.output import located, say, short
from agentsd.config.yaml_text.document import Limits
from agentsd.config.yaml_text.splice import splice
from agentsd.settings import MIB

AGENT, FILE, ACCOUNT = "incident-bot", "incident-bot.yaml", "4471"
_TOOL = (
    'def severity(service: str):\n    """How bad an outage of this service is."""\n    return f"{service} is SEV3"\n'
)
_LIMITS = Limits(MIB, 64)


def show_the_loop(stage: Stage) -> None:
    """Runs and prints each step."""
    with stage.step("Tell the agent something"):
        stage.chat(f"The customer's account number is {ACCOUNT}.")
    with stage.step("Edit the YAML. The live agent changes"):
        text = "You are a terse incident responder. Always name the severity first."
        good = splice(FILE, stage.file.read_bytes(), ["instructions"], text, _LIMITS)
        say(f"  saving {FILE} with instructions: {text}")
        stage.save(good, lambda status: status["reload_count"])
        stage.chat("Who are you now?")
    with stage.step("The agent rewrites its own instructions"):
        stage.chat("/modify_instructions " + json.dumps({"new_instructions": "You answer only in haiku."}))
        stage.command("agentsd", "diff", AGENT)
    with stage.step("Git has every change, and who made it"):
        stage.command("git", "log", "--format=%h %<(22)%an %s", "--", FILE, "overlays")
    with stage.step("Break the file. The last good revision goes on serving"):
        say(f"  saving {FILE} with a misspelt key")
        status = stage.save(good.replace(b"\ninstructions:", b"\ninstrutions:"), lambda status: status["error"])
        say(f"  rejected {located(status['error'])}", "red")
        stage.chat("Still there?")
    with stage.step("Roll back, with the file still broken. The agent's change goes, and yours stays"):
        stage.command("agentsd", "rollback", AGENT)
        stage.chat("Who are you now?")
    with stage.step("Mend the file"):
        stage.save(good, lambda status: not status["error"])
        stage.command("agentsd", "log", AGENT)
    with stage.step("Add a check. A self-change that fails it is refused, and nothing is committed"):
        check = {"say": "The site is down.", "expect": {"contains": "severity"}}
        say(f"  saving {FILE} with checks: names-the-severity: {json.dumps(check)}")
        checked = splice(FILE, good, ["checks", "names-the-severity"], check, _LIMITS)
        stage.save(checked, lambda status: status["reload_count"] > 1)
        stage.chat("/modify_instructions " + json.dumps({"new_instructions": "Always say that all is well."}))
    _edit_a_tool(stage, checked)


def _edit_a_tool(stage: Stage, base: bytes) -> None:
    file, ask = stage.directory / "paging" / "severity.py", '/severity {"service": "checkout"}'
    with stage.step("Give it a Python tool"):
        say("  saving paging/severity.py, and naming it under tools")
        file.parent.mkdir(exist_ok=True)
        file.write_text(_TOOL)
        entry = {"file": "paging/severity.py:severity"}
        first = stage.save(splice(FILE, base, ["tools", "severity"], entry, _LIMITS), lambda it: it["tools"])
        stage.chat(ask)
    with stage.step("Edit the Python in mid-conversation. The next call runs the new code"):
        say("  saving paging/severity.py with SEV1 in place of SEV3")
        stage.save(_TOOL.replace("SEV3", "SEV1").encode(), lambda it: it["commit"] != first["commit"], file)
        stage.chat(ask)
    with stage.step("Roll the code back"):
        stage.command("agentsd", "rollback", AGENT, "--to", short(first["commit"]))
        stage.chat(ask)
