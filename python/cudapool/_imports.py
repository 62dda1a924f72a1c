"""Runs a function once a module has been imported, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[], None]]] = {}


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for action in _waiting.pop(self._spec.name, ()):
            action()


class _Finder:
    """Finds what the other finders would. A search that no import follows uses nothing up."""

    def __init__(self) -> None:
        # Another hook may ask every finder in turn, and so this one again.
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.remove(name)
        # A folder that merely has the module's name is found too, and has no loader.
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_FINDER = _Finder()


def when_imported(name: str, action: Callable[[], None]) -> None:
    """Calls `action` before the import of a top-level module returns, or now if that has begun already."""
    if sys.modules.get(name):
        action()
        return
    _waiting.setdefault(name, []).append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
