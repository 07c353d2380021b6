"""npm's `oidc-provider` on loopback, as a company's sign-in."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

NPM = Path(__file__).parents[1] / "npm"
CLIENT_SECRET = "client-secret-for-tests"
ROLES = "writers=editor, leads=approver, staff=viewer"


def account(email, *groups, verified=True):
    return {"email": email, "email_verified": verified, "groups": groups}


class Company:
    """The provider, and the variables with which a daemon uses it."""

    def __init__(self):
        if not (shutil.which("node") and (NPM / "node_modules/oidc-provider").exists()):
            pytest.skip("needs npm's oidc-provider")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._node = subprocess.Popen(["node", NPM / "oidc.mjs", CLIENT_SECRET], text=True, **pipes)
        self.issuer = self._node.stdout.readline().strip()
        self.env = {
            "AGENTSD_OIDC_ISSUER": self.issuer,
            "AGENTSD_OIDC_CLIENT_ID": "console",
            "AGENTSD_OIDC_CLIENT_SECRET": CLIENT_SECRET,
            "AGENTSD_OIDC_ROLES": ROLES,
        }

    def set(self, **settings):
        """Changes the settings of `oidc.mjs`, and returns the tokens that it has given, by kind."""
        print(json.dumps(settings), file=self._node.stdin, flush=True)
        return json.loads(self._node.stdout.readline())

    def close(self):
        self._node.kill()
        self._node.wait()
        self._node.stdin.close()
        self._node.stdout.close()
