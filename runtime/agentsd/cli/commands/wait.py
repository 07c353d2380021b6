"""`wait`, for the job that follows a merge."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from agentsd.app.offline import Offline
from agentsd.cli.client import Client, api_path
from agentsd.cli.options import Dir, Json, Url
from agentsd.cli.output import print_json, say, short
from agentsd.cli.target import remote_client
from agentsd.errors import InvalidInput, NotFound, Unavailable
from agentsd.settings import Settings
from agentsd_watcher import GitError

_POLL_SECONDS, _FETCH_SECONDS = 0.2, 5
_LEAST_ANSWER_SECONDS = 30
_AGE_ROUNDING_SECONDS = 0.1


def wait(
    revision: Annotated[str, typer.Argument(metavar="REV")],
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long to wait.")] = 300,
    until_rollout: Annotated[
        bool,
        typer.Option("--until-rollout", help="Succeed once its rollout has begun, without waiting for the verdict."),
    ] = False,
    directory: Dir = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Exit with 0 once a commit serves, with 1 if it was rejected, and with 3 if the time runs out."""
    settings = Settings.load(dir=directory)
    remote = remote_client(settings, url)
    asking = _Asking(directory, remote, _in_this_checkout(settings, revision) if remote else revision)
    deadline = time.monotonic() + timeout
    while True:
        found = asking.ask(deadline)
        has_begun = until_rollout and bool(found.get("rolling_out"))
        if has_begun or found["state"] != "pending" or time.monotonic() >= deadline:
            break
        time.sleep(_POLL_SECONDS)
    if as_json:
        print_json(found)
    else:
        state = f"is still pending after {timeout:g} seconds" if found["state"] == "pending" else f"is {found['state']}"
        if has_begun:
            state = "has begun to serve"
        if found["state"] == "rejected" and found.get("serves"):
            rejecting = dict.fromkeys(problem.partition(":")[0] for problem in found["problems"])
            state = f"is rejected by {', '.join(rejecting)}, and serves {', '.join(found['serves'])}"
        headline = f"{short(found['commit']) if found['commit'] else revision} {state}"
        say("\n  ".join([headline, *found["problems"], *found.get("notes", ())]))
    raise typer.Exit(0 if has_begun else {"serving": 0, "rejected": 1, "pending": 3}[found["state"]])


@dataclass(eq=False, repr=False)
class _Asking:
    """Asks the daemon about a revision. While the daemon starts, restarts or clones, the answer is "pending"."""

    _directory: Path | None
    _remote: Client | None
    _revision: str

    def __post_init__(self) -> None:
        self._begun, self._next_fetch = time.monotonic(), 0.0

    def ask(self, deadline: float) -> dict[str, Any]:
        try:
            client = self._client()
            client.seconds = min(client.seconds, max(deadline - time.monotonic(), _LEAST_ANSWER_SECONDS))
            if fetch := time.monotonic() >= self._next_fetch:
                self._next_fetch = time.monotonic() + _FETCH_SECONDS
            self._name_the_tip(client, fetch)
            found = client.get(f"{api_path('revisions', self._revision)}?fetch={fetch}")
        except (Unavailable, NotFound) as error:
            return {"state": "pending", "commit": None, "problems": [str(error)], "serves": []}
        self._revision = found["commit"] or self._revision
        return dict(found)

    def _client(self) -> Client:
        if self._remote:
            return self._remote
        settings = Settings.load(dir=self._directory)
        if settings.dir.is_dir() and (client := Client.find(Offline(settings), patient=False)):
            return client
        raise Unavailable(f"no daemon is running on {settings.dir}")

    def _name_the_tip(self, client: Client, fetch: bool) -> None:
        """The followed branch means its tip as of now, and only the daemon has the credentials to learn that."""
        try:
            sync = client.get("/api/sync")
        except NotFound:
            return
        if self._revision.removeprefix("origin/") != sync["branch"]:
            return
        sync = client.get("/api/sync?fetch=true") if fetch else sync
        age, waited = sync["last_sync_age"], time.monotonic() - self._begun + _AGE_ROUNDING_SECONDS
        if age is None or age > waited or not sync["attempted"] or not fetch:
            raise Unavailable(sync["error"] or f"{sync['branch']} has not been fetched yet")
        self._revision = sync["attempted"]


def _in_this_checkout(settings: Settings, revision: str) -> str:
    """From another machine, a name such as HEAD means what it does in the checkout that the command runs in."""
    place = settings.dir if settings.dir.is_dir() else Path.cwd()
    with contextlib.suppress(GitError):
        if source := Offline(settings.model_copy(update={"dir": place})).source:
            return source.repo.resolve(revision) or revision
    if revision.startswith(("HEAD", "@")):
        raise InvalidInput(f"{revision} means nothing outside a checkout; give a commit id or the followed branch")
    return revision
