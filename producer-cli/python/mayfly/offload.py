"""Moving large inputs to the blob store, by exactly the rules of the command line."""

from __future__ import annotations

from pathlib import Path

from mayfly.blobs import Blobs, size_of
from mayfly.job import Record, content_places
from mayfly.wire import JOB_MAX_BYTES, encode_unchecked

PREFER_STORE_BYTES = 256 << 10
MOVE_MIN_BYTES = 256


def offload(record: Record, blobs: Blobs) -> None:
    """Moves a job's large inputs to the store, and reads the files that stay into the job."""
    inputs = [(size_of(at[key]), at, key, at[key]) for at, key in content_places(record)]
    if not inputs:
        return
    for _, at, key, _ in inputs:
        at[key] = b""
    # Avro puts twice the length before each, at seven bits to a byte.
    job_bytes = len(encode_unchecked(record)) + sum(n + n.bit_length() // 7 for n, *_ in inputs)
    for size, at, key, data in sorted(inputs, key=lambda each: -each[0]):
        if (blobs.is_shared and size > PREFER_STORE_BYTES) or (
            job_bytes > JOB_MAX_BYTES and size > MOVE_MIN_BYTES
        ):
            at[key] = {"blob": blobs.put(data)}
            job_bytes -= size - MOVE_MIN_BYTES
        else:
            at[key] = data.read_bytes() if isinstance(data, Path) else data
