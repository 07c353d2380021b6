"""Imports an agent's Python files from a revision's bytes. Each version of a folder is a package of its own."""

import asyncio
import contextlib
import ctypes
import importlib.abc
import importlib.machinery
import itertools
import linecache
import operator
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, TypeVar

from agentsd.config.python_files import PythonFolder, split_reference
from agentsd.errors import FieldError
from agentsd.util.text import did_you_mean
from agentsd.util.threads import in_own_thread

T = TypeVar("T")
_NUMBERS = itertools.count(1)
_LOCK = threading.Lock()  # A package's last call may end on any thread.
_LOADED: dict[str, "PythonPackage"] = {}


class LoadError(Exception):
    """Python code failed or hung as it was loaded."""

    def __init__(self, message: str, at: tuple[str, int] | None) -> None:
        super().__init__(message)
        self.at = at


class PythonPackage(importlib.abc.Loader):
    """One version of a folder. Its modules are in `sys.modules` for as long as something holds it."""

    def __init__(self, folder: PythonFolder, directory: Path) -> None:
        self.name = f"_agentsd_{next(_NUMBERS)}"
        self.folder = folder
        self.directory = directory
        self.is_spoilt = False  # An import hung, so the next try begins afresh.
        self.loaded: dict[str, Any] = {}  # what was made of its objects, so that each is made once
        self._references = 0
        self._label = f"revision-{folder.digest[:8]}.{self.name.rpartition('_')[2]}/"  # before a path, in tracebacks
        self._loading: set[int] = set()  # threads
        self._paths = {self._module_of(path): path for path in sorted(folder.sources, key=len)}

    def acquire(self) -> None:
        """Keeps its modules loaded until `release`."""
        with _LOCK:
            self._references += 1
            _LOADED[self.name] = self

    def release(self) -> None:
        """Ends one `acquire`. The last unloads it."""
        with _LOCK:
            self._references -= 1
            if not self._references:
                self.unload()

    def unload(self) -> None:
        """Has Python forget its modules."""
        _LOADED.pop(self.name, None)
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == self.name]:
            sys.modules.pop(name, None)
        for path in self.folder.sources:
            linecache.cache.pop(self._label + path, None)
        self.loaded.clear()

    @contextlib.contextmanager
    def acquired(self) -> Iterator[None]:
        """Holds it for one call, which may outlast its revision."""
        self.acquire()
        try:
            yield
        finally:
            self.release()

    def resolve(self, reference: str) -> Any:
        """Imports the object that `folder/file.py:name` names. Blocks."""
        path, name = split_reference(reference)
        module = importlib.import_module(self._module_of(path))
        if not hasattr(module, first := name.partition(".")[0]):
            raise LookupError(f"{path} defines no {first}{did_you_mean(first, vars(module))}")
        return operator.attrgetter(name)(module)

    async def load(self, work: Callable[[], T], seconds: float) -> T:
        """Runs work that imports or calls its code, on a thread of its own. Raises `LoadError`."""
        threads: list[int] = []

        def watched() -> T:
            threads.append(threading.get_ident())
            self._loading.add(threads[0])
            try:
                with self.acquired():
                    return work()
            except BaseException as error:
                raise LoadError(self.describe(error), self.place_of(error)) from error
            finally:
                with _LOCK:
                    self._loading.discard(threads.pop())

        try:
            async with asyncio.timeout(seconds):
                return await in_own_thread(watched)
        except TimeoutError:
            raise LoadError(f"loading it did not finish in {seconds:g} seconds", self._hangs_at()) from None
        finally:
            with _LOCK:
                for thread in threads:  # Python stops it at its next instruction, or it would spin for ever.
                    self.is_spoilt = True
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))

    def describe(self, error: BaseException) -> str:
        """An error in its code, in words that name files and not our modules."""
        message = f"{type(error).__name__}: {error}".replace(self.name, self.folder.root.rstrip("/").replace("/", "."))
        if isinstance(error, ModuleNotFoundError) and f"{self.name}.{error.name}" in self._paths:
            return f"{message}; write `from . import {error.name}` for a file of the same folder"
        return message

    def place_of(self, error: BaseException) -> tuple[str, int] | None:
        """The last of its files and lines in an error's traceback."""
        return self._innermost(reversed(list(traceback.walk_tb(error.__traceback__))))

    def spec_of(self, module: str) -> importlib.machinery.ModuleSpec | None:
        """How to import one of its modules. A folder needs no `__init__.py`."""
        path = self._paths.get(module)
        is_folder = any(name.startswith(f"{module}.") for name in self._paths) or "/__init__.py" in f"/{path}"
        if path is None and not is_folder:
            return None
        return importlib.machinery.ModuleSpec(module, self, origin=path, is_package=is_folder)

    def exec_module(self, module: ModuleType) -> None:
        if (path := self._paths.get(module.__name__)) is None:
            return
        source, label = self.folder.sources[path], self._label + path
        module.__file__ = os.fspath(self.directory / path)  # for code that reads a file beside it
        linecache.cache[label] = (len(source), None, [f"{line}\n" for line in source.split("\n")], label)
        exec(compile(source, label, "exec", dont_inherit=True), vars(module))

    def _module_of(self, path: str) -> str:
        inner = f"/{path.removeprefix(self.folder.root)}".removesuffix(".py").removesuffix("/__init__")
        return self.name + inner.replace("/", ".")

    def _hangs_at(self) -> tuple[str, int] | None:
        frames = sys._current_frames()
        stacks = (traceback.walk_stack(frames[thread]) for thread in list(self._loading) if thread in frames)
        return next(filter(None, map(self._innermost, stacks)), None)

    def _innermost(self, stack: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
        places = ((frame.f_code.co_filename, line) for frame, line in stack)
        own = ((file.removeprefix(self._label), line) for file, line in places if file.startswith(self._label))
        return next(own, None)


class PythonPackages:
    """The packages of one directory. Revisions and agents with the same code share one."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._known: weakref.WeakValueDictionary[str, PythonPackage] = weakref.WeakValueDictionary()

    def acquire(self, folder: PythonFolder, stack: contextlib.ExitStack) -> PythonPackage:
        """The package of just this code. It is released when `stack` closes."""
        if _FINDER not in sys.meta_path:
            sys.meta_path.append(_FINDER)
        package = self._known.get(folder.digest)
        if package is None or package.is_spoilt or package.name not in _LOADED:
            package = self._known[folder.digest] = PythonPackage(folder, self._directory)
        package.acquire()
        stack.callback(package.release)
        return package

    def close(self) -> None:
        """Unloads those that still serve."""
        for package in list(self._known.values()):
            package.unload()


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        package = _LOADED.get(name.partition(".")[0])
        return package.spec_of(name) if package else None


_FINDER = _Finder()


@contextlib.contextmanager
def in_field(*path: str) -> Iterator[None]:
    """Makes a `LoadError` the fault of the field that names the code."""
    try:
        yield
    except LoadError as error:
        raise FieldError(path, f"{'.'.join(path[:2])}: {error}", error.at) from None
