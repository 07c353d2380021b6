"""Records what a release writes and what it offers, for the tests in this folder.

    mkdir 51982bc && git archive 51982bc | tar -x -C 51982bc
    .venv/bin/python tests/release/record.py 51982bc

It needs PostgreSQL, and runs the release with the release's own test support. It writes into the folder of the same
name under `recorded/`:

    directory.tar.xz  an agents directory with its repository and its SQLite database, as a daemon left them
    backup.tar.gz     what `agentsd backup` made of that directory
    cluster.tar.xz    a cluster's remote, and a dump of its database
    larger.tar.xz     a larger repository around an agents directory, whose edits nobody has committed
    surface.json      the public surface

Each but the backup also holds `answers.json`, which has what the release last answered, by path. Its `tokens` are the
named tokens, and its `sides` say who got which side of the rollout. The first release has nothing of `customers.py`.
"""

import asyncio
import contextlib
import getpass
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import customers
from customers import post

FIRST_RELEASE = "721e224"
# A node's id has the host's name in it, and a backup has the name of its files' owner.
ANONYMOUS = "import socket, tarfile; socket.gethostname = lambda: 'node'; tarfile.pwd = tarfile.grp = None"
FILES = {
    "bot.yaml": """\
        instructions: Be terse.
        execution_mode: open
        open_mode:
          allow_identity_change: true
          allow_memory_management: true
          allow_tool_creation: true
          allow_trigger_management: true
          max_rebuilds: 20
        """,
    "careful.yaml": """\
        instructions: Be careful.
        execution_mode: open
        open_mode: {allow_identity_change: true, require_approval: true}
        """,
    "paused.yaml": "triggers:\n  hook: {type: webhook, message: Look.}\n",
    "thrifty.yaml": "budget: {max_runs_per_day: 3}\n",
    "versioned.yaml": "instructions: Be the first.\n",
}
ASKED = [
    "/api/agents/bot/config",
    "/api/agents/bot/conversations",
    "/api/agents/bot/conversations/default",
    "/api/agents/bot/conversations/ticket-7",
    "/api/agents/bot/diff",
    "/api/agents/bot/log",
    "/api/agents/bot/memories",
    "/api/agents/careful/conversations/default",
    "/api/events?after=0&limit=1000",
    "/api/proposals?decided=true",
    *(f"/api/agents/{Path(name).stem}" for name in FILES),
]


def main(checkout):
    folders = [str(checkout / name) for name in ("runtime", "watcher", "tests")]
    sys.path[:0] = folders
    import agentsd
    import support.daemon

    assert Path(agentsd.__file__).is_relative_to(checkout), f"{checkout} is no checkout of agentsd"
    support.daemon.AGENTSD[1:] = ["-c", f"{ANONYMOUS}; from agentsd.__main__ import main; main()"]
    into, has_customers = Path(__file__).resolve().with_name("recorded") / checkout.name, checkout.name != FIRST_RELEASE
    into.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        private = [scratch, str(checkout), sys.prefix, socket.gethostname()]
        socket.gethostname = lambda: "node"
        isolate(Path(scratch), os.pathsep.join(folders))
        record_directory(Path(scratch, "directory"), into, has_customers)
        record_cluster(Path(scratch, "cluster"), into, has_customers)
        if has_customers:
            record_larger_repository(Path(scratch, "larger"), into)
        record_surface(into, has_customers)
        for archive in into.glob("*.tar.*"):
            require_anonymous(archive, private)


def isolate(scratch, python_path):
    """Keeps the settings and the git identity of whoever records out of the recording."""
    for name in [name for name in os.environ if re.match("AGENTSD_|DBOS_|PG|GIT_|OTEL_|XDG_", name)]:
        del os.environ[name]
    (scratch / "template").mkdir()
    (scratch / "gitconfig").write_text(
        f"[user]\nname = Operator\nemail = operator@example.com\n[init]\ntemplateDir = {scratch / 'template'}\n"
    )
    os.environ.update(
        GIT_CONFIG_GLOBAL=str(scratch / "gitconfig"),
        GIT_CONFIG_NOSYSTEM="1",
        XDG_STATE_HOME=str(scratch / "state"),
        PYTHONPATH=python_path,
        COLUMNS="200",
        TZ="UTC",
    )


