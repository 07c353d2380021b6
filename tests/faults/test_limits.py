"""Each limit of docs/reference/settings.md, tried past its edge against one daemon under a memory cap."""

import contextlib
import inspect
import json
import re
import resource
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from agentsd.settings import Settings
from support.daemon import TOKEN
from support.directory import OPEN, call, modify
from support.provider import Answer, Provider
from support.waiting import wait_for
from users.shop import screenshot

MEMORY_CAP = 2**30  # RLIMIT_DATA: the heap, private mappings and thread stacks
LOWERED = {"model_timeout": 3, "tool_timeout": 3, "mcp_connect_seconds": 0.2, "check_timeout": 3}
LOWERED |= {"code_timeout": 1, "max_journal_entries": 10, "max_parallel_checks": 2, "max_stuck_calls": 1}
LOWERED |= {"room_timeout": 0.2, "max_image_bytes_in_flight": 10, "max_worker_memory_bytes": 200_000_000}
QUICK = {"max_agent_files": 20, "max_agent_bytes": 300_000, "max_image_bytes": 1000, "max_waiting_calls": 2}
QUICK |= {"max_file_bytes": 100_000, "max_waiting_deliveries": 3, "max_model_calls": 4}
TOOLS = {
    "text": {"code": "def run(size: int):\n    return 'x' * size"},
    "hoard": {"code": "def run(size: int):\n    return len('x' * size)"},
    "spin": {"code": "def run():\n    while True:\n        pass"},
    "leak": {"file": "leaky/main.py:leak", "timeout": 30},
    "nap": {"import": "napping:nap"},
    "stick": {"import": "napping:stick", "timeout": 0.05},
}
HOARDER = """
from langgraph.func import entrypoint

@entrypoint()
def graph(size: str):
    return entrypoint.final(value="Kept.", save="x" * int(size))
"""


class Trial:
    def __init__(self, running, agents, provider, limits):
        self.running, self.agents, self.provider, self.limits = running, agents, provider, limits
        self.http, self.release = running.http, threading.Event()

    def result(self, message):
        self.running.say("bot", message, "tools")
        return self.running.messages("bot", "tools")[-2]["content"]

    def rejection(self, text):
        self.agents.write("edited.yaml", text)
        return refusal(self.http.post("/api/agents/edited/reload"), 409)

    def hang(self):
        self.provider.requests.clear()
        self.provider.respond = lambda _: Answer("late", wait=self.release)


def refusal(response, status):
    assert response.status_code == status, response.text[:500]
    return response.json()["error"]["message"]


def files(trial):
    size, depth = trial.limits.max_file_bytes, trial.limits.max_nesting
    assert f"{size:,}" in trial.rejection("#" * (size + 1))
    laughs = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    assert f"{size:,}" in trial.rejection(f"a0: &a0 {'x' * 500}\n{laughs}")
    assert f"more than {depth} deep" in trial.rejection(f"a: {'[' * (depth + 1)}{']' * (depth + 1)}")


def files_that_are_slow_to_parse(trial):
    assert "20,000 keys and values" in trial.rejection(f"a: [{'1,' * 20_001}]")
    assert f"more than {trial.limits.max_nesting} deep" in trial.rejection(f"a: {'[' * 5000}{']' * 5000}")


def a_mute_mcp_server(trial):
    mute = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    assert "did not answer in time" in trial.rejection(json.dumps({"model": "echo", "mcp_servers": {"mute": mute}}))


def requests(trial):
    size = trial.limits.max_request_bytes
    for content in (bytes(size + 1), iter([bytes(size), b" "])):
        assert f"{size:,}" in refusal(trial.http.post("/v1/chat/completions", content=content), 413)
    assert trial.http.post("/api/events/unheard", content=bytes(size)).status_code == 202


