"""The blob store: a folder or an S3 bucket, in which "sha256:HEX" is named "sha256-HEX"."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import re
import shutil
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from mayfly.errors import InvalidJob, MayflyError, Unavailable
from mayfly.job import Record, content_places
from mayfly.settings import Settings

INLINE_MAX_BYTES = 256 << 10  # For one file, stdin or expected output.
INLINE_TOTAL_MAX_BYTES = 4 << 20  # For all of those in one job.
UNSHARED_MAX_BYTES = 7 << 20  # For both, with no store set. The rest of 8 MiB is for the code.
CHUNK_BYTES = 1 << 20

Data = str | bytes | Path


def _open(data: Data) -> BinaryIO:
    if isinstance(data, Path):
        return data.open("rb")
    return io.BytesIO(data.encode() if isinstance(data, str) else data)


def _size(data: Data) -> int:
    if isinstance(data, Path):
        return data.stat().st_size
    return len(data if isinstance(data, bytes) or data.isascii() else data.encode())


def _sha256(data: Data, _version: object = None) -> str:
    hasher = hashlib.sha256()
    with _open(data) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest()


class Folder:
    def __init__(self, path: str) -> None:
        self.path = Path(path.removeprefix("file://"))

    def size(self, name: str) -> int | None:
        return (self.path / name).stat().st_size if (self.path / name).is_file() else None

    def put(self, name: str, stream: BinaryIO) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        part = self.path / f".{uuid.uuid4().hex}"
        try:
            with part.open("xb") as out:
                shutil.copyfileobj(stream, out, CHUNK_BYTES)
            if name != f"sha256-{_sha256(part)}":
                raise InvalidJob("a file changed while it was being stored")
            part.chmod(0o644)
            part.replace(self.path / name)
        finally:
            part.unlink(missing_ok=True)

    def get(self, name: str) -> bytes:
        return (self.path / name).read_bytes()


class Bucket:
    def __init__(self, settings: Settings) -> None:
        self.bucket, _, prefix = settings.blob_store.removeprefix("s3://").partition("/")
        self.prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self.settings = settings

    @functools.cached_property
    def s3(self) -> Any:
        try:
            import boto3
            import botocore.config
        except ImportError:
            raise Unavailable("an S3 blob store needs boto3; install the s3 extra") from None
        endpoint = self.settings.s3_endpoint or os.environ.get("AWS_ENDPOINT_URL")
        if not endpoint:
            raise Unavailable("an S3 blob store needs MAYFLY_S3_ENDPOINT")
        config = botocore.config.Config(
            s3={"addressing_style": "path"},
            connect_timeout=self.settings.timeout_s,
            retries={"total_max_attempts": 3},
            request_checksum_calculation="when_required",  # Not every server takes the others.
        )
        return boto3.Session().client(
            "s3",
            endpoint_url=endpoint,
            region_name=self.settings.s3_region or os.environ.get("AWS_REGION") or "us-east-1",
            config=config,
        )

    def size(self, name: str) -> int | None:
        s3 = self.s3
        try:
            return int(s3.head_object(Bucket=self.bucket, Key=self.prefix + name)["ContentLength"])
        except s3.exceptions.ClientError:
            return None  # If it is more than missing, the upload will say so.

    def put(self, name: str, stream: BinaryIO) -> None:
        self.s3.upload_fileobj(stream, self.bucket, self.prefix + name)

    def get(self, name: str) -> bytes:
        return bytes(self.s3.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read())


class Blobs:
    """Safe from any thread."""

    def __init__(self, settings: Settings) -> None:
        self.place = settings.blob_store or f"{settings.state_dir}/store"
        if "://" in self.place and not self.place.startswith(("s3://", "file://")):
            raise ValueError("blob_store must be a folder or s3://BUCKET/PREFIX")
        self.store = Bucket(settings) if self.place.startswith("s3://") else Folder(self.place)
        # The default store is a folder of this machine, which a fleet's workers may not see.
        self.inline_max_bytes = INLINE_MAX_BYTES if settings.blob_store else UNSHARED_MAX_BYTES
        self.inline_total_max_bytes = max(INLINE_TOTAL_MAX_BYTES, self.inline_max_bytes)
        self.lock = threading.Lock()  # So that data which many threads share goes up once.
        # Many jobs tend to share one large input, which need not be hashed for each.
        self.sha256 = functools.lru_cache(maxsize=4)(_sha256)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except MayflyError:
            raise
        except Exception as error:  # boto3's errors share no base.
            raise Unavailable(
                f"cannot use the blob store {self.place}: {error}; check MAYFLY_BLOB_STORE"
            ) from error

    def put(self, data: Data) -> str:
        """Stores data unless it is there, and returns its digest."""
        with self.lock:
            status = data.stat() if isinstance(data, Path) else None
            version = status and (status.st_ino, status.st_size, status.st_ctime_ns)
            digits = self.sha256(data, version)
            with self._failures():
                if self.store.size(f"sha256-{digits}") != _size(data):
                    with _open(data) as stream:
                        self.store.put(f"sha256-{digits}", stream)
        return f"sha256:{digits}"

    def get(self, digest: str) -> bytes:
        if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
            raise ValueError(f"{digest!r:.80} is not a digest")
        with self._failures():
            data = self.store.get(digest.replace(":", "-"))
        if digest != f"sha256:{_sha256(data)}":
            raise Unavailable(f"the blob {digest} in {self.place} is corrupt")
        return data

    def offload(self, record: Record) -> None:
        """Moves a job's large data here, largest first, and reads the small files into it."""
        places = [(_size(at[key]), at, key) for at, key in content_places(record)]
        inline_bytes = sum(size for size, _, _ in places)
        for size, at, key in sorted(places, key=lambda place: -place[0]):
            if size > self.inline_max_bytes or inline_bytes > self.inline_total_max_bytes:
                at[key] = {"blob": self.put(at[key])}
                inline_bytes -= size
            elif isinstance(at[key], Path):
                at[key] = at[key].read_bytes()