def record_directory(folder, into, has_customers):
    from support.daemon import Daemon
    from support.directory import Directory

    agents = Directory(folder / "agents.d").init()
    for name, text in (FILES | (customers.FILES if has_customers else {})).items():
        agents.write(name, text)
    agents.commit("Add the agents")
    asyncio.run(set_context(agents))
    with contextlib.closing(Daemon(agents, cold=True)) as daemon:
        use(daemon.start())
        more = use_with_customers(daemon, partial(save, daemon, agents)) if has_customers else {}
        save_answers(folder, answers_to(daemon, ASKED) | more)
        done = daemon.command("backup", into / "backup.tar.gz", cold=True)
        assert (done.returncode, daemon.stop()) == (0, 0), done.stderr + daemon.output
    pack(folder, into, "agents.d", "answers.json")


def record_larger_repository(folder, into):
    from support.daemon import Daemon
    from support.directory import Directory

    project, agents = Directory(folder / "project").init(), Directory(folder / "project" / "agents.d")
    for name, text in customers.CHANGING.items():
        agents.write(name, text)
    project.commit("Add the agents")
    with contextlib.closing(Daemon(agents, cold=True)) as daemon:
        sides = customers.change(daemon.start(), partial(save, daemon, agents))
        save_answers(
            folder, answers_to(daemon, customers.asked(daemon, agents_of(customers.CHANGING))) | {"sides": sides}
        )
        assert daemon.stop() == 0, daemon.output
    pack(folder, into, "project", "answers.json")


def record_cluster(folder, into, has_customers):
    from support.daemon import Daemon
    from support.forge import Forge
    from support.postgres import INITDB, Postgres

    forge = Forge(folder)
    first = forge.push(FILES | (customers.FILES if has_customers else {}), "Add the agents")
    forge.push({"versioned.yaml": "instructions: Be the second.\n"}, "Edit an agent")
    with Postgres() as postgres:
        url = postgres.new_database()
        asyncio.run(set_context(folder / "clone", follow=forge.url, database_url=url))
        env = {"AGENTSD_DATABASE_URL": url, "AGENTSD_DRAIN_SECONDS": "0"}
        with contextlib.closing(Daemon(folder / "clone", "--follow", forge.url, env=env, cold=True)) as node:
            use(node.start())
            post(node, "/api/agents/versioned/rollback", to=first)
            more = use_with_customers(node, partial(push, node, forge)) if has_customers else {}
            assert post(node, "/api/sync")["unpushed"] == 0
            save_answers(folder, answers_to(node, ASKED) | more)
            assert node.stop() == 0, node.output
        dump = subprocess.check_output([Path(INITDB).with_name("pg_dump"), "--inserts", "--no-owner", url], text=True)
    (folder / "database.sql").write_text(re.sub(r"(?m)^(\\(un)?restrict |-- Dumped ).*\n", "", dump))
    pack(folder, into, "remote.git", "database.sql", "answers.json")


async def set_context(directory, **settings):
    from agentsd import Runtime

    async with Runtime(directory, **settings) as runtime:
        runtime["bot"].context["region"] = "north"


def use(daemon):
    """Leaves some of each kind of state behind."""
    from support.directory import call, modify

    def expect(agent, message, answer, conversation="default"):
        reply = daemon.say(agent, message, conversation)
        assert answer in reply, reply

    tool = {"tool_name": "double", "tool_description": "Doubles.", "python_code": "def run(n):\n    return 2 * n\n"}
    tool["parameters"] = {"type": "object", "properties": {"n": {"type": "integer"}}}
    expect("bot", call("create_tool", **tool), "successful")
    expect("bot", call("add_trigger", trigger_id="news", trigger_type="event", topic="news"), "successful")
    expect("bot", call("add_trigger", trigger_id="leap", trigger_type="cron", cron_expression="0 0 29 2 *"), "success")
    expect("bot", modify("Be kind."), "successful")
    expect("bot", modify("Be rude."), "successful")
    post(daemon, "/api/agents/bot/rollback", last=True, reason="Too rude.", by="Operator")
    expect("bot", call("store_memory", content="The pager belongs to Zoë.", tags=["owners"]), "Stored")
    expect("bot", "The account is 4471. 🙂", "4471", "ticket-7")
    expect("bot", call("double", n=21), "42", "ticket-7")
    expect("careful", modify("Be hasty."), "Pending approval")
    post(daemon, f"/api/proposals/{daemon.get('/api/proposals')[0]['id']}/reject", reason="No.", by="Operator")
    expect("careful", modify("Be bold."), "Pending approval")
    expect("thrifty", "One.", "One.")
    expect("thrifty", "Two.", "Two.")
    post(daemon, "/api/agents/paused/suspend", reason="an audit", by="Operator")
    assert post(daemon, "/hooks/paused/hook", alert="The disk is full.")["accepted"]