def bytes_in_flight(trial):
    """Uploads that have begun, and stall."""
    size, address = trial.limits.max_request_bytes, urlsplit(trial.running.url)
    head = f"POST /api/events/unheard HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {TOKEN}\r\n"
    with contextlib.ExitStack() as stack:
        for _ in range(trial.limits.max_bytes_in_flight // size):
            upload = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            upload.sendall(f"{head}Content-Length: {size}\r\nExpect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in upload.recv(1000)
        refused = trial.http.post("/api/events/unheard", content=bytes(300_000))
        assert f"{trial.limits.max_bytes_in_flight:,}" in refusal(refused, 503)
    wait_for(lambda: trial.http.post("/api/events/unheard", content=bytes(300_000)).is_success)


def images_in_flight(trial):
    """Without our hook, Ollama's package holds a call's images until the call ends."""
    release, said = threading.Event(), [{"role": "user", "content": screenshot()}]
    with Provider("ollama") as provider, ThreadPoolExecutor() as pool:
        trial.agents.write("sees.yaml", provider.model(timeout=60, options={"async_client_kwargs": {"auth": None}}))
        wait_for(lambda: trial.running.post_chat("sees", "hi").is_success)
        provider.script.append(Answer("ok", wait=release))
        first = pool.submit(trial.http.post, "/v1/chat/completions", json={"model": "sees", "messages": said})
        wait_for(lambda: not provider.script)
        refused = trial.http.post("/v1/chat/completions", json={"model": "sees", "messages": said * 2})
        release.set()
        assert f"{trial.limits.max_image_bytes_in_flight:,} bytes" in refusal(refused, 429)
        assert first.result().is_success


def stuck_calls(trial):
    count = trial.limits.max_stuck_calls
    for _ in range(count):
        assert "timed out" in trial.result(call("stick"))
    assert "timed out" not in trial.result(call("stick"))
    assert trial.running.status("bot")["stuck_calls"] == {"stick": count}


def a_workers_memory(trial):
    assert f"{trial.limits.max_worker_memory_bytes:,}" in trial.result(call("leak"))


def instructions(trial):
    size, head = trial.limits.max_instructions_chars, trial.agents.head()
    assert f"{size:,}" in trial.result(modify("x" * (size + 1)))
    assert trial.agents.head() == head


def tools(trial):
    limits = trial.limits
    size = limits.max_tool_result_chars
    assert trial.result(call("text", size=size)) == "x" * size
    shortened = trial.result(call("text", size=2 * size))
    assert size / 2 < len(shortened) < size + 200
    assert shortened.strip("x")
    assert f"{limits.max_code_output_chars:,}" in trial.result(call("text", size=limits.max_code_output_chars + 1))
    assert "memory" in trial.result(call("hoard", size=limits.max_code_memory_bytes + 1)).lower()
    assert "time" in trial.result(call("spin")).lower()
    assert trial.result(call("hoard", size=3)) == "3"


def model_calls(trial):
    count = trial.limits.max_model_calls
    trial.provider.respond = lambda _: Answer(calls=[("absent", {})])
    assert f"{count} model calls" in refusal(trial.running.post_chat("patient", "go", "loop"), 500)
    assert len(trial.provider.requests) == count


def queued_turns(trial):
    count = trial.limits.max_queued_turns
    with ThreadPoolExecutor(count + 2) as pool:
        trial.hang()
        turns = [pool.submit(trial.running.post_chat, "patient", "go", "queue") for _ in range(count + 2)]
        wait_for(lambda: any(turn.done() and turn.result().status_code == 429 for turn in turns))
        trial.release.set()
        refused = [turn.result() for turn in as_completed(turns) if turn.result().status_code == 429]
    trial.release.clear()
    assert [f"{count} turns" in refusal(response, 429) for response in refused] == [True]


def timeouts(trial):
    trial.hang()
    with ThreadPoolExecutor() as pool:
        tool = pool.submit(trial.result, call("nap"))
        model = pool.submit(trial.running.post_chat, "remote", "go", "hang")
        checks = trial.http.post("/api/agents/remote/test", json={}).text
        assert f"longer than {trial.limits.check_timeout:g} seconds" in checks
        assert f"timed out after {trial.limits.tool_timeout:g} seconds" in tool.result()
        assert f"{trial.limits.model_timeout:g} seconds" in refusal(model.result(), 504)


def parallel_checks(trial):
    """The model is rude if one run more than the limit reaches it at once."""
    count, begun = trial.limits.max_parallel_checks, []
    crowd = threading.Barrier(count + 1)

    def respond(_):
        begun.append(None)
        with contextlib.suppress(threading.BrokenBarrierError):
            crowd.wait(0.3)
            return Answer("rude")
        return Answer("polite")

    trial.provider.respond = respond
    report = trial.http.post("/api/agents/patient/test", json={}).text
    assert len(begun) > count
    assert "rude" not in report, "too many runs were at the model at once"


def triggers(trial):
    limits, post = trial.limits, trial.http.post
    chain = " ".join(f"other/{n}" for n in range(limits.max_event_chain))
    assert "chain of events ends" in refusal(post("/hooks/bot/in", headers={"X-Agentsd-Chain": chain}), 409)
    assert post("/hooks/bot/in", content="x" * 20 * limits.max_payload_chars).status_code == 202
    wait_for(lambda: trial.http.get("/api/agents/bot/conversations/trigger:in").is_success)
    assert len(trial.running.messages("bot", "trigger:in")[0]["content"]) < limits.max_payload_chars + 1000
    post("/api/agents/edited/suspend", json={}).raise_for_status()
    for _ in range(limits.max_waiting_deliveries):
        assert post("/hooks/edited/in").status_code == 202
    assert f"{limits.max_waiting_deliveries:,}" in refusal(post("/hooks/edited/in"), 503)


def journal(trial):
    count = trial.limits.max_journal_entries
    for _ in range(count):
        trial.running.say("bot", "hello", "journal")
    entries, audit = (trial.running.get("/api/events", limit=10_000, **only) for only in ({}, {"kind": "audit"}))
    assert audit and len([each for each in entries if each not in audit]) <= count < len(entries)


def an_agents_files(trial):
    limits = trial.limits
    for name, count, size in (("many", limits.max_agent_files, 1), ("large", 0, limits.max_file_bytes)):
        trial.agents.write(f"{name}/one/SKILL.md", "---\nname: one\ndescription: One.\n---\n")
        for number in range(count or limits.max_agent_bytes // size + 1):
            trial.agents.write(f"{name}/one/{number}.txt", "x" * size)
        assert "limit" in trial.rejection(f"model: echo\nskills: [{name}]\n")


def delegates(trial):
    said, depth = "The end.", trial.limits.max_delegation_depth
    for level in reversed(range(depth + 1)):
        said = call("ask_ping" if level % 2 else "ask_pong", message=said)
    answer = trial.running.say("ping", said)
    assert "Error:" in answer and "The end." not in answer and str(depth) in answer


def a_graphs_state(trial):
    most = trial.limits.max_graph_state_bytes
    trial.agents.write("hoarder/main.py", HOARDER)
    trial.agents.write("hoarder.yaml", "graph: hoarder/main.py:graph\n")
    wait_for(lambda: trial.running.post_chat("hoarder", str(most // 2)).is_success)
    assert f"is {most:,}" in refusal(trial.running.post_chat("hoarder", str(most)), 500)


def images_and_waiting_calls(trial):
    limits = trial.limits
    for parts in (screenshot(bytes(limits.max_image_bytes)), screenshot() * (limits.max_images + 1)):
        assert "the limit of" in refusal(trial.running.post_chat("bot", parts), 400)
    held = [trial.running.say("ping", call("wait", size=size)) for size in range(limits.max_waiting_calls + 1)]
    assert "Pending approval" in held[-2] and "which is the limit" in held[-1]


ATTEMPTS = [files, requests, instructions, tools, model_calls, queued_turns, timeouts, parallel_checks]
ATTEMPTS += [triggers, journal, bytes_in_flight, stuck_calls, an_agents_files, delegates, images_and_waiting_calls]
ATTEMPTS += [images_in_flight, a_workers_memory, a_graphs_state]
COSTLY = [files_that_are_slow_to_parse, a_mute_mcp_server]


def test_no_limit_is_left_untried():
    limits = [name for name in Settings.model_fields if name.startswith("max_")]
    tried = "".join(map(inspect.getsource, ATTEMPTS))
    assert [name for name in limits if f"limits.{name}" not in tried] == []


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
@pytest.mark.slow
def test_past_each_limit_the_daemon_refuses_and_serves_on(agents, daemon, provider, tmp_path, soak):
    given = LOWERED if soak else LOWERED | QUICK
    hook = "triggers: {in: {type: webhook}}\n"
    napping = "import asyncio, time\nasync def nap(): await asyncio.sleep(600)\ndef stick(): time.sleep(600)\n"
    (tmp_path / "napping.py").write_text(napping)
    agents.write("bot.yaml", f"model: echo\n{OPEN}{hook}tools: {json.dumps(TOOLS)}\n")
    agents.write(
        "leaky/main.py", "import time\ndef leak(): return [time.sleep(0.01) or b'x' * 2**22 for _ in range(200)]\n"
    )
    agents.write("edited.yaml", f"model: echo\n{hook}")
    waits = f"tools: {{wait: {json.dumps(TOOLS['text'])}}}\ntool_rules: {{wait: {{approval: true}}}}\n"
    agents.write("ping.yaml", "model: echo\ndelegates: {pong: Anything.}\n" + waits)
    agents.write("pong.yaml", "model: echo\ndelegates: {ping: Anything.}\n")
    for name, own, runs in (("remote", {}, 1), ("patient", {"timeout": 60}, given["max_parallel_checks"] + 1)):
        check = {"say": "hi", "expect": {"not_contains": "rude"}, "repeat": runs}
        agents.write(f"{name}.yaml", f"{provider.model(**own)}checks: {json.dumps({'polite': check})}\n")
    agents.init().commit()
    env = {f"AGENTSD_{name.upper()}": str(value) for name, value in given.items()}
    running = daemon(cold=soak, env=env | {"PYTHONPATH": str(tmp_path)})
    resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    trial = Trial(running, agents, provider, Settings(**given))
    provider.requests.clear()
    try:
        for attempt in COSTLY + ATTEMPTS if soak else ATTEMPTS:
            attempt(trial)
            assert "Be terse." in running.say("bot", "hello"), attempt.__name__
    finally:
        trial.release.set()
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.process.pid}/status").read_text())[1]
    print(f"limits: the daemon's peak was {int(peak) // 1024} MiB, under a cap of {MEMORY_CAP // 2**20} MiB")
    assert running.stop() == 0
    assert "MemoryError" not in running.output
