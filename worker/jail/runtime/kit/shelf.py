"""Keeps the modules that a template has loaded out of a job's sight until it imports them.

So `sys.modules` and a package's attributes are at each moment what they would be in a cold job,
and a program that forgets an import fails alike. If an import would now go differently, because of
a file, a variable or the search path, the shelf is emptied and Python does its usual work.
"""

import builtins
import os
import sys
from os import listdir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import ModuleType
    from typing import Any

bootstrap: "Any" = sys.modules["_frozen_importlib"]
find_and_load = bootstrap._find_and_load  # What every import calls for a module that is absent.
plain_import = builtins.__import__
Environment = type(os.environ)
read_variable = Environment.__getitem__
variables = os.environ._data  # type: ignore[attr-defined]


class Shelf:
    """What is imported within `with shelf:` goes on it."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        self.imports: dict[str, set[str]] = {"": set()}  # What each one's own code asked for.
        self.closures: dict[str, list[str]] = {}
        self.detached: dict[str, tuple[ModuleType, str]] = {}  # A package, and an attribute of it.
        self.variables: dict[bytes, bytes | None] = {}  # Those that they read.
        self.extensions: set[str] = set()  # Not Python's own, so they may not bear a second load.
        self.loading = [""]
        self.cold = set(sys.modules)
        self.seen = set(sys.modules)
        self.path, self.finders = sys.path[:], sys.meta_path[:]

    def __enter__(self) -> None:
        bootstrap._find_and_load = self.note_load
        builtins.__import__ = self.note_import  # type: ignore[assignment]
        Environment.__getitem__ = lambda *both: self.note_variable(*both)  # type: ignore

    def note_load(self, name: str, *rest: object, **options: object) -> object:
        self.imports[self.loading[-1]].add(name)
        own = self.imports.setdefault(name, set())
        self.loading.append(name)
        try:
            return find_and_load(name, *rest, **options)
        finally:
            self.loading.pop()
            # Some modules put others in place by hand.
            placed = sys.modules.keys() - self.seen - set(self.loading)
            own |= placed
            self.seen |= placed

    def note_import(
        self,
        name: str,
        globals: "Any" = None,
        locals: "Any" = None,
        fromlist: "Any" = (),
        level: int = 0,
    ) -> object:
        module = plain_import(name, globals, locals, fromlist, level)
        if level:
            name = bootstrap._resolve_name(name, bootstrap._calc___package__(globals), level)
        self.imports[self.loading[-1]].update([name], (f"{name}.{n}" for n in fromlist or ()))
        return module

    def note_variable(self, environment: "Any", name: "Any") -> object:
        self.variables[os.fsencode(name)] = variables.get(os.fsencode(name))
        return read_variable(environment, name)

    def __exit__(self, *_: object) -> None:
        Environment.__getitem__ = read_variable  # type: ignore[method-assign]
        builtins.__import__ = plain_import
        self.modules = {name: each for name, each in sys.modules.items() if name not in self.cold}
        for name, module in self.modules.items():
            file = getattr(module, "__dict__", {}).get("__file__") or ""
            if file.endswith(".so") and "/lib-dynload/" not in file:
                self.extensions.add(name)
            self.detach(name, module)
        for name in self.modules:
            del sys.modules[name]
        # Tracebacks and warnings leave out the frames of the import system.
        code = Shelf.load.__code__
        Shelf.load.__code__ = code.replace(co_filename=find_and_load.__code__.co_filename)
        bootstrap._find_and_load = self.load

    def detach(self, name: str, module: "ModuleType") -> None:
        """A submodule is no attribute of its package until something has imported it."""
        parent, _, attribute = name.rpartition(".")
        package = sys.modules.get(parent)
        if name in self.closure(name.partition(".")[0]) or not package:
            return
        if getattr(package, "__dict__", {}).get(attribute) is module:
            delattr(package, attribute)
            self.detached[name] = package, attribute

    def closure(self, name: str) -> "list[str]":
        """All that a cold import of the module would load, and is still here."""
        if name not in self.closures:
            found, waiting = set(), [name]
            while waiting:
                each = waiting.pop()
                if each not in found and each in self.modules:
                    found.add(each)
                    waiting += [each.rpartition(".")[0], *self.imports.get(each, ())]
            self.closures[name] = [each for each in self.modules if each in found]
        return self.closures[name]

    def is_undisturbed(self, names: "Iterable[str]", path: "list[str]") -> bool:
        if sys.meta_path is None or sys.meta_path[: len(self.finders)] != self.finders:
            return False
        for name, value in self.variables.items():
            if variables.get(name) != value:
                return False
        usual, stems = [], set()
        for folder in path:
            if folder in self.path:
                usual.append(folder)
                continue
            try:
                for entry in listdir(folder or "."):
                    stem, _, ending = entry.partition(".")
                    if not ending or ending.endswith(("py", "pyc", "so")):
                        stems.add(stem)
            except FileNotFoundError:
                pass
            except (OSError, TypeError, ValueError):  # An archive, perhaps.
                return False
        return usual == self.path and stems.isdisjoint(names)

    def suits_job(self) -> bool:
        """Once the job runs it is too late to start cold, and extensions have to be handed out."""
        return not self.extensions or self.is_undisturbed(self.modules, [".", *self.path])

    def load(self, name: str, *rest: object, **options: object) -> object:
        modules, loaded = self.modules, sys.modules
        if name not in modules or name in loaded:
            return find_and_load(name, *rest, **options)
        found = {}
        for each in self.closure(name):
            if each in modules:
                found[each] = modules[each]
        is_usual = loaded.keys().isdisjoint(found) and self.is_undisturbed(found, sys.path)
        if not is_usual and modules.keys().isdisjoint(self.extensions):
            modules.clear()
            return find_and_load(name, *rest, **options)
        for each in self.detached.keys() & found:
            setattr(*self.detached.pop(each), found[each])
        loaded.update(found)
        for each in found:
            modules.pop(each, None)
        return loaded[name]
