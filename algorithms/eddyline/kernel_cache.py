"""Keeps numba's cache of compiled kernels in step with their source.

numba only notices an edit to a kernel's own file. But a compiled kernel also contains the functions,
constants and named tuples that it takes from other files, so an edit to those must count too.
"""

import ast
import hashlib
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numba


def enable_cache(dispatcher: Any) -> None:
    """Cache a numba function on disk, if there is a folder that can be written to."""
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        _warn_of_no_cache()
        return
    function = dispatcher.py_func
    packages = frozenset({"eddyline", function.__module__.partition(".")[0]})
    # numba has no public hook for this. It ignores an index of another version without unpickling it, which
    # matters because a stale index may name a class that no longer exists.
    dispatcher._cache._cache_file._version += _fingerprint(Path(function.__code__.co_filename), packages)


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "Eddyline has no writable folder for its compiled code, so it will compile at every start. "
        "Set NUMBA_CACHE_DIR to a writable folder to avoid that.",
        stacklevel=1,
    )


@cache
def _fingerprint(file: Path, packages: frozenset[str]) -> str:
    """A hash of a file, and of every file of these packages that it imports directly or indirectly."""
    files = [file]
    for importer in files:
        files += [found for found in _imported_files(importer, packages) if found not in files]
    digest = hashlib.sha256(b"checked" if numba.config.BOUNDSCHECK else b"")
    for path in files:
        digest.update(path.read_bytes())
    return digest.hexdigest()


@cache
def _imported_files(file: Path, packages: frozenset[str]) -> list[Path]:
    """Only imports at the top level count, because a kernel can only see its module's globals."""
    files = []
    for package, *names in _imported_names(file):
        folders = getattr(sys.modules.get(package), "__path__", []) if package in packages else []
        # The last name is either a module or something that a module defines.
        paths = [Path(folder, *parts) for parts in (names, names[:-1]) for folder in folders]
        candidates = [option for path in paths for option in (path / "__init__.py", path.with_suffix(".py"))]
        files += [candidate for candidate in candidates if candidate.is_file()][:1]
    return list(dict.fromkeys(files))


def _imported_names(file: Path) -> Iterator[list[str]]:
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in statement.names)
