"""Wheels built on the spot, and a package index on loopback that serves them."""

import base64
import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel(name, version, needs=(), files=None):
    """The file's name and its bytes. Its one module has the `VERSION`."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {it}" for it in needs)]
    content = {
        f"{module}/__init__.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **(files or {}),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, text in content.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{module}-{version}-py3-none-any.whl", data.getvalue()


class PackageIndex(ThreadingHTTPServer):
    """It answers 503 while it `is_down`, waits while `flowing` is clear, and asks for its `password` if it has one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.wheels, self.requests, self.is_down, self.password = {}, [], False, None
        self.flowing = threading.Event()
        self.flowing.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that is killed in mid-request is no fault."""

    def add(self, name, *versions, **more):
        """Returns the hash of the last, as a requirements file has it."""
        for version in versions:
            file, data = wheel(name, version, **more)
            self.wheels[file] = data
        return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, last = self.server, self.path.rstrip("/").rpartition("/")[2]
        index.requests.append(self.path)
        index.flowing.wait()
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        files = [file for file in index.wheels if file.partition("-")[0] == last.replace("-", "_")]
        body = index.wheels.get(last) or "".join(f'<a href="/files/{file}">{file}</a>' for file in files).encode()
        is_refused = index.password and given.partition(":")[2] != index.password
        self.send_response(503 if index.is_down else 401 if is_refused else 200 if body else 404)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
