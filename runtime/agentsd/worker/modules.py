"""Imports an agent's Python files from a revision's bytes, under their real names.

A *place* is a file's or a folder's path in the agents directory with a dot before each part, as `.src.shop.rates`.
Several names may lead to one place. The first is the module's own, and the others give that same module.
"""

import builtins
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import multiprocessing.spawn
import operator
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

from agentsd.tools.python.wire import Place
from agentsd.util.text import did_you_mean

DIRECTORY = "agents_d"
"""The agents directory as a package. A folder is known by this longer name if an installed package has its own."""


class RevisionModules(importlib.abc.MetaPathFinder):
    """The modules of one version of the code."""

    def __init__(self, directory: Path, roots: Sequence[str], sources: Mapping[str, str]) -> None:
        self._directory, self._sources = directory, sources
        self._paths = {_place(path): path for path in sorted(sources, key=len)}  # A package hides a file of its name.
        self._files = {str(directory / path): path for path in sources}
        self._roots = [_place(root) for root in roots]
        self._children: dict[str, set[str]] = {}
        for place in self._paths:
            while place:
                place, _, name = place.rpartition(".")
                self._children.setdefault(place, set()).add(name)
        claims = self._claims()
        self._names = {name: places[0] for name, places in claims.items() if len(places) == 1}
        self._ambiguous = {name: places for name, places in claims.items() if len(places) > 1}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.install()

    def install(self) -> None:
        """Puts these modules before all others of their names."""
        sys.meta_path.insert(0, self)
        for file, path in self._files.items():  # Without a time, the disk is never asked.
            linecache.cache[file] = (0, None, [f"{line}\n" for line in self._sources[path].split("\n")], file)
        if "" in self._roots:
            self._allow_relative_imports_of_the_directory()
        # A process that multiprocessing spawns unpickles this first, and so does not import from the disk.
        preparation = multiprocessing.spawn.get_preparation_data
        multiprocessing.spawn.get_preparation_data = lambda name: preparation(name) | {DIRECTORY: self}

    def resolve(self, reference: str) -> Any:
        """Imports the object that `folder/file.py:name` names, whose path is normalised. Blocks."""
        path, _, name = reference.rpartition(":")
        module = importlib.import_module(self._own_name(_place(path)))
        if not hasattr(module, first := name.partition(".")[0]):
            raise LookupError(f"{path} defines no {first}{did_you_mean(first, vars(module))}")
        return operator.attrgetter(name)(module)

    def mentions(self, text: str) -> bool:
        """True if any of its files has this text."""
        return any(text in source for source in self._sources.values())

    def innermost(self, stack: Iterable[tuple[FrameType, int]]) -> Place | None:
        """The first of its files and lines in a stack."""
        places = ((self._files.get(frame.f_code.co_filename), line) for frame, line in stack)
        return next(((path, line) for path, line in places if path), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        top, dot, rest = name.partition(".")
        if name in self._ambiguous:
            either = " or ".join(_path(place) for place in self._ambiguous[name])
            raise ImportError(f"{name} could be {either}; import it relatively, or by its whole path", name=name)
        if top not in self._names:
            return None
        place = self._names[top] + dot + rest
        if place not in self._paths and place not in self._children:
            return None
        if not self._is_in_revision(place):  # It only lies on the way to a folder.
            on_disk = importlib.machinery.PathFinder.find_spec(name, path)
            return on_disk or importlib.machinery.ModuleSpec(name, None, is_package=True)
        if (own_name := self._own_name(place)) != name:
            return importlib.machinery.ModuleSpec(name, _Alias(own_name))
        file = self._paths.get(place) or f"{_path(place)}/__init__.py".lstrip("/")
        loader = _Loader(name, str(self._directory / file), self._sources.get(file, ""))
        is_package = place in self._children or loader.is_package(name)
        spec = importlib.machinery.ModuleSpec(name, loader, origin=loader.path, is_package=is_package)
        spec.has_location = file in self._sources  # for code that reads a file beside it
        return spec

    def _is_in_revision(self, place: str) -> bool:
        return any(f"{place}.".startswith(f"{root}.") for root in self._roots)

    def _own_name(self, place: str) -> str:
        leading = ((name, at) for name, at in self._names.items() if f"{place}.".startswith(f"{at}."))
        return next(name + place.removeprefix(at) for name, at in leading)

    def _claims(self) -> dict[str, list[str]]:
        """The places that want each top-level name. A module's own name is the first of these that leads to it."""
        top = self._inside("")
        nested = [root for root in self._roots if root.count(".") > 1 and f".{_name(root)}" not in top]
        beside = [place for folder in (".src", *self._roots) for place in self._inside(folder)]  # as for a script
        claims: dict[str, list[str]] = {}
        for rank in (nested, top, [""], beside):
            taken = set(claims)
            for place in (each for each in dict.fromkeys(rank) if _name(each) not in taken):
                if not place or self._may_have(_name(place), place, must_be_unused=rank is beside):
                    claims.setdefault(_name(place), []).append(place)
        return claims

    def _inside(self, folder: str) -> list[str]:
        return [f"{folder}.{name}" for name in sorted(self._children.get(folder, ()))]

    def _may_have(self, name: str, place: str, *, must_be_unused: bool) -> bool:
        """True unless the name is that of another module. An installed copy of the same package gives way."""
        if name in sys.stdlib_module_names or name in sys.modules:
            return False
        own = self._children.get(place)
        imports_the_name = rf"^\s*(import|from) +{re.escape(name)}\b"
        if not own and re.search(imports_the_name, self._sources[self._paths[place]], re.MULTILINE):
            return False  # as a stripe.py that imports stripe
        installed = importlib.util.find_spec(name)
        if installed is None or self._lies_in_the_directory(installed, place):
            return True
        if not (own and (folders := installed.submodule_search_locations)):
            return not (own or installed.submodule_search_locations or must_be_unused)
        if installed.origin and place not in self._paths:
            return False  # As in Python, a folder without an __init__.py yields to a package with one.
        modules = {module.name for module in pkgutil.iter_modules(folders)}
        return any(each in modules or Path(folder, each).is_dir() for each in own for folder in folders)

    def _lies_in_the_directory(self, found: importlib.machinery.ModuleSpec, place: str) -> bool:
        """True for what is on the disk today where the revision has its own, whatever an edit has made of that."""
        folders = {self._directory.resolve(), (self._directory / _path(place)).parent.resolve()}
        locations = found.submodule_search_locations or [found.origin or ""]
        is_the_directory = [Path(each).resolve() for each in locations] == [
            self._directory.resolve()
        ]  # seen from above
        return is_the_directory or all(Path(each).parent.resolve() in folders for each in locations)

    def _allow_relative_imports_of_the_directory(self) -> None:
        """Lets a file at the top write `from . import other`, though it lies in no package."""
        usual = builtins.__import__

        def import_(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
            if level and isinstance((globals or {}).get("__loader__"), _Loader):
                package = globals["__package__"]
                if level == (package.count(".") + 2 if package else 1):
                    return usual(f"{DIRECTORY}.{name}".rstrip("."), globals, locals, fromlist)
            return usual(name, globals, locals, fromlist, level)

        builtins.__import__ = import_


class _Loader(importlib.machinery.SourceFileLoader):
    """Loads a module from text, and writes no bytecode. Its data files are read from the disk."""

    def __init__(self, name: str, path: str, source: str) -> None:
        super().__init__(name, path)
        self._source = source

    def get_source(self, fullname: str) -> str:
        return self._source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._source, self.path, "exec", dont_inherit=True)


class _Alias(importlib.abc.Loader):
    """Gives a module under a second name."""

    def __init__(self, own_name: str) -> None:
        self._own_name = own_name

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        importlib.import_module(self._own_name)  # before a circular import could find an empty module under this name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = sys.modules[self._own_name]


def _name(place: str) -> str:
    return place.rpartition(".")[2] or DIRECTORY


def _path(place: str) -> str:
    return place[1:].replace(".", "/")


def _place(path: str) -> str:
    return f"/{path}".removesuffix(".py").removesuffix("/__init__").rstrip("/").replace("/", ".")
