"""Hides the packages that a plain `pip install .` would not have, such as those of the extras and of the tests."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def variables_of_a_plain_install(folder):
    """Variables under which a new Python can import only what agentsd depends on."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    waiting, seen = [Requirement(line) for line in project["dependencies"]], {("agentsd", "")}
    for wanted in waiting:
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, metadata.requires(wanted.name) or ())
                waiting += [each for each in needs if not each.marker or each.marker.evaluate({"extra": extra})]
    installed = {name for name, _ in seen}
    modules = metadata.packages_distributions().items()
    hidden = [module for module, owners in modules if not installed & set(map(canonicalize_name, owners))]
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({hidden!r}))\n")
    return {"PYTHONPATH": str(folder)}
