"""`init --from` makes an agents directory of a LangGraph project, whose Python stays as it is."""

import json
import re
import shlex

import pytest
from ruamel.yaml import YAML

from agentsd.settings import read_env_file
from support.daemon import agentsd
from support.directory import Directory, call
from support.provider import system_prompt

KEY = "sk-the-projects-own-key-0123456789"
PROJECT = {
    "langgraph.json": json.dumps(
        {
            "dependencies": ["."],
            "graphs": {"agent": "./src/helpdesk/graph.py:graph", "Note Taker": "helpdesk.notes:graph"},
            "env": ".env",
        }
    ),
    "pyproject.toml": """\
        [project]
        name = "helpdesk"
        version = "0.0.1"
        requires-python = ">=3.11,<4.0"
        dependencies = ["greeter>=1.0"]

        [project.optional-dependencies]
        dev = ["mypy"]

        [tool.setuptools]
        packages = ["langgraph.templates.helpdesk", "helpdesk"]
        [tool.setuptools.package-dir]
        "langgraph.templates.helpdesk" = "src/helpdesk"
        "helpdesk" = "src/helpdesk"

        [dependency-groups]
        dev = ["langgraph-cli[inmem]", "pytest"]
        """,
    "src/helpdesk/__init__.py": "from helpdesk.graph import graph\n\n__all__ = ['graph']\n",
    "src/helpdesk/prompts.py": "SYSTEM = 'You staff the desk. Known: {known}'\n",
    "src/helpdesk/context.py": """\
        from __future__ import annotations

        import os
        from dataclasses import dataclass, field, fields
        from typing import Annotated

        from . import prompts

        @dataclass(kw_only=True)
        class Context:
            system_prompt: str = field(default=prompts.SYSTEM, metadata={"description": "The prompt."})
            model: Annotated[str, {"kind": "llm"}] = "openai/desk-model"
            user_id: str = "default"
            most_results: int = 10

            def __post_init__(self):
                for each in fields(self):
                    if getattr(self, each.name) == each.default:
                        setattr(self, each.name, os.environ.get(each.name.upper(), each.default))
        """,
    "src/helpdesk/state.py": """\
        from __future__ import annotations

        from collections.abc import Sequence
        from dataclasses import dataclass, field
        from typing import Annotated

        from langchain_core.messages import AnyMessage
        from langgraph.graph import add_messages
        from langgraph.managed import IsLastStep

        @dataclass
        class InputState:
            messages: Annotated[Sequence[AnyMessage], add_messages] = field(default_factory=list)

        @dataclass
        class State(InputState):
            is_last_step: IsLastStep = field(default=False)
        """,
    "src/helpdesk/tools.py": """\
        import uuid
        from typing import Annotated

        import greeter
        from langchain_core.tools import InjectedToolArg
        from langgraph.runtime import get_runtime
        from langgraph.store.base import BaseStore

        from helpdesk.context import Context

        async def search(query: str) -> dict:
            "Searches the manuals."
            return {"query": query, "most": get_runtime(Context).context.most_results, "by": greeter.VERSION}

        async def keep(
            fact: str, *, user_id: Annotated[str, InjectedToolArg], store: Annotated[BaseStore, InjectedToolArg]
        ):
            "Keeps a fact."
            await store.aput(("facts", user_id), str(uuid.uuid4()), {"fact": fact})
            return "kept"
        """,
    "src/helpdesk/graph.py": """\
        from typing import Literal

        from langchain.chat_models import init_chat_model
        from langchain_core.messages import AIMessage
        from langgraph.graph import StateGraph
        from langgraph.prebuilt import ToolNode
        from langgraph.runtime import Runtime

        from helpdesk.context import Context
        from helpdesk.state import InputState, State
        from helpdesk.tools import search

        async def think(state: State, runtime: Runtime[Context]):
            provider, name = runtime.context.model.split("/")
            model = init_chat_model(name, model_provider=provider).bind_tools([search])
            prompt = runtime.context.system_prompt.format(known="nothing")
            reply = await model.ainvoke([{"role": "system", "content": prompt}, *state.messages])
            return {"messages": [AIMessage("Out of steps.") if state.is_last_step else reply]}

        def route(state: State) -> Literal["__end__", "tools"]:
            return "tools" if state.messages[-1].tool_calls else "__end__"

        builder = StateGraph(State, input_schema=InputState, context_schema=Context)
        builder.add_node(think).add_node("tools", ToolNode([search]))
        builder.add_edge("__start__", "think").add_conditional_edges("think", route).add_edge("tools", "think")
        graph = builder.compile(name="Desk")
        """,
    "src/helpdesk/notes.py": """\
        from langchain.chat_models import init_chat_model
        from langgraph.graph import END, StateGraph
        from langgraph.runtime import Runtime

        from helpdesk import tools
        from helpdesk.context import Context
        from helpdesk.state import InputState

        model = init_chat_model("openai:desk-model")

        async def think(state: InputState, runtime: Runtime[Context]):
            query = str([message.content for message in state.messages[-3:]])
            items = await runtime.store.asearch(("facts", runtime.context.user_id), query=query, limit=10)
            prompt = runtime.context.system_prompt.format(known=[item.value["fact"] for item in items])
            bound = model.bind_tools([tools.keep])
            return {"messages": [await bound.ainvoke([{"role": "system", "content": prompt}, *state.messages])]}

        async def write(state: InputState, runtime: Runtime[Context]):
            [asked] = state.messages[-1].tool_calls
            done = await tools.keep(**asked["args"], user_id=runtime.context.user_id, store=runtime.store)
            return {"messages": [{"role": "tool", "content": done, "tool_call_id": asked["id"]}]}

        builder = StateGraph(InputState, context_schema=Context).add_node(think).add_node(write)
        builder.add_conditional_edges("think", lambda state: "write" if state.messages[-1].tool_calls else END)
        graph = builder.add_edge("__start__", "think").add_edge("write", "think").compile()
        """,
    "tests/test_graph.py": "import pytest\n",
    ".venv/lib/old.py": "print 'not Python 3'\n",
    ".github/workflows/tests.yml": "on: push\n",
    "docker-compose.yml": "services: {}\n",
}
SMALL = {"src/shop/__init__.py": "", "src/shop/graph.py": "graph = None\n"}
GRAPH = "./src/shop/graph.py:graph"
PYPROJECT = '[project]\nname = "shop"\ndependencies = ["greeter==1.0"]\n'
POETRY = '[tool.poetry.dependencies]\ngreeter = "^1"\n'


