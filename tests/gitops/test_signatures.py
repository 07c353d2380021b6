"""Only what an allowed key signed is deployed, and the daemon signs what it commits."""

import subprocess

import pytest

from agentsd.errors import Unavailable
from support import internals
from support.changing import OVERLAY, base, rewritten, serving
from support.directory import use
from support.waiting import until


class Keys:
    def __init__(self, folder, forge):
        self.folder, self.forge, self.signers = folder, forge, folder / "signers"

    def key(self, name):
        if not (self.folder / name).exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        return self.folder / name

    def allow(self, *names):
        self.signers.write_text("".join(f"{n} {self.key(n).with_suffix('.pub').read_text()}" for n in names))

    def push(self, instructions, by="alice-key", more=""):
        for setting in (("gpg.format", "ssh"), ("user.signingkey", self.key(by)), ("commit.gpgsign", "true")):
            self.forge.person.git("config", *setting)
        commit = self.forge.push({"bot.yaml": base(instructions) + more})
        self.forge.person.git("config", "commit.gpgsign", "false")
        return commit


@pytest.fixture
def keys(tmp_path, forge):
    keys = Keys(tmp_path, forge)
    keys.allow("alice-key")
    return keys


async def test_a_tip_that_no_allowed_key_signed_is_not_deployed_here_or_on_a_new_machine(forge, follow, keys):
    good = keys.push("Good.")
    runtime = await follow(verify_signatures=keys.signers)
    for push in (lambda: forge.push({"bot.yaml": base("Unsigned.")}), lambda: keys.push("Bob's.", "bob-key")):
        tip = push()
        await internals.sync(runtime)
        sync = runtime["bot"].status()["sync"]
        assert (runtime["bot"].config.instructions, sync["attempted"]) == ("Good.", tip)
        assert f"{tip[:12]} is not signed" in sync["error"]

    new, events = await follow(verify_signatures=keys.signers), []
    new.events.subscribe(events.append)
    await until(lambda: new["bot"].status()["sync"]["applied"] == good)
    await until(lambda: "sync_failed" in [event.kind for event in events])

    keys.allow("alice-key", "bob-key")
    await internals.sync(runtime)
    await serving(runtime["bot"], "Bob's.")


async def test_a_start_is_refused_without_a_signed_commit_or_a_usable_key(forge, follow, keys, tmp_path):
    forge.push({"bot.yaml": base()})
    with pytest.raises(Unavailable, match="not signed"):
        await follow(verify_signatures=keys.signers)
    with pytest.raises(Unavailable, match="can't use the signing key"):
        await follow(signing_key=tmp_path / "missing")
    keys.signers.write_text("\n")
    with pytest.raises(Unavailable, match="names no signer"):
        await follow(verify_signatures=keys.signers)


async def test_git_verifies_our_commits_and_an_unsigned_look_alike_is_not_followed(forge, follow, keys):
    forge.push({"bot.yaml": base()})
    runtime = await follow(signing_key=keys.key("daemon-key"))
    own = await rewritten(runtime["bot"], "Be kind.")
    await runtime.stop()
    keys.allow("daemon-key")
    forge.bare.git("-c", f"gpg.ssh.allowedSignersFile={keys.signers}", "verify-commit", own)

    forge.person.git("config", "user.name", "agentsd")
    message = forge.bare.git("log", "-1", "--format=%B", own)
    forge.push({OVERLAY: forge.read(OVERLAY).replace("kind", "rude")}, message, "agentsd/live")
    assert (await follow(signing_key=keys.key("daemon-key")))["bot"].config.instructions == "Be kind."


