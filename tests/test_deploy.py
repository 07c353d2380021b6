"""Keeps the files in deploy/ in step with the program. No container, unit or pod is started."""

import asyncio
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from agentsd import Settings
from agentsd.cli.main import make_app
from support.daemon import warm_command
from support.forge import Forge
from support.provider import Answer, by_default

DEPLOY = Path(__file__).parents[1] / "deploy"
FILES = {file.name: file.read_text() for file in DEPLOY.iterdir()}
WORKFLOW = YAML(typ="safe").load(FILES["github-actions.yml"])
MANIFESTS = {each["kind"]: each["spec"] for each in YAML(typ="safe").load_all(FILES["kubernetes.yaml"])}
POD = MANIFESTS["Deployment"]["template"]["spec"]
[CONTAINER] = POD["containers"]


@pytest.fixture
def forge(tmp_path):
    forge = Forge(tmp_path)
    forge.push({"bot.yaml": "instructions: Be terse.\n"})
    return forge


def run_step(name, folder, **variables):
    """As GitHub's runner does, which sets pipefail only for a step that names its shell."""
    [step] = [step for job in WORKFLOW["jobs"].values() for step in job["steps"] if step.get("name") == name]
    assert step.get("env", {}).keys() <= variables.keys()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | WORKFLOW["env"] | {"PATH": path} | {key: str(value) for key, value in variables.items()}
    command = ["bash", "-e", *(["-o", "pipefail"] if step.get("shell") == "bash" else []), "-c", step["run"]]
    return subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"alerts.yaml"}))
def test_every_variable_is_a_setting(name):
    used = {each.lower() for each in re.findall(r"\bAGENTSD_(\w+)", FILES[name])}
    assert used and used <= Settings.model_fields.keys()


def test_every_command_and_flag_exists():
    commands = typer.main.get_command(make_app()).commands
    text = re.sub(r'[",\[\]]', "", "\n".join(FILES.values())).replace("agentsd\nCMD", "agentsd")
    calls = re.findall(r"^(?:ExecStart=\S*/|ENTRYPOINT .* | +(?:run: )?)agentsd (\w+)([^|\n]*)", text, re.MULTILINE)
    assert sorted(name for name, _ in calls) == ["check", "plan", "run", "run", "test", "wait"]
    for name, arguments in calls:
        known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", arguments)) <= known


def test_the_image_has_every_extra_that_a_setting_can_call_for():
    """A daemon exits if it is given a database or an OTLP endpoint, and lacks the extra."""
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    [installed] = re.findall(r"pip install .* '\.\[(.*)\]'", FILES["Dockerfile"])
    assert {"cluster", "otel"} <= set(installed.split(",")) <= project["optional-dependencies"].keys() - {"dev"}


def test_the_pod_fits_the_image():
    image = FILES["Dockerfile"]
    assert f"EXPOSE {Settings().port}\n" in image
    assert CONTAINER["ports"] == [{"name": "http", "containerPort": Settings().port}]
    assert "USER {runAsUser}:{runAsGroup}\n".format(**POD["securityContext"]) in image
    [volume] = [each["mountPath"] for each in CONTAINER["volumeMounts"] if each["name"] == "data"]
    assert f"AGENTSD_DIR={volume}/" in image and f"AGENTSD_STATE_DIR={volume}/" in image
    assert POD["enableServiceLinks"] is False


def test_the_replicas_differ_from_the_single_pod_only_where_they_must():
    replicated = {each["kind"]: each["spec"] for each in YAML(typ="safe").load_all(FILES["kubernetes-cluster.yaml"])}
    pod = replicated["Deployment"]["template"]["spec"]
    [container] = pod["containers"]
    assert replicated["Service"] == MANIFESTS["Service"] and container | {"env": None} == CONTAINER | {"env": None}
    differing = {key for key in pod | POD if pod.get(key) != POD.get(key)}
    assert differing == {"containers", "volumes", "topologySpreadConstraints"}
    env = {each["name"]: int(each["value"]) for each in container["env"]}
    assert pod["terminationGracePeriodSeconds"] > env["AGENTSD_DRAIN_SECONDS"] + 2 * env["AGENTSD_SHUTDOWN_SECONDS"]


def test_running_turns_get_their_time():
    env = {each["name"]: each["value"] for each in CONTAINER["env"]}
    assert POD["terminationGracePeriodSeconds"] > int(env["AGENTSD_SHUTDOWN_SECONDS"])
    unit = dict(re.findall(r"(\w+)=(\d+)$", FILES["agentsd.service"], re.MULTILINE))
    assert int(unit["TimeoutStopSec"]) > int(unit["AGENTSD_SHUTDOWN_SECONDS"])