@pytest.fixture
def project(tmp_path):
    return Directory(tmp_path / "my project")


@pytest.fixture
def init(project, cli):
    """Writes a small project, with these further files and keys, and runs the command on it."""

    def init(files=None, **keys):
        manifest = json.dumps({"dependencies": ["."], "graphs": {"shop": GRAPH}} | keys)
        for path, content in ({"langgraph.json": manifest} | SMALL | (files or {})).items():
            project.write(path, content)
        before = contents(project)
        done = cli("init", "--from", "my project/langgraph.json")
        assert not done.code or contents(project) == before
        return done

    return init


def contents(project):
    return {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file() and ".git" not in path.parts}


def written(project, name="shop"):
    return YAML(typ="safe").load(project.read(f"{name}.yaml"))


@pytest.mark.slow
@pytest.mark.parametrize("is_repository", [False, True])
def test_a_project_in_the_usual_layout_runs_as_the_command_says(project, provider, index, daemon, is_repository):
    for path, text in PROJECT.items():
        project.write(path, text)
    if is_repository:
        project.write(".gitignore", ".venv")
        project.init()
        project.commit()
    project.write(".env", f"OPENAI_API_KEY={KEY}\nOPENAI_BASE_URL={provider.url}\n")
    before = contents(project)

    done = agentsd("init", "--from", "my project")
    assert "docker-compose.yml: each NAME.yaml" in done.stdout, done.stderr
    assert "Start it:    cd 'my project' && agentsd run --dir .\n" in done.stdout
    folder, chat = map(shlex.split, re.search(r"Talk to it:  cd (.*) && agentsd (.*)", done.stdout).groups())
    first = agentsd(*chat, call("search", query="printer"), cwd=folder[0])
    assert '{"query": "printer", "most": 10, "by": "2.0"}' in first.stdout, first.stderr
    assert provider.headers[0]["Authorization"] == f"Bearer {KEY}" and provider.requests[0]["model"] == "desk-model"

    project.write(
        "agent.yaml",
        project.read("agent.yaml").replace("# graph_context: {NAME: VALUE}", "graph_context: {most_results: 3}"),
    )
    running = daemon(directory=project)
    assert '"most": 3' in running.say("agent", call("search", query="toner"))
    assert len(running.messages("agent")) == 8
    running.say("note-taker", call("keep", fact="likes tea"), user="ann")
    running.say("note-taker", "Hello", "another", user="ann")
    assert system_prompt(provider.requests[-1]) == "You staff the desk. Known: ['likes tea']"
    assert running.status("docker-compose")["error"]

    now = contents(project)
    assert [path.name for path in before if now[path] != before[path]] == [".gitignore"] * is_repository
    assert {"agent.yaml", "pyproject.toml", "src/helpdesk/tools.py"} <= set(project.git("ls-files").split())
    project.commit()
    assert ".env" not in project.git("ls-files").split()