async def test_without_a_signing_key_no_unsigned_commit_changes_an_agent(forge, follow, keys, tmp_path):
    keys.push("Be terse.")
    runtime = await follow(tmp_path / "old", verify_signatures=keys.signers)
    own = await rewritten(runtime["bot"], "Be kind.")
    await internals.sync(runtime)
    forge.person.git("config", "user.name", "agentsd")
    message = forge.bare.git("log", "-1", "--format=%B", own)
    forge.push({OVERLAY: forge.read(OVERLAY).replace("kind", "rude")}, message, "agentsd/live")

    new = await follow(verify_signatures=keys.signers, push=False)
    for _ in range(2):  # The second time, the look-alike is an ancestor of the live branch.
        for each in (new, runtime):
            await internals.sync(each)
            await internals.reconcile_all(each)
        assert [each["bot"].config.instructions for each in (runtime, new)] == ["Be kind.", "Be terse."]
    await runtime.stop()
    runtime = await follow(tmp_path / "old", verify_signatures=keys.signers)
    await rewritten(runtime["bot"], "Be brief.")
    await internals.sync(runtime)
    assert "Be brief." in forge.read(OVERLAY) and runtime["bot"].status()["sync"]["error"] is None


async def test_our_merge_on_the_followed_branch_does_not_hide_a_signed_commit(forge, follow, keys):
    settings = {"verify_signatures": keys.signers, "signing_key": keys.key("daemon-key"), "push_branch": "main"}
    keys.push("Be terse.")
    runtime = await follow(**settings)
    await internals.sync(runtime)
    keys.push("Be terse.", more="description: New.\n")
    await rewritten(runtime["bot"], "Be kind.")
    await until(lambda: "Be kind." in forge.read(OVERLAY, "main"))
    await internals.sync(runtime)
    assert "New." in forge.read("bot.yaml", "main")
    for each in (runtime, await follow(**settings)):
        assert (each["bot"].config.instructions, each["bot"].config.description) == ("Be kind.", "New.")
        assert each["bot"].status()["sync"]["error"] is None


async def test_on_the_followed_branch_our_commits_pass_and_we_build_on_no_unsigned_one(forge, follow, keys):
    settings = {"verify_signatures": keys.signers, "signing_key": keys.key("daemon-key"), "push_branch": "main"}
    keys.push("Be terse.")
    runtime = await follow(**settings)
    await rewritten(runtime["bot"], "Be kind.")
    await runtime.stop()
    runtime = await follow(**settings)
    assert (runtime["bot"].config.instructions, runtime["bot"].status()["sync"]["error"]) == ("Be kind.", None)

    tip = forge.push({"bot.yaml": base() + "description: Unsigned.\n"})
    await rewritten(runtime["bot"], "Be brief.")
    await internals.sync(runtime)
    assert (forge.tip("main"), runtime["bot"].config.description) == (tip, "")


@pytest.mark.slow
async def test_unsigned_code_runs_neither_as_a_tool_nor_as_the_stable_side_of_a_rollout(forge, follow, keys):
    tool = "tools: {which: {file: 'tools/which.py:which'}}\nrollout: {steps: [0.001]}\n"

    def push_code(word):
        return forge.push({"tools/which.py": f"def which():\n    return '{word}'\n"})

    async def answer(runtime):
        await internals.sync(runtime)
        await internals.reconcile_all(runtime)
        return await use(runtime["bot"], "which")

    push_code("signed")
    keys.push("One.", more=tool)
    runtime = await follow(verify_signatures=keys.signers)
    await answer(runtime)
    unsigned = push_code("unsigned")
    assert await answer(runtime) == "signed"
    push_code("signed")
    keys.push("Two.", more=tool)
    assert await answer(runtime) == "signed" and runtime["bot"].status()["rollout"]
    await internals.sync(runtime)
    await runtime.stop()

    forge.person.git("config", "user.name", "agentsd")
    forge.push({}, f"bot: forged\n\nAgent: bot\nAction: rollout\nStable: {unsigned}", "agentsd/live")
    status = (await follow(verify_signatures=keys.signers))["bot"].status()
    assert status["rollout"] is None or status["rollout"]["stable"] != unsigned
