import asyncio
import contextlib
import gc
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import HealthCheck, settings

from agentsd import Runtime
from agentsd.cli.main import app_for
from agentsd.cli.main import run as run_app
from agentsd.store.database import FILE_NAME, Database
from agentsd.tools.python.workers import fork_server
from support.clock import Clock
from support.daemon import CHAT_TOKEN, TOKEN, Daemon, warm_command
from support.directory import Directory
from support.internals import reconcile_all, served
from support.package_index import PackageIndex
from support.postgres import INITDB, Postgres
from support.provider import Provider
from support.server import Server

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # As the command does.

COSTLY_FIXTURES = {"start", "daemon", "postgres", "open_shop", "upgraded", "wiper"}


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the fault tests in their full form")


def pytest_configure(config):
    """A third of the time would go to syncing a disk, which only a power cut could tell. The soak keeps the disk."""
    if "TMPDIR" not in os.environ and not config.getoption("--soak") and os.access("/dev/shm", os.W_OK):
        memory = os.statvfs("/dev/shm")
        if memory.f_bavail * memory.f_frsize > 2**31 and not memory.f_flag & os.ST_NOEXEC:
            os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"
    if config.getoption("numprocesses", None):
        config.option.tx = [f"popen//python={shlex.join(warm_command())}"] * config.option.numprocesses


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a costly test that runs once for each of its parameters, only the first run is quick. The rest repeat it."""
    has_quick_run = set()
    for item in items:
        if COSTLY_FIXTURES & set(item.fixturenames) and not item.get_closest_marker("slow"):
            if item.function in has_quick_run:
                item.add_marker("slow")
            has_quick_run.add(item.function)
    # An idle process takes over the last tests of another, and would start the shared nodes again.
    items.sort(key=lambda item: "shared_cluster" not in item.fixturenames)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    async def migrate(database):
        await database.open()
        await database.close()

    folder = tmp_path_factory.mktemp("database")
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, migrate(Database(folder))).result()
    return folder / FILE_NAME


@pytest.fixture(autouse=True)
def migrated_once(empty_database, monkeypatch):
    """A new SQLite file in this process begins as a copy. Daemons, and the store's own tests, run the migrations."""
    open_database = Database.open

    async def open_a_copy(database):
        if not database.shared and not os.path.exists(database.name):  # noqa: PTH110
            shutil.copyfile(empty_database, database.name)
        await open_database(database)

    monkeypatch.setattr(Database, "open", open_a_copy)


@pytest.fixture(autouse=True)
def workers_imports_made_once(monkeypatch):
    """A fork server of this process is itself forked, unless it has packages of its own. Daemons start the real one."""
    start, python = fork_server.ForkServer._start, fork_server.PYTHON

    def start_warm(server):
        monkeypatch.setattr(fork_server, "PYTHON", python if server.packages else warm_command())
        return start(server)

    monkeypatch.setattr(fork_server.ForkServer, "_start", start_warm)


@pytest.fixture
def soak(request):
    return request.config.getoption("--soak")


@pytest.fixture(autouse=True)
def clean_machine(tmp_path, monkeypatch, soak):
    """No test sees the keys, settings or git configuration of whoever runs it."""
    for name in list(os.environ):
        if re.match(r"(AGENTSD_(?!LIVE_)|OPENAI_|ANTHROPIC_|DBOS_|PG|GIT_|LANG(CHAIN|SMITH)_|XDG_|UV_|PIP_)", name):
            monkeypatch.delenv(name)
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Operator\nemail = operator@example.com\n[gc]\nauto = 0\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "user-state"))
    # A CA bundle is slow to load. Only a live model and the soak's download of a model need one.
    if not soak and "AGENTSD_LIVE_BASE_URL" not in os.environ:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


@pytest.fixture
def agents(tmp_path):
    return Directory(tmp_path / "agents.d")


@pytest.fixture
def save(agents):
    """`await save(runtime, {path: text})` writes files, None removes one, and returns once they are dealt with."""

    async def save(runtime, files):
        for path, text in files.items():
            (agents / path).unlink() if text is None else agents.write(path, text)
        await reconcile_all(runtime)

    return save


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
    assert not provider.refused


@pytest.fixture
def index(clean_machine, monkeypatch):
    """The only package index that uv knows of. It has `greeter` 1.0 and 2.0."""
    with PackageIndex() as index:
        for name, value in {"UV_DEFAULT_INDEX": index.url, "UV_NO_CONFIG": "1", "UV_HTTP_RETRIES": "0"}.items():
            monkeypatch.setenv(name, value)
        index.add("greeter", "1.0", "2.0")
        yield index


@pytest.fixture(scope="session")
def postgres():
    if INITDB is None:
        pytest.skip("PostgreSQL is not installed; on Debian, `apt-get install postgresql`")
    with Postgres() as server:
        yield server


@pytest.fixture
async def start(agents):
    """`await start()` gives a `Runtime` in this process. Keywords are settings."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(directory=agents, **given):
            return await stack.enter_async_context(Runtime(os.fspath(directory), **{"rescan_seconds": 0.2} | given))

        yield start


@pytest.fixture
def daemon(agents):
    """`daemon()` gives `agentsd run` in a child process, which takes seconds if it is `cold`."""
    with contextlib.ExitStack() as stack:

        def start(*flags, directory=agents, **options):
            return stack.enter_context(contextlib.closing(Daemon(directory, *flags, **options))).start()

        yield start


@pytest.fixture
async def serve(start):
    """`await serve()` gives the real HTTP server, in this process, on a free port."""
    async with contextlib.AsyncExitStack() as stack:

        async def serve(**settings):
            runtime = await start(**{"port": 0, "token": TOKEN, "chat_token": CHAT_TOKEN} | settings)
            url = await stack.enter_async_context(served(runtime))
            headers = {"Authorization": f"Bearer {TOKEN}"}
            http = httpx2.AsyncClient(base_url=url, headers=headers, timeout=60, verify=False, trust_env=False)
            return Server(runtime, url, await stack.enter_async_context(http))

        yield serve


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which saves the interpreter's start."""

    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["agentsd", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            run_app(app_for(sys.argv[1:]))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture
def receiver():
    """A server that keeps what is posted to it, and answers with its `statuses` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.append((self.headers["Idempotency-Key"], body))
            self.send_response(server.statuses.pop(0))
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}/private-path"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
