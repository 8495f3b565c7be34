"""Runs in the install's jail: prints a uv.lock or a pylock.toml as requirements for this Python.

It has to work in old images too, so it borrows its parsers from pip.
"""

from __future__ import annotations

import platform
import re
import sys
from pathlib import Path
from typing import Any, Iterator  # noqa: UP035

from pip._vendor.packaging.markers import Marker
from pip._vendor.packaging.specifiers import SpecifierSet

try:
    import tomllib
except ImportError:
    from pip._vendor import tomli as tomllib  # type: ignore[no-redef]

EXIT_BAD_LOCKFILE = 65
Table = Any


class RefusedError(Exception):
    pass


def holds(marker: str | None, groups: list[str] | None = None) -> bool:
    """No extra is chosen. An older pip cannot parse the tests of extras and groups by itself."""

    def settle(test: re.Match[str]) -> str:
        is_in = test[3] == "dependency_groups" and test[1] in (groups or [])
        return "os_name != ''" if is_in != bool(test[2]) else "os_name == ''"

    if not marker:
        return True
    membership = r"""['"]([^'"]*)['"]\s*(not\s+)?in\s+(extras|dependency_groups)\b"""
    return bool(Marker(re.sub(membership, settle, marker)).evaluate({"extra": ""}))


def check_python(table: Table, subject: str) -> None:
    wanted, version = table.get("requires-python", ""), platform.python_version()
    if not SpecifierSet(wanted).contains(version.rstrip("+"), prereleases=True):
        raise RefusedError(f"{subject} needs Python {wanted}, and the image has {version}")


def check_platform(markers: list[str] | None) -> None:
    if markers and not any(map(holds, markers)):
        raise RefusedError(f"it is only for other platforms: {' or '.join(markers)}")


def requirement(package: Table, is_from_index: bool, hashes: list[str]) -> str:
    name, version = package["name"], package.get("version", "")
    if not is_from_index:
        raise RefusedError(
            f"{name} comes from a folder, a repository or a URL: only packages of the index can "
            "be installed"
        )
    if not all(re.fullmatch(r"[A-Za-z0-9][\w.+!:-]*", word) for word in (name, version, *hashes)):
        raise RefusedError(f"{name!r} needs a plain name, version and hashes")
    return " --hash=".join([f"{name}=={version}", *hashes])


def files_of(package: Table) -> list[Table]:
    return [*package.get("wheels", []), *filter(None, [package.get("sdist")])]


def from_pylock(lock: Table) -> Iterator[str]:
    if not str(lock.get("lock-version")).startswith("1."):
        raise RefusedError('it is not a pylock.toml with a lock-version of "1.0"')
    check_platform(lock.get("environments"))
    for package in lock.get("packages", []):
        is_the_project = package.get("directory", {}).get("path") in (".", "")
        if is_the_project or not holds(package.get("marker"), lock.get("default-groups")):
            continue
        check_python(package, package["name"])
        hashes = [
            f"{kind}:{value}"
            for file in files_of(package)
            for kind, value in file.get("hashes", {}).items()
            if kind in ("sha256", "sha384", "sha512")
        ]
        yield requirement(package, not {"vcs", "directory", "archive"} & set(package), hashes)


def from_uv(lock: Table) -> Iterator[str]:
    """The file lists the packages of every platform, so follow the edges that hold on this one."""
    if lock.get("version") != 1:
        raise RefusedError("it is not a uv.lock of version 1")
    check_platform(lock.get("supported-markers"))
    by_name: dict[str, list[Table]] = {}
    for package in lock.get("package", []):
        by_name.setdefault(package["name"], []).append(package)
    manifest = lock.get("manifest", {})
    members = set(manifest.get("members", [])) or {
        package["name"] for package in lock.get("package", []) if "." in package["source"].values()
    }
    edges = [{"name": name} for name in sorted(members)]
    edges += manifest.get("requirements", []) + manifest.get("dependency-groups", {}).get("dev", [])
    seen = set()
    while edges:
        edge = edges.pop()
        if not holds(edge.get("marker")):
            continue
        package = choose(edge, by_name.get(edge["name"], []))
        for extra in [None, *edge.get("extra", edge.get("extras", []))]:
            if (id(package), extra) in seen:
                continue
            seen.add((id(package), extra))
            if extra:
                edges += package.get("optional-dependencies", {}).get(extra, [])
                continue
            edges += package.get("dependencies", [])
            if package["name"] in members:
                edges += package.get("dev-dependencies", {}).get("dev", [])
            else:
                hashes = [file["hash"] for file in files_of(package) if "hash" in file]
                hashes = [each for each in hashes if not each.startswith("md5:")]
                yield requirement(package, "registry" in package["source"], hashes)


def choose(edge: Table, packages: list[Table]) -> Table:
    for package in packages:
        if all(edge[key] == package.get(key) for key in ("version", "source") if key in edge) and (
            len(packages) == 1
            or "version" in edge
            or any(map(holds, package.get("resolution-markers", [None])))
        ):
            return package
    raise RefusedError(f"{edge['name']} is needed but not locked: run `uv lock`")


def main(path: str) -> None:
    try:
        lock = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        check_python(lock, "it")
        print(*(from_uv if path == "uv.lock" else from_pylock)(lock), sep="\n")
    except RefusedError as error:
        print(error, file=sys.stderr)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        print(f"it is not a well-formed {path}: {cause}", file=sys.stderr)
    else:
        return
    sys.exit(EXIT_BAD_LOCKFILE)


if __name__ == "__main__":
    main(sys.argv[1])
