import base64
import hashlib
import json
import re
import threading
from array import array
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.forge import Forge
from support.repetition import first_is_quick

SYNONYMS = {"puppy": "dog", "hound": "dog", "automobile": "car"}


def embedding(text):
    words = [SYNONYMS.get(word, word) for word in re.findall(r"\w+", text.lower())]
    places = [hashlib.sha256(word.encode()).digest()[0] for word in words]
    return [float(places.count(place)) for place in range(256)]


@pytest.fixture
def embedder():
    """A stand-in for a model behind `/embeddings`, which knows a few synonyms. It refuses what OpenAI's does."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_sound = self.path == "/v1/embeddings" and all(body["input"]) and 0 < len(body["input"]) <= 2048
            if server.key not in (None, self.headers["Authorization"].removeprefix("Bearer ")):
                return self.reply(401, {"error": {"message": "invalid key"}})
            if status := server.refusal(body["input"]):
                return self.reply(status, {"error": {"message": "invalid input"}})
            if body["encoding_format"] == "float" and not server.has_floats:  # as Voyage does
                return self.reply(400, {"detail": "Value 'float' for 'encoding_format' is not valid; use 'base64'."})
            server.seen += [(body["model"], text) for text in body["input"]]
            data = [
                {"object": "embedding", "index": at, "embedding": embedding(it)} for at, it in enumerate(body["input"])
            ]
            for each in data if body["encoding_format"] == "base64" else ():
                each["embedding"] = base64.b64encode(array("f", each["embedding"])).decode()
            if server.omits_zero:  # as Gemini does
                del data[0]["index"]
            answer = {"object": "list", "model": body["model"], "data": data[::-1]}
            return self.reply(server.status if is_sound else 400, answer)

        def reply(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.status, server.key = [], 200, None
        server.refusal, server.omits_zero, server.has_floats = lambda texts: None, False, True
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.line = lambda model="one": f"embeddings: {{name: 'openai:{model}', base_url: '{url}'}}\n"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=first_is_quick(["sqlite", "postgresql"]))
def served(request, agents, serve, tmp_path):
    """`await served(files)` gives a server on each kind of database."""

    async def served(files):
        if request.param == "sqlite":
            for path, text in files.items():
                agents.write(path, text)
            return await serve()
        forge = Forge(tmp_path / "forge")
        forge.push(files)
        return await serve(follow=forge.url, database_url=request.getfixturevalue("postgres").new_database())

    return served
