"""What people do to the graph's code and its daemon, and what that means for each question that is open."""

import json
from dataclasses import dataclass

from reference_model.cart import FILE, Version

STANDS, EITHER, WITHDRAWN = range(3)


@dataclass
class Claim:
    """A question's claim on the code that asked it. Its fate can only get worse."""

    version: Version
    moment: int
    fate: int = STANDS


@dataclass(frozen=True)
class Moment:
    """The state of the code at a commit."""

    commit: str
    in_files: Version
    released: tuple
    versions_made: int


class Developers:
    def __init__(self, deployment, chance):
        self.deployment, self.chance, self.agent = deployment, chance, "cart"
        self.versions = [Version()]  # by number
        self.in_files, self.candidate = Version(), None
        self.released = (Version(),)  # what has been stable and was not taken back, with today's last
        self.untried = set()  # the candidates since the last verdict
        self.before_last_edit = None  # while that can be reverted
        self.moments, self.claims = [], []
        self.stories = [  # A step that needs an edit comes after one.
            *([self.edit, step] for step in (self.edit, self.finish, self.abort, self.revert)),
            *([self.release, step] for step in (self.revert, self.roll_back)),
            *([step] for step in (self.roll_back, self.restart, self.rename, self.restore)),
        ]
        self._look()

    @property
    def serving(self):
        return {self.released[-1], self.candidate} - {None}

    def claim(self, version):
        self.claims.append(Claim(version, len(self.moments) - 1))
        return self.claims[-1]

    def fate_of(self, claim):
        """The design does not say what happens where the very code that was taken back serves again."""
        return min(claim.fate, EITHER) if claim.version in self.serving else claim.fate

    def edit(self):
        self.versions.append(self.chance.choice(self.in_files.edits(len(self.versions))))
        self.before_last_edit, self.in_files = self.in_files, self.versions[-1]
        self.deployment.edit(FILE, self.in_files.source())
        self._look()
        assert self.candidate == self.in_files, "an edit is not being rolled out"

    def finish(self):
        if self.candidate:
            self._post("rollout/finish")
            self.untried.clear()
            self._look()

    def release(self):
        self.edit()
        self.finish()

    def abort(self):
        if self.candidate:
            self._post("rollout/abort")
            self._mark(EITHER, lambda claim: claim.version in self.untried)
            self._mark(WITHDRAWN, lambda claim: claim.version == self.candidate)
            self.untried.clear()
            self._look()

    def revert(self):
        if old := self.before_last_edit:
            # A text that never was stable, and is typed back by hand, can't be told from a further edit.
            is_a_return = self.deployment.has_commit or old in self.released
            self.deployment.revert(FILE)
            self._mark(WITHDRAWN if is_a_return else EITHER, lambda claim: claim.version == self.in_files)
            self.in_files, self.before_last_edit = old, None
            self._look()

    def roll_back(self):
        number = self.chance.randrange(max(len(self.moments) - 5, 0), len(self.moments))
        then = self.moments[number]
        preview = self.deployment.node.http.post(self._path("rollback"), json={"to": then.commit, "dry_run": True})
        if "sides" in preview.json():
            self._post("rollback", to=then.commit)
            self._mark(EITHER, lambda claim: claim.moment > number or claim.version not in then.released)
            self._mark(WITHDRAWN, lambda claim: claim.version.number >= then.versions_made)
            self.in_files, self.released, self.before_last_edit = then.in_files, then.released, None
            self._look()

    def restart(self):
        self.deployment.restart()

    def rename(self):
        if self.deployment.can_rename:
            self._post("rename", name=(name := f"cart-{len(self.moments)}"))
            self.agent = name
            self._look()

    def restore(self):
        self.deployment.restore_a_backup()

    def _look(self):
        """Learns from the replies which version each side has. The walk of the shop holds the sides to promise 12."""
        status = self.deployment.node.status(self.agent)
        assert not status["error"], status
        stable = self._version_for({})
        self.candidate = self._version_for({"X-Agentsd-Revision": "candidate"}) if status["rollout"] else None
        self.untried |= {self.candidate}
        kept = self.released.index(stable) if stable in self.released else None
        self.released = (*self.released[:kept], stable)
        self.moments.append(Moment(status["commit"], self.in_files, self.released, len(self.versions)))

    def _version_for(self, headers):
        return self.versions[json.loads(self.deployment.node.say(self.agent, "look", None, headers=headers))["version"]]

    def _mark(self, fate, applies):
        for claim in filter(applies, self.claims):
            claim.fate = max(claim.fate, fate)

    def _path(self, route):
        return f"/api/agents/{self.agent}/{route}"

    def _post(self, route, **body):
        answer = self.deployment.node.http.post(self._path(route), json=body)
        assert answer.status_code == 200, answer.text
