"""A bare repository over HTTP on loopback, behind a password."""

import base64
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "deploy", "Zq7tok3n91xKd04LmVw2"


class GitHttp(ThreadingHTTPServer):
    """`state` is `up`, `down`, `hanging`, or `read-only`, which refuses pushes."""

    def __init__(self, forge):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.state, self.closing = forge.bare.path.parent, "up", threading.Event()
        self.login = f"{USER}:{PASSWORD}"
        self.site = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, login=f"{USER}:{PASSWORD}"):
        return f"http://{login}{'@' if login else ''}{self.site}/remote.git"

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.state == "hanging":
            server.closing.wait()
        elif server.state == "down":
            self._answer(503)
        elif self.headers.get("Authorization") != f"Basic {base64.b64encode(server.login.encode()).decode()}":
            self._answer(401, ['WWW-Authenticate: Basic realm="git"'])
        elif server.state == "read-only" and "git-receive-pack" in self.path:
            self._answer(403)
        else:
            request = {
                "GIT_PROJECT_ROOT": str(server.root),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "REMOTE_USER": USER,
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | request, capture_output=True)
            head, _, content = done.stdout.partition(b"\r\n\r\n")
            self._answer(200, head.decode().splitlines(), content)

    def do_POST(self):
        self.do_GET()

    def _answer(self, status, headers=(), content=b""):
        self.send_response(status)
        for header in (*headers, f"Content-Length: {len(content)}"):
            self.send_header(*header.split(": ", 1))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
