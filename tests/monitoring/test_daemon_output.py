"""What a real daemon prints and exports."""

import json
import os
import pty
import signal
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import warm
from support.daemon import CHAT_TOKEN, TOKEN, agentsd
from support.directory import OPEN, modify
from support.provider import Answer

KEY = "sk-a-key-for-the-stand-in"


class Collector(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        server.received = []
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_every_line_is_json_and_spans_arrive_and_neither_holds_a_secret(agents, daemon, provider, collector):
    agents.write("bot.yaml", OPEN + provider.model(api_key="${MODEL_KEY}"))
    agents.write("broken.yaml", "instructions: [\n")
    env = {
        "MODEL_KEY": KEY,
        "no_proxy": "127.0.0.1",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=fleet",
    }
    running = daemon("--log-format", "json", env=env)
    running.say("bot", "Private words.")
    running.say("bot", modify("Be loud."))
    provider.script.append(Answer(f"{KEY} is\nno good", status=400))
    assert running.post_chat("bot", "Private words.").is_error
    assert running.stop() == 0

    lines = [json.loads(line) for line in running.output.splitlines()]
    assert all({"time", "level", "kind", "message"} <= line.keys() for line in lines)
    levels = {line["kind"]: line["level"] for line in lines}
    assert levels.keys() >= {"daemon", "start", "turn", "tool_call", "self_change"}
    assert (levels["rejected"], levels["turn_failed"], levels["log"]) == ("error", "error", "warning")

    assert {path for path, _ in collector.received} == {"/v1/traces"}
    batches = [
        each for _, body in collector.received for each in ExportTraceServiceRequest.FromString(body).resource_spans
    ]
    ours = [each for batch in batches for each in batch.scope_spans if each.scope.name == "agentsd"]
    names = [span.name for each in ours for span in each.spans]
    assert set(names) == {
        "invoke_agent bot",
        "chat stand-in",
        "execute_tool modify_instructions",
        "change bot",
        "change broken",
    }
    assert names.count("invoke_agent bot") == 3
    assert {each.key: each.value.string_value for each in batches[0].resource.attributes}["service.name"] == "fleet"
    for secret in (KEY, TOKEN, CHAT_TOKEN, "#code=", "Private words"):
        assert secret not in running.output + str(batches)


def test_a_failure_to_start_is_json_too(agents):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = agentsd("run", "--dir", agents.path, "--port", taken.getsockname()[1], "--log-format", "json")
    line = json.loads(done.stdout)
    assert (done.returncode, done.stderr, line["level"]) == (1, "", "error")
    assert "can't listen" in line["message"]


def test_the_sign_in_link_is_shown_in_a_terminal_and_written_to_no_log(agents, daemon):
    agents.write("bot.yaml", "model: echo\n")
    logged = daemon()
    assert logged.stop() == 0 and "#code=" not in logged.output and "`agentsd console` prints" in logged.output
    screen, terminal = pty.openpty()
    process = warm.Warm(["run", "--dir", os.fspath(agents), "--port", "0"], dict(os.environ), [terminal] * 3)
    os.close(terminal)
    with open(screen) as lines:  # noqa: PTH123
        try:
            assert "#code=" in next(line for line in lines if "console  " in line)
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait(30)
