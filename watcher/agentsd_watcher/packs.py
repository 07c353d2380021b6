"""Takes a repository's history out as one pack file, and puts it into another. Every function blocks."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from agentsd_watcher.repository import Repository

PACK, SHALLOW = "history.pack", "shallow"
_SMALL_PACK_BYTES = 20_000
_LOOSE_IN_ONE_FOLDER = 4


def unreached(repo: Repository, commits: set[str], tips: Iterable[str]) -> set[str]:
    """Those of `commits` that the repository has, and that no tip leads to."""
    asked = _revisions(commits, without=tips)
    return commits & set(repo.git.run("rev-list", "--ignore-missing", "--stdin", stdin=asked).decode().split())


def pack_between(repo: Repository, known: Iterable[str], wanted: Iterable[str]) -> bytes:
    """All that the `wanted` commits lead to, and the `known` ones do not."""
    return repo.git.run("pack-objects", "--revs", "--quiet", "--stdout", stdin=_revisions(wanted, without=known))


def take_in(repo: Repository, pack: bytes) -> None:
    """Adds a pack's objects. As a fetch does, it keeps a large pack whole and unpacks a small one."""
    command = ("index-pack", "--stdin") if len(pack) > _SMALL_PACK_BYTES else ("unpack-objects", "-q")
    repo.git.run("-c", "core.fsync=objects", *command, stdin=pack)


def write_pack(repo: Repository, commits: Iterable[str], folder: Path) -> None:
    """Writes the history of `commits` into a folder. It goes by ids, so refs that move meanwhile change nothing."""
    # Git builds a pack among its objects and then renames it, which can't cross file systems.
    near = repo.location.private_dir
    near.mkdir(0o700, parents=True, exist_ok=True)
    wanted = _revisions(sorted(set(commits)))
    name = repo.git.run("pack-objects", "--revs", "--quiet", str(near / folder.name), stdin=wanted).decode().strip()
    shutil.move(near / f"{folder.name}-{name}.pack", folder / PACK)
    for index in near.glob(f"{folder.name}-{name}.*"):
        index.unlink()
    if (shallow := repo.location.common_dir / SHALLOW).exists():
        shutil.copyfile(shallow, folder / SHALLOW)


def read_pack(repo: Repository, folder: Path) -> None:
    """Adds the history that `write_pack` left in a folder."""
    common = repo.location.common_dir
    with (folder / PACK).open("rb") as pack:
        pack.seek(-20, 2)
        target = common / "objects" / "pack" / f"pack-{pack.read().hex()}.pack"  # A pack ends in its checksum.
    edges = (folder / SHALLOW).read_text().split() if (folder / SHALLOW).exists() else []
    if new := [commit for commit in edges if not repo.resolve(commit)]:  # Their parents are not in the pack.
        with (common / SHALLOW).open("a") as shallow:
            shallow.writelines(f"{commit}\n" for commit in new)
    if not target.with_suffix(".idx").exists():
        target.unlink(missing_ok=True)
        shutil.copyfile(folder / PACK, target)
        repo.git.run("index-pack", str(target))


def _revisions(commits: Iterable[str], without: Iterable[str] = ()) -> bytes:
    """A range of commits, in the form that git reads from its standard input."""
    return "".join(f"{line}\n" for line in (*commits, *(f"^{commit}" for commit in without))).encode()


def has_many_loose_objects(repo: Repository) -> bool:
    """True if there are about a thousand or more. As git does, it counts one of the 256 folders."""
    return sum(1 for _ in (repo.location.common_dir / "objects" / "17").glob("*")) >= _LOOSE_IN_ONE_FOLDER


def pack_loose_objects(repo: Repository) -> None:
    """Moves the loose objects into a new pack. Any thread may run it beside a writer."""
    repo.git.run("-c", "repack.writeBitmaps=false", "repack", "--quiet", "--local", "-n")
    repo.git.run("prune-packed", "--quiet")
