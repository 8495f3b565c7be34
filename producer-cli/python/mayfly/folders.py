"""Folders as tar archives, on their way into and out of an episode."""

from __future__ import annotations

import errno
import io
import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath


def pack(folder: Path, archive: Path) -> None:
    """Links stay links. Owners and times of folders are left out, so equal trees are equal."""

    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        entry.mtime = int(entry.mtime) if entry.isfile() else 0
        return entry

    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for name in sorted(os.listdir(folder)):
            tar.add(folder / name, name, filter=plain)


def write_file(path: Path, content: io.BufferedIOBase, mode: int) -> None:
    """Replaces a link, and never writes where it leads."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode | 0o600)) as file:
        shutil.copyfileobj(content, file)


def unpack(archive: bytes, folder: Path) -> None:
    """The jail chose the names, so nothing is written outside the folder or through a link."""
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for entry in tar:
            name, path = PurePosixPath(entry.name), folder
            if name.is_absolute() or ".." in name.parts or not name.parts:
                raise OSError(errno.EINVAL, "The path leaves the folder", entry.name)
            for part in name.parts if entry.isdir() else name.parts[:-1]:
                path /= part
                if path.is_symlink():
                    raise NotADirectoryError(errno.ENOTDIR, "A link is in the way", str(path))
                path.mkdir(exist_ok=True)
            path = folder / name
            if entry.issym():
                path.unlink(missing_ok=True)
                path.symlink_to(entry.linkname)
            elif entry.isfile():
                write_file(path, tar.extractfile(entry), entry.mode & 0o777)  # type: ignore[arg-type]
                os.utime(path, (entry.mtime, entry.mtime))
