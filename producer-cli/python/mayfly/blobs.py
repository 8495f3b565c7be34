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
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Protocol
from urllib.parse import urljoin

from mayfly.errors import InvalidJob, MayflyError, Unavailable
from mayfly.settings import Settings

CHUNK_BYTES = 1 << 20
RENEW_AFTER_S = 3600  # Renewing can take a copy of the whole blob.
COPY_SUFFIXES = ("", ".1", ".2", ".3")
MAX_TRIES = 5

Data = str | bytes | Path


def open_data(data: Data) -> BinaryIO:
    if isinstance(data, Path):
        return data.open("rb")
    return io.BytesIO(data.encode() if isinstance(data, str) else data)


def size_of(data: Data) -> int:
    if isinstance(data, Path):
        return data.stat().st_size
    return len(data if isinstance(data, bytes) or data.isascii() else data.encode())


def _sha256(data: Data, _version: object = None) -> str:
    hasher = hashlib.sha256()
    with open_data(data) as stream:
        while chunk := stream.read(CHUNK_BYTES):
            hasher.update(chunk)
    return hasher.hexdigest()


def _is_young(written: float) -> bool:
    return time.time() - written < RENEW_AFTER_S


class Folder:
    """Only its owner can renew a file, so another user renews a blob with a spare copy."""

    def __init__(self, *paths: str) -> None:
        """Blobs are written to the first folder, and looked for in all."""
        self.paths = [Path(path.removeprefix("file://")) for path in paths]

    def put(self, name: str, data: Data) -> None:
        for suffix in COPY_SUFFIXES:
            path = self.paths[0] / (name + suffix)
            if not path.is_file() or path.stat().st_size != size_of(data):
                self._write(name, data, path)
                return
            with contextlib.suppress(PermissionError):
                os.utime(path, follow_symlinks=False)
            if _is_young(path.stat().st_mtime):
                return

    @staticmethod
    def _write(name: str, data: Data, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        part = path.with_name(f".{uuid.uuid4().hex}")
        try:
            with open_data(data) as stream, part.open("xb") as out:
                shutil.copyfileobj(stream, out, CHUNK_BYTES)
            if name != f"sha256-{_sha256(part)}":
                raise InvalidJob("a file changed while it was being stored")
            part.chmod(0o644)
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    def get(self, name: str) -> bytes:
        copies = [folder / (name + suffix) for folder in self.paths for suffix in COPY_SUFFIXES]
        return next(filter(Path.exists, copies), copies[0]).read_bytes()


def _follow_redirect(
    request_dict: dict[str, Any], response: Any, attempts: int, **_: object
) -> float | None:
    """The pause before boto3 tries again, or None. Left alone, it ignores a redirect's address."""
    if not response or response[0].status_code not in (307, 308):
        return None
    url, context, headers = request_dict["url"], request_dict["context"], response[0].headers
    context.setdefault("s3_redirect", {})["redirected"] = True  # Keeps boto3's own handler out.
    target = urljoin(url, headers.get("Location", ""))
    if attempts > MAX_TRIES or not target.startswith(("https://", url.partition("//")[0])):
        return None
    if region := headers.get("x-amz-bucket-region"):
        context.setdefault("signing", {})["region"] = region
    request_dict.update(url=target, auth_path=None)
    return 0.0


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
        config = botocore.config.Config(
            connect_timeout=self.settings.timeout_s,
            retries={"mode": "standard", "total_max_attempts": MAX_TRIES},
            request_checksum_calculation="when_required",  # Not every server takes the others.
        )
        session = boto3.Session(region_name=self.settings.s3_region or os.environ.get("AWS_REGION"))
        s3 = session.client("s3", endpoint_url=self.settings.s3_endpoint or None, config=config)
        s3.meta.events.register_first("needs-retry.s3.*", _follow_redirect)
        return s3

    def put(self, name: str, data: Data) -> None:
        s3, place = self.s3, {"Bucket": self.bucket, "Key": self.prefix + name}
        # If a refusal means more than that the blob is missing, the upload will say so.
        with contextlib.suppress(s3.exceptions.ClientError):
            stored = s3.head_object(**place)
            if stored["ContentLength"] == size_of(data):
                if not _is_young(stored["LastModified"].timestamp()):
                    s3.copy_object(**place, CopySource=place, MetadataDirective="REPLACE")
                return
        with open_data(data) as stream:
            s3.upload_fileobj(stream, **place)

    def get(self, name: str) -> bytes:
        return bytes(self.s3.get_object(Bucket=self.bucket, Key=self.prefix + name)["Body"].read())


class Store(Protocol):
    def put(self, name: str, data: Data) -> None: ...

    def get(self, name: str) -> bytes: ...


class Blobs:
    """Safe from any thread."""

    def __init__(self, settings: Settings, gateway: Store | None = None) -> None:
        self.place = settings.blob_store or f"{os.path.abspath(settings.state_dir)}-blobs"
        if "://" in self.place and not self.place.startswith(("s3://", "file://")):
            raise ValueError("blob_store must be a folder or s3://BUCKET/PREFIX")
        former = [] if settings.blob_store else [f"{settings.state_dir}/store"]
        is_s3 = self.place.startswith("s3://")
        self.store = gateway or (Bucket(settings) if is_s3 else Folder(self.place, *former))
        # The default store is a folder of this machine, which a fleet's workers may not see.
        self.is_shared = bool(settings.blob_store)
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
        """Stores data, or renews its age if it is there, and returns its digest."""
        with self.lock:
            status = data.stat() if isinstance(data, Path) else None
            version = status and (status.st_ino, status.st_size, status.st_ctime_ns)
            digits = self.sha256(data, version)
            with self._failures():
                self.store.put(f"sha256-{digits}", data)
        return f"sha256:{digits}"

    def get(self, digest: str) -> bytes:
        if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
            raise ValueError(f"{digest!r:.80} is not a digest")
        with self._failures():
            data = self.store.get(digest.replace(":", "-"))
        if digest != f"sha256:{_sha256(data)}":
            raise Unavailable(f"the blob {digest} in {self.place} is corrupt")
        return data
