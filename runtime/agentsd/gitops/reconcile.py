"""Moves the live branch to upstream's files with the live overlays on them. It runs on the git thread.

Every commit that anyone pushed becomes an ancestor, so nothing is lost and no push needs force. What a commit *changes*
is taken only where it may be. The first-parent line holds only what was taken, so the ledger and rollback can read it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from agentsd.config import layout
from agentsd.gitops.overlays import Blobs, Overlays
from agentsd.history.sources.remote import RemoteSource
from agentsd.history.sources.source import SEARCH_DEPTH
from agentsd.history.sources.upstream import Pin
from agentsd.history.trailers import Trailers, trailers_of
from agentsd.settings import Settings
from agentsd_watcher import GitBusy, GitError
from agentsd_watcher.clone import BRANCH, Clone
from agentsd_watcher.refs import TRACKING
from agentsd_watcher.repository import SELF

_LONGEST_LINE = 10_000


@dataclass
class Reconciled:
    """Where a reconciliation left the live branch."""

    attempted: str | None  # the followed branch's tip
    upstream: str  # the commit whose base files count
    head: str
    refusal: str | None = None  # why the tip is not that commit
    warnings: list[str] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Reconciler:
    """Composes the live branch from what was fetched."""

    _settings: Settings
    _source: RemoteSource

    def __post_init__(self) -> None:
        self._repo, self._signatures, self._clone = self._source.repo, self._source.signatures, Clone(self._source.repo)
        self._overlays = Overlays(self._source, self._clone)
        self._one_branch = self._settings.push_branch == self._settings.branch

    def reconcile(self) -> Reconciled:
        """Moves the live branch and the upstream ref, if anything is new."""
        repo, settings = self._repo, self._settings
        if obstacle := repo.obstacle():
            raise GitBusy(obstacle)
        head, tip, was = repo.head(), repo.refs.read(TRACKING + settings.branch), self._source.upstream.commit
        upstream, refusal = self._deployable(tip, was)
        if upstream is None:
            raise GitError(refusal)
        result = Reconciled(tip, upstream, head or upstream, refusal)
        parents, overlays = [head] if head else [], self._overlays.at(head)
        live = repo.refs.read(TRACKING + settings.push_branch)
        # Where both are one branch, what lies beyond the upstream commit is either ours, or was refused.
        if self._one_branch and (live == upstream or refusal):
            live = None
        if live and not (head and repo.descends(head, live)):
            parents, overlays = self._take_live(live, head, overlays, result)
        else:
            live = None
        parents, overlays = self._take_upstream(upstream, was, parents, overlays)
        tree = self._clone.tree_with(upstream, layout.OVERLAYS, self._with_valid_pins(overlays, head, result))
        result.head = self._commit(tree, parents, live, was, result)
        if (result.head, upstream) != (head, was):
            branch = f"refs/heads/{BRANCH}"
            repo.refs.update({branch: result.head, self._source.upstream.ref: upstream}, "sync", expect={branch: head})
            self._check_out(result)
        return result

    def _deployable(self, tip: str | None, was: str | None) -> tuple[str | None, str | None]:
        """The newest commit that may be deployed, and what is wrong with the tip if it is another."""
        settings, refusal = self._settings, None
        if tip is None:
            return was, f"the remote has no branch {settings.branch}"
        searches = tip != was and (self._signatures.verifies or not (was or self._clone.has_directory(tip)))
        for commit in self._line(tip) if searches else [tip]:
            if commit == was or self._signatures.deploys(commit):
                if not (self._signatures.deploys(commit) or self._only_overlays(commit)):
                    refusal = refusal or f"{commit[:12]} was deployed before, but is not signed by an allowed signer"
                if self._clone.has_directory(commit):
                    return commit, refusal
                refusal = refusal or f"{commit[:12]} has no folder {settings.path}"
                if was:
                    break
            elif not (self._one_branch and self._only_overlays(commit)):
                refusal = refusal or f"{commit[:12]} is not signed by an allowed signer"
        return was, refusal or f"no commit of {settings.branch} is signed by an allowed signer"

    def _line(self, commit: str) -> Iterator[str]:
        """A commit and those before it. From a merge of ours it goes to the parent that the base files came from."""
        for _ in range(SEARCH_DEPTH):
            yield commit
            found = self._repo.commit(commit)
            if not found.parents:
                return
            named = trailers_of(found).upstream or ""
            commit = named if named in found.parents and self._signatures.is_ours(commit) else found.parents[0]

    def _only_overlays(self, commit: str) -> bool:
        """Whether a commit is ours, and its base files are those of one of its parents."""
        trees = [
            self._clone.tree_with(each, layout.OVERLAYS, {}) for each in (commit, *self._repo.commit(commit).parents)
        ]
        return self._signatures.is_ours(commit) and trees[0] in trees[1:]

    def _take_live(self, live: str, head: str | None, overlays: Blobs, result: Reconciled) -> tuple[list[str], Blobs]:
        """The parents that can be trusted, and the overlays with what the remote's live branch may change in them."""
        parents = [head] if head else []
        # On a machine that has run, a person's commit is judged against the last of ours that they can have seen.
        ours = next(filter(self._is_this_deployments, self._clone.commits(live, by=SELF, limit=SEARCH_DEPTH)), None)
        anchor = ours or self._clone.merge_base(live, [result.upstream])
        if anchor is None:
            theirs = {}
        else:
            is_signed = self._signatures.deploys(live)
            theirs = self._overlays.undoing(anchor, live) if is_signed else self._overlays.at(anchor)
            base = self._overlays.at(self._clone.merge_base(anchor, parents))
            overlays = self._overlays.merged(base, overlays, theirs)
            parents = [anchor] if head is None or self._repo.descends(anchor, head) else [head, anchor]
        taken = [self._clone.tree_with(anchor, layout.OVERLAYS, each) for each in (theirs, overlays)] if anchor else []
        if self._repo.commit(live).tree not in taken:
            result.warnings.append(
                f"{live[:12]} on {self._settings.push_branch} was not followed in full: a person's commit there can "
                f"only undo what agents changed{', and must be signed' if self._signatures.verifies else ''}"
            )
        return parents, overlays

    def _is_this_deployments(self, commit: str) -> bool:
        """True if this deployment made the commit. Another's overlays, merged into our branch, would skip review."""
        return self._source.is_for_this_deployment(self._repo.commit(commit)) and self._signatures.is_ours(commit)

    def _take_upstream(
        self, upstream: str, was: str | None, parents: list[str], overlays: Blobs
    ) -> tuple[list[str], Blobs]:
        """The parents, and the overlays with what upstream has changed in its own."""
        theirs, known = self._overlays.at(upstream), self._overlays.at(was)
        if self._one_branch and was and not self._repo.descends(upstream, was):
            # A merge would push the very commits that a person has just taken off the branch.
            return [upstream], self._overlays.merged(known, overlays, theirs)
        if any(self._repo.descends(parent, upstream) for parent in parents):
            return parents, overlays
        base = self._overlays.at(self._clone.merge_base(upstream, parents))
        # Rewritten history adds its overlays once more, and that must not bring back what was rolled back.
        base |= {file: blob for file, blob in theirs.items() if known.get(file) == blob}
        # So does a squash of the live branch, which has what an agent wrote without the commit in which it did.
        changed = {file: blob for file, blob in theirs.items() if base.get(file) != blob}
        base |= {file: blob for file, blob in changed.items() if self._is_squashed(file, blob, was, parents)}
        return [*parents, upstream], self._overlays.merged(base, overlays, theirs)

    def _is_squashed(self, file: str, blob: str, was: str | None, parents: list[str]) -> bool:
        """True for an overlay that the live branch has had, and that is new to upstream."""

        def has_had(tip: str) -> bool:
            commits = self._repo.log([tip], [f"{layout.OVERLAYS}/{file}"], SEARCH_DEPTH, first_parent=True)
            return any(self._overlays.at(commit.id).get(file) == blob for commit in commits)

        return not self._one_branch and not (was and has_had(was)) and bool(parents) and has_had(parents[0])

    def _with_valid_pins(self, overlays: Blobs, head: str | None, result: Reconciled) -> Blobs:
        kept, before = dict(overlays), self._overlays.at(head)
        for file, blob in overlays.items():
            if (name := layout.pinned_name(file)) is None:
                continue
            pin = Pin.parse(self._clone.blob(blob))
            if pin is None or (before.get(file) != blob and not self._may_pin(pin, result.upstream)):
                result.warnings.append(f"the pin of {name} was dropped: it names no commit of {self._settings.branch}")
                del kept[file]
        return kept

    def _may_pin(self, pin: Pin, upstream: str) -> bool:
        """A pin that comes from the remote must not be a way to bring in base files."""
        if not self._repo.has(pin.commit) or not self._signatures.deploys(pin.commit):
            return False
        return bool(self._repo.signing_key) or self._repo.descends(upstream, pin.commit)

    def _continues(self, commit: str, earlier: str) -> bool:
        """Whether moving to `commit` keeps `earlier` on the first-parent line."""
        line = self._clone.commits(commit, without=[earlier], limit=_LONGEST_LINE) if commit != earlier else []
        return not line or earlier in self._repo.commit(line[-1]).parents[:1]

    def _commit(self, tree: str, parents: list[str], live: str | None, was: str | None, result: Reconciled) -> str:
        repo, upstream = self._repo, result.upstream
        wanted = [*dict.fromkeys([*parents, *filter(None, [live])])]
        for commit in (upstream, *parents):
            has_all = repo.commit(commit).tree == tree and all(repo.descends(commit, each) for each in wanted)
            if has_all and (self._one_branch or self._continues(commit, wanted[0])):
                return commit
        needed = [
            each for each in wanted[1:] if not any(other != each and repo.descends(other, each) for other in wanted)
        ]
        if upstream != was:
            subject = f"deploy {upstream[:7]}: {repo.commit(upstream).subject[:200]}"
        else:
            subject = f"take in {self._settings.push_branch} ({live[:7]})" if live else "restore upstream's files"
        joined = next((each for each in parents[1:] if self._one_branch or each != upstream), "")
        trailers = Trailers(action="sync", upstream=upstream, joins=joined, live=self._settings.push_branch)
        message = trailers.message(subject, "; ".join(result.warnings))
        return repo.write_commit(tree, [wanted[0], *needed], self._source.loader.environment.scrub(message), SELF)

    def _check_out(self, result: Reconciled) -> None:
        try:
            self._clone.check_out()
        except (GitError, OSError) as error:
            result.warnings.append(f"the clone's work tree is out of date, which only tools can notice: {error}")
