"""One installation of requirements into an empty folder, at the daemon's versions wherever they allow those."""

import platform
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import SpecifierSet

from agentsd.config.requirements.lines import Line, Requirements
from agentsd.config.variables import Environment
from agentsd.errors import FieldError, Unreachable
from agentsd.tools.packages.daemon_packages import daemon_versions, misfits
from agentsd.tools.packages.uv_command import UvFailed, run_uv, uv_variables
from agentsd.util.threads import in_thread

_VERSIONS = ".versions"  # in an installed folder: `name==version` for each package from an index
_COMMAND_LINE_ONLY = {"--pre": "--prerelease=allow", "--trusted-host": "--allow-insecure-host="}
_LONGEST_CAUSE = 600


def has_misfits(folder: Path) -> bool:
    """True if the daemon's packages, upgraded since, no longer fit beside those installed in a folder. Blocks."""
    return not (folder / _VERSIONS).exists() or bool(misfits(_read_versions(folder / _VERSIONS)))


@dataclass
class Installation:
    """Installs requirements into `target`, and keeps its working files in `scratch`."""

    requirements: Requirements
    environment: Environment
    cache: Path
    scratch: Path
    target: Path

    def __post_init__(self) -> None:
        self._variables = uv_variables(self.environment.variables, self.cache)
        self._added: dict[str, str] = {}  # the daemon's packages that need another version, and why

    async def run(self) -> None:
        """Raises `FieldError`, which is `Unreachable` if the cause may pass, or `OSError`."""
        self._require_python_and_variables()
        wanted, constraints, resolved = (self.scratch / name for name in ("wanted", "constraints", "resolved"))
        options = await in_thread(self._write_lines, wanted, constraints)
        try:
            while True:
                # uv keeps the versions that its output file has already, where the requirements allow them.
                await in_thread(lambda: _write_versions(resolved, daemon_versions()))
                await run_uv(["pip", "compile", wanted, "-c", constraints, "-o", resolved, *options], self._variables)
                versions = await in_thread(_read_versions, resolved)
                unfit = await in_thread(misfits, versions)
                if unfit.keys() <= self._added.keys():
                    break
                self._added |= unfit
                await in_thread(self._write_lines, wanted, constraints)
            await in_thread(_write_versions, resolved, versions)
            how = ["--target", str(self.target), "--compile-bytecode", "--link-mode=hardlink"]
            await run_uv(
                ["pip", "install", "-r", wanted, "-c", resolved, "-c", constraints, *how, *options], self._variables
            )
        except UvFailed as failure:
            raise self._error(failure) from None
        await in_thread(self.target.mkdir, exist_ok=True)  # Markers may have left nothing to install.
        await in_thread(resolved.rename, self.target / _VERSIONS)

    def _require_python_and_variables(self) -> None:
        python = platform.python_version()
        for line in self.requirements.of_kind("python"):
            if not SpecifierSet(line.text).contains(python.rstrip("+"), prereleases=True):
                message = f"requires-python is {line.text}, and agentsd runs on Python {python}"
                raise FieldError(("requirements",), message, line.at)
        for line, setting in self.requirements.settings:
            if unset := self.environment.missing(setting):
                raise Unreachable(("requirements",), unset[0], line.at)

    def _write_lines(self, wanted: Path, constraints: Path) -> list[str]:
        """Writes the two files that uv reads, and returns the options for its command line. Blocks."""
        options, lines = ["--python", sys.executable, "--no-python-downloads"], []
        if self._variables.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on"):
            lines.append("--no-index")
        for line in self.requirements.of_kind("option"):
            value = line.text.partition(" ")[2]
            if line.name in _COMMAND_LINE_ONLY:
                options.append(_COMMAND_LINE_ONLY[line.name] + self.environment.expand(value))
            elif line.name == "--index-url":  # As a variable it outranks the machine's, as the file's does for pip.
                self._variables.pop("UV_INDEX_URL", None)
                self._variables["UV_DEFAULT_INDEX"] = self.environment.expand(value)
            else:
                lines.append(self._as_written(line))
        wanted.write_text("\n".join([*lines, *map(self._as_written, self.requirements.packages), *self._added]))
        constraints.write_text("\n".join(map(self._as_written, self.requirements.of_kind("constraint"))))
        return options

    def _as_written(self, line: Line) -> str:
        """A line for uv. What a variable holds stays off the disk: uv gets it as a variable too. Blocks."""

        def passed_on(reference: re.Match[str]) -> str:
            name = f"REQUIREMENTS_VALUE_{len(self._variables)}"
            self._variables[name] = self.environment.expand(reference[0])
            return f"${{{name}}}"

        if line.wheel is not None:
            (wheel := self.scratch / line.text).write_bytes(line.wheel)
            return f"{line.name} @ {wheel.as_uri()}"
        return " --hash=".join([re.sub(r"\$\{[^{}]*\}", passed_on, line.text), *line.hashes])

    def _error(self, failure: UvFailed) -> FieldError:
        """uv's cause, at the line of the package that it names first."""
        cause = self.environment.scrub(str(failure)).replace(f"{self.scratch}/", "")
        by_name = {line.name: line for line in (*self.requirements.of_kind("constraint"), *self.requirements.packages)}
        named = (by_name[word] for word in re.findall(r"[a-z0-9][a-z0-9-]*", cause) if word in by_name)
        at = next((line.at for line in named), (self.requirements.path, 1))
        if len(cause) > _LONGEST_CAUSE:  # A build's own error comes last.
            cause = f"{cause[: _LONGEST_CAUSE // 2]} ... {cause[-_LONGEST_CAUSE // 2 :]}"
        for name, need in list(self._added.items())[:1]:
            cause = f"agentsd's own {name} needs {need}, and no other version was found to fit: {cause}"
        return (Unreachable if failure.may_pass else FieldError)(("requirements",), f"can't install: {cause}", at)


def _write_versions(file: Path, versions: Mapping[str, str]) -> None:
    file.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))


def _read_versions(file: Path) -> dict[str, str]:
    return dict(re.findall(r"^([\w.-]+)(?:\[.*\])?===?([^\s;]+)", file.read_text(), re.MULTILINE))
