"""The real command line and the real daemon, as child processes."""

import json
import os
import re
import signal
import subprocess
import sys
import threading

import httpx2

from support import warm
from support.waiting import wait_for

TOKEN, CHAT_TOKEN = "operator-token-for-tests", "chat-token-for-tests"
AGENTSD = [sys.executable, "-m", "agentsd"]


def warm_command():
    return [sys.executable, "-IS", warm.__file__, warm.address()]


def agentsd(*arguments, env=None, cold=False, **options):
    """Run one command to its end. Only a `cold` one makes its own imports."""
    command = [*(AGENTSD if cold else warm_command()), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


class Daemon:
    """`agentsd run` on a free port. It can be killed and started again."""

    def __init__(self, directory, *flags, env=None, cold=False, prepare=None):
        self.directory, self.flags, self.cold, self.prepare = os.fspath(directory), flags, cold, prepare
        self.env = {"AGENTSD_TOKEN": TOKEN, "AGENTSD_CHAT_TOKEN": CHAT_TOKEN, **(env or {})}
        self.process = self.http = None
        self.output = ""

    def spawn(self):
        arguments, env = ["run", "--dir", self.directory, "--port", "0", *map(str, self.flags)], os.environ | self.env
        output, into = os.pipe()
        with open(os.devnull) as nothing, open(into):  # noqa: PTH123
            if self.cold:
                self.process = subprocess.Popen(
                    [*AGENTSD, *arguments], env=env, stdin=nothing, stdout=into, stderr=into
                )
            else:
                self.process = warm.Warm(arguments, env, [nothing.fileno(), into, into], self.prepare)
        self._reader = threading.Thread(target=self._read, args=(output,), daemon=True)
        self._reader.start()

    def start(self):
        begun = len(self.output)
        self.spawn()
        wait_for(lambda: "listening on" in self.output[begun:] or not self._reader.is_alive(), 90)
        found = re.search(r"listening on (http://[\w.:]+)", self.output[begun:])
        assert found, self.output
        self.url = found[1]
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)
        return self

    def _read(self, output):
        with open(output) as lines:  # noqa: PTH123
            for line in lines:
                self.output += line

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        code = self.process.wait(90)
        self._reader.join(5)
        return code

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        if self.process:
            self.kill()
        if self.http:
            self.http.close()

    def post_chat(self, agent, text, conversation="default", headers=None, **body):
        headers = ({"X-Conversation-Id": conversation} if conversation else {}) | (headers or {})
        body = {"model": agent, "messages": [{"role": "user", "content": text}], **body}
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def say(self, agent, text, conversation="default", **options):
        response = self.post_chat(agent, text, conversation, **options)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]["message"]["content"]

    def get(self, path, **parameters):
        return self.http.get(path, params=parameters).raise_for_status().json()

    def status(self, agent):
        return self.get(f"/api/agents/{agent}")

    def messages(self, agent, conversation="default"):
        return self.get(f"/api/agents/{agent}/conversations/{conversation}", limit=1000)["messages"]

    def command(self, *arguments, **options):
        return agentsd(*arguments, "--dir", self.directory, env=self.env, **options)

    def report(self, *arguments):
        done = self.command(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)