def test_the_file_is_short_and_its_text_stays_text(init, project, cli):
    description = "no: #1 ${HOME}\n  model: 'other'\x1b"
    done = init({"pyproject.toml": PYPROJECT}, graphs={"shop": {"path": GRAPH, "description": description}})
    assert written(project) == {"description": description, "graph": GRAPH[2:], "requirements": "pyproject.toml"}
    assert len(project.read("shop.yaml").splitlines()) == 5 and "note:" not in done.out
    assert "cd 'my project' && agentsd chat shop --dir ." in done.out
    assert "exists already" in cli("init", "--from", project.path).err
    assert "leave --dir out" in cli("init", "--from", project.path, "--dir", "elsewhere").err
    assert "there is no file langgraph.json" in cli("init", "--from", ".").err


def test_each_spelling_of_a_graph_and_of_its_id(init, project):
    graphs = {
        "my_agent": ".\\src\\shop\\graph.py:graph",
        "Café Bot": "shop.graph:graph",
        "deepResearch": "src.shop.graph:graph",
        "../v1.2": f"{project.path}/src/shop/graph.py:graph",
        "package": "shop:graph",
        "web": "./src/web.ts:graph",
    }
    done = init(graphs=graphs)
    found = {file.stem: written(project, file.stem)["graph"] for file in project.path.glob("*.yaml")}
    assert found.pop("package") == "src/shop/__init__.py:graph"
    assert found == dict.fromkeys(["my_agent", "cafe-bot", "deep-research", "v1-2"], GRAPH[2:])
    assert "'Café Bot' is the agent cafe-bot" in done.out and "'web' is left out" in done.out


