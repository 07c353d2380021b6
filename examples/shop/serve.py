"""The shop's backend: it serves the page, and gets the customer's token with a chat token that stays here."""

import argparse
import contextlib
import json
import os
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

PUBLIC = Path(__file__).parent / "public"
CUSTOMER = "c-17"  # A real shop takes her from its own sign-in.


def customers_token(daemon: str, agent: str) -> str:
    """Asks agentsd for a token that is this customer, with this agent, for 15 minutes."""
    wanted = {"user": CUSTOMER, "agents": [agent], "expires_in": 900}
    headers = {"Authorization": f"Bearer {os.environ['AGENTSD_CHAT_TOKEN']}", "Content-Type": "application/json"}
    with urlopen(Request(f"{daemon}/v1/user_tokens", json.dumps(wanted).encode(), headers), timeout=10) as response:
        return json.load(response)["token"]


class Shop(SimpleHTTPRequestHandler):
    """Answers `POST /token`, and any GET with a file of `public/`."""

    def __init__(self, daemon: str, agent: str, *connection) -> None:
        self.daemon, self.agent = daemon, agent
        super().__init__(*connection, directory=PUBLIC)

    def do_POST(self) -> None:
        if self.path != "/token":
            return self.send_error(404)
        try:
            token = customers_token(self.daemon, self.agent)
        except OSError as error:
            self.log_error("agentsd at %s gave no token: %s", self.daemon, error)
            return self.send_error(502)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(json.dumps({"daemon": self.daemon, "agent": self.agent, "token": token}).encode())
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--daemon", default="http://127.0.0.1:8417", help="the address of agentsd")
    parser.add_argument("--agent", default="shop", help="the agent that the page talks to")
    options = parser.parse_args()
    if not os.environ.get("AGENTSD_CHAT_TOKEN"):
        sys.exit("Set AGENTSD_CHAT_TOKEN to the chat token that agentsd runs with.")
    handler = partial(Shop, options.daemon.rstrip("/"), options.agent)
    with ThreadingHTTPServer(("127.0.0.1", options.port), handler) as server:
        print(f"The shop is at http://127.0.0.1:{server.server_port}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
