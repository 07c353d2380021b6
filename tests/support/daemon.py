"""The real command line and the real daemon, as child processes."""

import json
import os
import re
import signal
import subprocess
import sys
import threading

import httpx2

from support.waiting import wait_for

TOKEN, CHAT_TOKEN = "operator-token-for-tests", "chat-token-for-tests"
AGENTSD = [sys.executable, "-m", "agentsd"]


def agentsd(*arguments, env=None, **options):
    """Run one command to its end."""
    command = [*AGENTSD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


class Daemon:
    """`agentsd run` on a free port. It can be killed and started again."""

    def __init__(self, directory, *flags, env=None):
        self.directory, self.flags = os.fspath(directory), flags
        self.env = {"AGENTSD_TOKEN": TOKEN, "AGENTSD_CHAT_TOKEN": CHAT_TOKEN, **(env or {})}
        self.process = self.http = None
        self.output = ""

    def start(self):
        command = [*AGENTSD, "run", "--dir", self.directory, "--port", "0", *map(str, self.flags)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process, begun = subprocess.Popen(command, env=os.environ | self.env, **pipes), len(self.output)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        wait_for(lambda: "listening on" in self.output[begun:] or not self._reader.is_alive(), 90)
        found = re.search(r"listening on (http://[\w.:]+)", self.output[begun:])
        assert found, self.output
        self.url = found[1]
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)
        return self

    def _read(self):
        with self.process.stdout as lines:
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
