"""`Installer`: gives each revision the folder of its packages, and installs each set of them once."""

import asyncio
import contextlib
import sysconfig
from collections.abc import Collection
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from agentsd.config.overlay import digest
from agentsd.config.requirements.lines import Requirements
from agentsd.config.spec import Spec
from agentsd.config.variables import Environment
from agentsd.errors import FieldError, Unreachable
from agentsd.tools.packages.folders import LockedFolder, PackageFolders
from agentsd.tools.packages.uv_command import UvFailed, run_uv, uv_variables
from agentsd.util.threads import Tasks, in_own_thread, in_thread

_POLL_SECONDS = 0.05  # for another installation of the same packages


@dataclass(eq=False)
class InstalledPackages:
    """A folder of installed packages, which no process removes while anything here has acquired it."""

    _folder: LockedFolder
    _in_use: dict[str, "InstalledPackages"]
    _holders: int = 0

    @property
    def path(self) -> Path:
        """The folder, to put first on Python's path."""
        return self._folder.path

    def acquire(self) -> None:
        """Keeps the folder until `release`."""
        self._holders += 1

    def release(self) -> None:
        """Ends one `acquire`."""
        self._holders -= 1
        if not self._holders:
            self.close()

    def close(self) -> None:
        """Gives the folder up, whoever has acquired it."""
        if self._in_use.get(self.path.name) is self:
            del self._in_use[self.path.name]
            self._folder.close()


def folder_name(spec: Spec) -> str | None:
    """The name of the folder that has a spec's packages for this Python. None if it needs none."""
    python = sysconfig.get_config_var("SOABI"), sysconfig.get_platform()
    return spec.packages_digest and digest([spec.packages_digest, *python])


class Installer:
    """Installs requirements under the state directory."""

    def __init__(self, state_dir: Path, environment: Environment, seconds: float) -> None:
        self.folders = PackageFolders(state_dir / "packages")
        self._environment, self._seconds = environment, seconds
        self._in_use: dict[str, InstalledPackages] = {}
        self._tasks = Tasks()

    async def close(self) -> None:
        """Ends the installations that are under way, and gives up every folder."""
        await self._tasks.cancel()
        for packages in list(self._in_use.values()):
            packages.close()

    def is_at_hand(self, spec: Spec) -> bool:
        """True if a spec needs no packages, or this process has them in use."""
        return spec.packages_digest is None or folder_name(spec) in self._in_use

    async def acquire(self, spec: Spec, *, install: bool = True) -> InstalledPackages | None:
        """A spec's packages, if it has any, which the caller must `release`.

        Raises `FieldError`. It is `Unreachable` if the cause may pass, as when they are absent and `install` is off.
        """
        name, requirements = folder_name(spec), spec.requirements
        if not (name and requirements):
            return None
        at = requirements.path, 1
        try:
            if install and name not in self._in_use:
                async with asyncio.timeout(self._seconds):
                    await self._tasks.own(self._install(name, requirements))
            # Not in a thread: it is four quick system calls, and no cancellation can then come between lock and owner.
            if name not in self._in_use and (folder := self.folders.use(name)):
                self._in_use[name] = InstalledPackages(folder, self._in_use)
        except TimeoutError:
            message = f"installing took longer than the limit of {self._seconds:g} seconds (AGENTSD_INSTALL_TIMEOUT)"
            raise Unreachable(("requirements",), message, at) from None
        except OSError as error:
            raise Unreachable(("requirements",), f"can't install in {self.folders.root}: {error}", at) from None
        if name not in self._in_use:
            raise Unreachable(("requirements",), "its packages are not installed on this machine yet", at)
        self._in_use[name].acquire()
        return self._in_use[name]

    async def clean_up(self, agents: Collection[str]) -> None:
        """Removes the folders that none of these agents, and no process, may need. Raises `OSError`."""
        if await in_own_thread(lambda: self.folders.remove_unneeded(agents)):
            # The cache has links to the removed files. What stays installed does not need it.
            variables = uv_variables({}, self.folders.cache)
            with contextlib.suppress(UvFailed):
                await run_uv(["cache", "clean", "--no-config"], variables)

    async def _install(self, name: str, requirements: Requirements) -> None:
        await in_own_thread(lambda: import_module("agentsd.tools.packages.installation"))
        from agentsd.tools.packages.installation import Installation

        while not await in_thread(self._is_fit, name):
            if (draft := await self._draft(name)) is None:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            try:
                if not await in_thread(self._is_fit, name):
                    target = draft.path / "packages"
                    await Installation(requirements, self._environment, self.folders.cache, draft.path, target).run()
                    await in_own_thread(lambda: self.folders.publish(target, draft))  # noqa: B023
            except FieldError:
                if not await in_thread(self._is_there, name):  # What served before an upgrade is better than nothing.
                    raise
            finally:
                await in_own_thread(lambda: self.folders.discard(draft))
            return

    async def _draft(self, name: str) -> LockedFolder | None:
        taking = asyncio.ensure_future(in_thread(self.folders.draft, name))
        try:
            return await asyncio.shield(taking)
        except asyncio.CancelledError:
            if draft := await taking:
                draft.close()
            raise

    def _is_there(self, name: str) -> bool:
        if folder := self.folders.use(name):
            folder.close()
        return folder is not None

    def _is_fit(self, name: str) -> bool:
        from agentsd.tools.packages.installation import has_misfits

        if (folder := self.folders.use(name)) is None:
            return False
        with contextlib.closing(folder):
            return not has_misfits(folder.path)