def use_with_customers(daemon, edit):
    found = {"tokens": customers.use(daemon), "sides": customers.change(daemon, edit)}
    return found | answers_to(daemon, customers.asked(daemon, agents_of(customers.FILES)))


def agents_of(files):
    return [name.removesuffix(".yaml") for name in files if name.endswith(".yaml")]


def save(daemon, agents, files):
    for name, text in files.items():
        agents.write(name, text)
    for name in agents_of(customers.CHANGING):
        post(daemon, f"/api/agents/{name}/reload")


def push(node, forge, files):
    commit = forge.push(files, "Edit an agent")
    assert post(node, "/api/sync")["applied"] == commit


def answers_to(daemon, paths):
    answers = {path: daemon.http.get(path).raise_for_status().json() for path in paths}
    for status in (answer for path, answer in answers.items() if re.fullmatch("/api/agents/[^/]+", path)):
        for field in ("nodes", "sync", "reload_count"):  # These tell of the process, and end with it.
            del status[field]
    return answers


def save_answers(folder, answers):
    (folder / "answers.json").write_text(json.dumps(answers, indent=1))


def pack(folder, into, *names):
    def without_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    with tarfile.open(into / f"{folder.name}.tar.xz", "w:xz") as archive:
        for name in names:
            archive.add(folder / name, name, filter=without_owner)


def require_anonymous(archive, private):
    """Fails if the archive names one of these paths, this host or its user, also inside a git object."""
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as members:
        assert not any(member.uname or member.gname for member in members)
        members.extractall(folder, filter="data")
        texts = [
            file.read_bytes() for file in Path(folder).rglob("*") if file.is_file() and "objects" not in file.parts
        ]
        for objects in Path(folder).rglob("objects"):
            command = ["git", "--git-dir", objects.parent, "cat-file", "--batch-all-objects", "--batch"]
            texts.append(subprocess.check_output(command))
    # A name alone may be a word of the format, as `root` is of refs/agentsd/root/, so it counts where it names someone.
    names = [rf"\b{re.escape(each)}\b" for each in private if "/" not in each] + [rf"\b{getpass.getuser()}[@\"']"]
    pattern = "|".join([*(re.escape(each) for each in private if "/" in each), *names])
    for run in (run.decode() for text in texts for run in re.findall(rb"[ -~]{12,}", text)):
        assert not re.search(pattern, run), f"{archive.name} holds {run[:300]}"


def record_surface(into, describes_itself):
    import surface

    from support.daemon import agentsd

    def run(*arguments):
        return agentsd(*arguments, cold=True, check=True).stdout

    found = {
        "exported_names": surface.exported_names(),
        "members": surface.members(),
        "commands": surface.commands(run),
        "routes": described_routes() if describes_itself else routes(),
        "status_fields": asyncio.run(surface.status_fields()),
        "settings": surface.settings(),
        "yaml_keys": surface.yaml_keys(run),
        "meta_tools": asyncio.run(surface.meta_tools()),
        "error_names": surface.error_names(),
    }
    (into / "surface.json").write_text(json.dumps(found, indent=2) + "\n")


def described_routes():
    from support.daemon import Daemon

    Path("empty").mkdir()
    with contextlib.closing(Daemon("empty", cold=True)) as daemon:
        return listed(daemon.start().get("/api/openapi.json")["paths"])


def routes():
    """The first release's routes. Its server does not list them, so this alone reaches into the release."""
    from agentsd import Settings
    from agentsd.server.app import create_app

    return listed(create_app(SimpleNamespace(node=None, settings=Settings()), None, None).openapi()["paths"])


def listed(paths):
    return [f"{method.upper()} {path}" for path in sorted(paths) for method in sorted(paths[path])]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