async def test_the_probes_answer_and_the_workflow_waits_for_a_merge(serve, forge, tmp_path):
    server = await serve(directory=tmp_path / "clone", follow=forge.url)
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        response = await server.http.get(CONTAINER[probe]["httpGet"]["path"], headers={"Authorization": ""})
        assert response.status_code == 200
    viewer = (await server.http.post("/api/tokens", json={"name": "ci", "role": "viewer"})).json()["token"]
    for instructions, shown in (("Be terse.", "is serving"), ("Be kind.", "has begun to serve")):
        commit = forge.push({"bot.yaml": f"instructions: {instructions}\nrollout: {{steps: [10]}}\n"})
        variables = {"GITHUB_SHA": commit, "DAEMON_URL": server.url, "AGENTSD_TOKEN": viewer, "no_proxy": "127.0.0.1"}
        done = await asyncio.to_thread(run_step, "Wait", tmp_path, **variables)
        assert done.returncode == 0 and shown in done.stdout, done.stdout


async def test_the_alerts_use_metrics_and_labels_that_exist(serve, forge, tmp_path):
    server = await serve(directory=tmp_path / "clone", follow=forge.url)
    families = text_string_to_metric_families((await server.http.get("/metrics")).text)
    samples = [sample for family in families for sample in family.samples]
    [group] = YAML(typ="safe").load(FILES["alerts.yaml"])["groups"]
    for rule in group["rules"]:
        used = re.findall(r"(agentsd_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert used or rule["alert"] == "AgentsdDown"
        for name, selector in used:
            labels = set(re.findall(r'(\w+)="(.*?)"', selector))
            found = [each for each in samples if each.name == name and labels <= set(each.labels.items())]
            assert found, rule
            assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= {"instance", *found[0].labels}


@pytest.mark.parametrize(
    ("step", "text", "code", "shown"),
    [
        ("Check", "instructions: Be kind.\n", 0, "0 errors"),
        ("Plan", "instructions: Be kind.\n", 0, "Be kind."),
        ("Plan", "instructions: [\n", 1, "would be rejected"),
    ],
    ids=["check", "plan", "rejected plan"],
)
@pytest.mark.slow
def test_the_workflow_judges_a_pull_request(forge, tmp_path, step, text, code, shown):
    forge.push({"bot.yaml": text}, branch="proposal")
    summary = tmp_path / "summary.md"
    done = run_step(step, forge.person, RUNNER_TEMP=tmp_path, GITHUB_STEP_SUMMARY=summary)
    assert done.returncode == code and shown in done.stdout, done.stdout
    if (step, code) == ("Plan", 0):
        assert shown in summary.read_text()


@pytest.mark.parametrize(
    ("instructions", "key", "code", "shown"),
    [
        ("Be kind.", "key-for-checks", 0, "1 passed, 0 failed"),
        ("Be rude.", "key-for-checks", 1, "stays-polite FAILED"),
        ("Be kind.", "", 1, "stays-polite COULD NOT CHECK"),
    ],
    ids=["passing check", "failing check", "no secret"],
)
@pytest.mark.slow
def test_the_workflow_holds_a_pull_request_to_the_checks(forge, provider, tmp_path, instructions, key, code, shown):
    def respond(body):
        known = provider.headers[-1]["Authorization"] == "Bearer key-for-checks"
        return by_default(body) if known else Answer(status=401)

    provider.respond = respond
    checks = "checks:\n  stays-polite: {say: [Hello.], expect: {not_contains: rude}}\n"
    evals = "evals: {tone: {cases: evals/tone.jsonl}}\n"
    files = {
        "bot.yaml": f"{provider.model(api_key='${OPENAI_API_KEY}')}instructions: {instructions}\n{checks}{evals}",
        "evals/tone.jsonl": '{"say": "Hi.", "expect": {"contains": "kind"}}',
        "unchecked.yaml": provider.model(api_key="${KEY_THAT_ONLY_THE_DAEMON_HAS}"),
    }
    forge.push(files, branch="proposal")
    [step] = [step for step in WORKFLOW["jobs"]["plan"]["steps"] if step.get("name") == "Test"]
    assert step["env"] == {"OPENAI_API_KEY": "${{ secrets.OPENAI_API_KEY }}"}
    assert not step.keys() & {"if", "continue-on-error"}
    command = tmp_path / "agentsd"
    command.write_text(f'#!/bin/sh\nexec {shlex.join(warm_command())} "$@"\n')
    command.chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    summary = tmp_path / "summary.md"
    done = run_step(
        "Test", forge.person, OPENAI_API_KEY=key, PATH=path, no_proxy="127.0.0.1", GITHUB_STEP_SUMMARY=summary
    )
    assert done.returncode == code and shown in done.stdout + summary.read_text(), done.stdout
    assert "have no cases: <code>unchecked</code>" in summary.read_text()
    assert ("| **unclear** | 0 of 1 | 1 of 1 |" in summary.read_text()) == (code == 0)


def test_no_message_advises_a_package_name_that_is_on_no_index():
    sources = (Path(__file__).parents[1] / "runtime").rglob("*.py")
    assert [file.name for file in sources if "agentsd[" in file.read_text()] == []
