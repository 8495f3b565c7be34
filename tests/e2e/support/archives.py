"""Tar archives and images, made entry by entry, also as no honest tool would make them."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

from support.basics import CACHE, ROOT

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def entry(name, data=b"", **fields):
    """A regular file, unless `fields` say otherwise."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def folder_entry(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **{"mode": 0o755} | fields)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def busybox():
    """The entries of a root that has a shell and nothing else."""
    program = entry("usr/bin/busybox", Path("/bin/busybox").read_bytes(), mode=0o755)
    return [program, symlink("bin", "usr/bin"), hard_link("usr/bin/sh", "usr/bin/busybox")]


def applets():
    """Busybox's other commands, to add to that."""
    names = subprocess.check_output(["/bin/busybox", "--list"], text=True).split()
    return [
        symlink(f"usr/bin/{name}", "busybox") for name in names if name not in ("sh", "busybox")
    ]


def add_to_oci_layout(folder, tag, layers, env=(), architecture=ARCHITECTURE, **more):
    """Adds an image of these tar archives to the layout, and returns its digest."""
    blobs, index = folder / "blobs/sha256", folder / "index.json"
    blobs.mkdir(parents=True, exist_ok=True)

    def blob(kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (blobs / digest_of(data)[7:]).write_bytes(data)
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

    rootfs = {"type": "layers", "diff_ids": [digest_of(layer) for layer in layers]}
    config = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": env} | more,
        "rootfs": rootfs,
    }
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", config),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, 1, mtime=0)) for layer in layers],
    }
    listed = blob("manifest.v1+json", manifest)
    listed["annotations"] = {"org.opencontainers.image.ref.name": tag}
    others = json.loads(index.read_text())["manifests"] if index.exists() else []
    index.write_text(json.dumps({"schemaVersion": 2, "manifests": [*others, listed]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return manifest["config"]["digest"]


def debian_python(*packages):
    """The archive that deploy/images/debian-python builds. It is kept until the recipe changes."""
    recipe = ROOT / "deploy/images/debian-python"
    cache = CACHE / "images"
    archive = cache / "-".join(
        ["debian-python", *packages, f"{digest_of(recipe.read_bytes())[7:19]}.tar"]
    )
    if not archive.exists():
        cache.mkdir(parents=True, exist_ok=True)
        subprocess.run([recipe, archive, *packages], check=True)
    return archive


def debian_system():
    """The same with what agents expect of a system."""
    return debian_python("apt", "adduser", "procps")