@pytest.mark.parametrize(
    ("files", "dependencies", "expected"),
    [
        ({}, ["."], None),
        ({"pyproject.toml": PYPROJECT, "requirements.txt": "other"}, ["./", "Greeter"], "pyproject.toml"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": "greeter"}, ["."], "requirements.txt"),
        ({"pyproject.toml": POETRY, "requirements.txt": "greeter"}, ["."], "requirements.txt"),
        ({"src/shop/requirements.txt": "greeter"}, [".\\src\\shop"], "src/shop/requirements.txt"),
    ],
)
def test_requirements_name_the_projects_own_file(init, project, files, dependencies, expected):
    init(files, dependencies=dependencies)
    assert written(project).get("requirements") == expected


def test_several_dependencies_are_joined_in_a_file_that_copies_none(init, project, cli):
    files = {"pyproject.toml": PYPROJECT, "libs/my tools/requirements.txt": "b==2"}
    done = init(files, dependencies=["a_a>=1", ".", "./libs/my tools"])
    assert (
        project.read(written(project)["requirements"])
        == '-r pyproject.toml\n-r "libs/my tools/requirements.txt"\na-a>=1\n'
    )
    assert "libs/my tools is not installed" in done.out
    project.init()
    changes = cli("check", "--json", "--dir", project.path).json()["packages"]["shop"]
    assert changes == ["a-a (none) -> >=1", "b (none) -> 2", "greeter (none) -> 1.0"]


def test_variables_go_to_an_env_file_that_git_ignores(init, project):
    variables = {"OPENAI_API_KEY": KEY, "ODD": 'a "b" \\n #c\n$d\\', "PORT": "1"}
    project.init()
    done = init({".gitignore": "dist"}, env=variables | {"RAW": "${HOME}"})
    assert read_env_file(project / ".env") == variables and (project / ".env").stat().st_mode & 0o077 == 0
    assert "RAW: not carried over" in done.out and KEY not in done.out + project.read("shop.yaml")
    assert project.read(".gitignore") == "dist\n.env\n"


def test_an_env_file_of_another_name_is_linked(init, project):
    init({"config/dev.env": "REGION=eu"}, env="./config/dev.env")
    assert read_env_file(project / ".env") == {"REGION": "eu"}
    assert project.read(".gitignore") == ".env\nconfig/dev.env\n"


def test_an_env_file_that_is_there_stays_and_one_in_git_is_named(init, project):
    project.write(".env", "A=1\n")
    project.init()
    project.commit()
    done = init(env={"A": "1", "B": "2"})
    assert project.read(".env") == "A=1\n" and "env: B: not carried over" in done.out and "git rm --cached" in done.out


def test_each_key_without_a_counterpart_is_named(init):
    keys = {"auth": {"path": "a.py:auth"}, "http": {"app": "a.py:app"}, "dockerfile_lines": ["RUN x"], "ui": {"a": "b"}}
    nested = {"store": {"index": {"dims": 3}}, "checkpointer": {"ttl": {"default_ttl": 1}}}
    silent = {"$schema": "schema.json", "webhooks": None, "keep_pkg_tools": []}
    files = {"pyproject.toml": PYPROJECT + '[tool.setuptools.package-dir]\nstore = "src/shop"'}
    done = init(files, **keys, **nested, **silent, dependancies=["x"], python_version="3.1", env=".env")
    named = set(re.findall(r"note: (\S+) is not carried over", done.out))
    assert named == {*keys, "store.index", "checkpointer.ttl", "dependancies"}
    assert all(it in done.out for it in ("python_version is 3.1", "no file .env", "installs src/shop as store"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(init, project, encoding):
    text = json.dumps({"graphs": {"shop": {"path": GRAPH, "description": "Café"}}}, indent=2, ensure_ascii=False)
    init({"langgraph.json": text.replace("\n", "\r\n").encode(encoding)})
    assert written(project)["description"] == "Café"


@pytest.mark.parametrize(
    ("files", "keys", "cause"),
    [
        (
            {"langgraph.json": '{\n"graphs": {\n// mine\n}}'},
            {},
            "langgraph.json:3: is not valid JSON at column 1: JSON",
        ),
        ({"langgraph.json": '{"graphs": {"a": ".\\src"}}'}, {}, "each backslash twice"),
        ({"langgraph.json": '{"graphs": {"a": "x", "a": "y"}}'}, {}, "'a' appears twice"),
        ({"langgraph.json": "[]"}, {}, "must be a JSON object"),
        ({}, {"graphs": {"a": {"description": "x"}}}, "'a' is neither"),
        ({}, {"graphs": {"My Shop": GRAPH, "my-shop": GRAPH}}, "would both be the agent my-shop"),
        ({}, {"graphs": {"店": GRAPH}}, "gives no agent's name"),
        ({}, {"graphs": {"a": "./a.ts:graph"}}, "no graph in Python"),
        ({}, {"graphs": {"a": GRAPH, "b": "./b.py:graph"}}, "graphs.b: there is no file b.py"),
        ({}, {"graphs": {"a": "./src/shop/graph.py"}}, "must look like"),
        ({}, {"graphs": {"a": "installed.agent:graph"}}, "from installed.agent import graph"),
        ({}, {"dependencies": [".", "../shared"]}, "lies outside"),
        ({}, {"dependencies": ["two words"]}, "is not a requirement"),
        ({}, {"dependencies": ["a @ https://me:a-long-secret-password@localhost/a.whl"]}, "looks like a secret"),
        ({}, {"env": ["A"]}, "env must be"),
        ({"pyproject.toml": POETRY}, {}, "list the packages in requirements.txt"),
        ({"src/shop/graph.py": "def ("}, {}, "graph.py:1: SyntaxError"),
        ({"a.py": "", "venv/pyvenv.cfg": ""}, {"graphs": {"a": "a.py:graph"}}, "the virtual environment venv"),
        ({"shop.yml": "mine: 1"}, {"env": {"A": "1"}}, "shop.yml exists already"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(init, files, keys, cause):
    done = init(files, **keys)
    assert done.code == 1 and cause in done.err and "secret-password" not in done.err
