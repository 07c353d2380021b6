"""What a requirements.txt or a pyproject.toml means, and what is refused. Nothing is installed here."""

import pytest

from agentsd.config.loader import Loader
from agentsd.config.requirements.lines import package_changes
from agentsd.config.variables import Environment
from agentsd.config.yaml_text.document import Limits
from agentsd.errors import ConfigError
from requirements.greeting import BASE, files, write
from support.package_index import wheel

CLEAN = "greeter==1.0\nother-one[fast]>=2,<3; python_version >= '3'\n"
PROJECT = '[project]\nname = "shop"\nrequires-python = ">=3.11"\ndependencies = [\n  "greeter>=1",\n]\n'
LOCK = """\
[[package]]
name = "greeter"
version = "1.0"
source = { registry = "http://127.0.0.1/simple" }

[[package]]
name = "shop"
version = "0.1"
source = { editable = "." }
"""
SECRET = "a1b2c3d4e5f6a7b8c9d0e1"


def load(given):
    given = given | {"shop/**.py": "shop/tool.py"}
    stored = {path: data if isinstance(data, bytes) else data.encode() for path, data in given.items()}
    return Loader(Limits(2**20, 64, 5000, 2**25), Environment({})).load("bot", stored.get)


def project(text, **more):
    return files(base=BASE.replace("requirements.txt", "pyproject.toml")) | {"pyproject.toml": text, **more}


@pytest.mark.parametrize(
    "written",
    [
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        '# Ours\n\nOther_One [fast] <3, >=2 ; python_version>="3"  # why\n  Greeter == \\\n 1.0\ngreeter==1.0',
        "-r more/all.txt",
        CLEAN + "agentsd @ file:///src/agentsd\n",
    ],
)
def test_layout_and_encoding_change_nothing(written):
    spec, clean = load(files(written) | {"more/all.txt": "-r../clean.txt", "clean.txt": CLEAN}), load(files(CLEAN))
    assert (spec.meaning, spec.config_digest, spec.units) == (clean.meaning, clean.config_digest, clean.units)


def test_a_version_a_hash_and_an_index_are_behaviour_and_a_credential_is_not():
    index = "-i https://{}packages.example/simple\ngreeter==1.0"
    texts = ["greeter==1.0", "greeter==2.0", "greeter==1.0 --hash=sha256:ab", index.format("me:${OLD}@")]
    specs = [load(files(text)) for text in texts]
    assert len({spec.behaviour_digest for spec in specs}) == len({spec.units["requirements"] for spec in specs}) == 4
    assert load(files(index.format("me:${NEW}@"))).units == specs[-1].units


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-e .", "editable install (-e) is not in the commit"),
        ("-e git+https://git.example/x.git#egg=x", "editable"),
        (".", "is not in the commit"),
        ("../common/lib", "is not in the commit"),
        ("lib.tar.gz", "is not in the commit"),
        ("lib @ file:///srv/lib", "is not in the commit"),
        ("lib @ ./lib", "is not in the commit"),
        ("--find-links ./wheels", "is not in the commit"),
        ("-r ../outside.txt", "stays inside the agents directory"),
        ("-r https://files.example/all.txt", "must lie in the agents directory"),
        ("-c missing.txt", "missing.txt does not exist"),
        ("-r requirements.txt", "includes itself"),
        ("--target /tmp", "--target is not supported"),
        ("greeter=1.0", "is not a requirement"),
        ("git+https://git.example/x.git", "NAME @ URL"),
        (f"--index-url https://me:{SECRET}@packages.example/simple", "looks like a secret"),
        (f"# was: lib @ git+https://{SECRET}@git.example/lib.git", "looks like a secret"),
    ],
)
def test_what_is_not_in_the_commit_is_refused_at_its_line(line, cause):
    with pytest.raises(ConfigError) as raised:
        load(files(f"greeter==1.0 \\\n  --hash=sha256:ab\n{line}\n"))
    assert (raised.value.file, raised.value.line) == ("requirements.txt", 3)
    assert cause in raised.value.message and SECRET not in str(raised.value)


def test_a_wheel_in_the_directory_counts_by_its_bytes():
    name, data = wheel("greeter", "1.0")
    one, other = (load(files(f"./wheels/{name}") | {f"wheels/{name}": each}) for each in (data, data + b" "))
    assert one.packages_digest != other.packages_digest and not one.warnings


def test_a_project_gives_its_dependencies_at_the_versions_of_its_lock():
    loose, locked = load(project(PROJECT)), load(project(PROJECT, **{"uv.lock": LOCK}))
    assert [str(each).partition(": not")[0] for each in loose.warnings] == ["pyproject.toml:5: greeter"]
    assert package_changes(loose.requirements, locked.requirements) == ["greeter >=1 -> 1.0"] and not locked.warnings
    assert load(project(PROJECT + "[tool.ruff]\nline-length = 99\n")).meaning == loose.meaning


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('[tool.poetry]\nname = "x"\n[tool.poetry.dependencies]\ngreeter = "^1"', 3, "poetry export"),
        ('[project]\nname = "x"\ndynamic = ["dependencies"]', 3, "dynamic"),
        (PROJECT + '[tool.uv.sources]\ngreeter = { path = "../greeter" }', 8, "tool.uv.sources"),
        (PROJECT + '[[tool.uv.index]]\nurl = "https://packages.example"', 7, "tool.uv.index"),
        (PROJECT.replace("greeter>=1", "shop[all]"), 5, "the project itself"),
        ('[project]\ndependencies = "greeter"', 1, "project.dependencies"),
        ("[project]\n\nname =", 3, "not valid TOML"),
        ("[tool.ruff]", 1, "no [project]"),
    ],
)
def test_a_project_that_would_be_misread_is_refused(text, line, cause):
    with pytest.raises(ConfigError) as raised:
        load(project(text + "\n"))
    assert (raised.value.file, raised.value.line) == ("pyproject.toml", line) and cause in raised.value.message


def test_an_agent_cannot_set_them():
    with pytest.raises(ConfigError, match=r"overlays/bot.yaml:2: .*requirements"):
        load(files() | {"overlays/bot.yaml": "version: 1\nrequirements: requirements.txt\n"})


def test_packages_that_nothing_can_import_get_a_warning():
    sandboxed = "requirements: requirements.txt\ntools: {one: {code: 'def run(): return 1'}}\n"
    assert "nothing can import" in str(*load(files(base=sandboxed)).warnings)
    assert not load(files(base=sandboxed + "open_mode: {sandbox_custom_tools: false}")).warnings


def test_check_and_plan_show_what_changes_and_what_is_not_pinned(agents, cli):
    write(agents.init(), "greeter==1.0\ngone==3\n")
    agents.commit()
    write(agents, "greeter==2.0\nloose\n")
    for command in ("check", "plan"):
        said = cli(command, "--dir", agents.path)
        assert said.code == 0 and "requirements.txt:2: loose: not pinned" in said.out
        assert all(f"package {each}" in said.out for each in ("greeter 1.0 -> 2.0", "gone 3 -> (none)"))
