"""Avro records to and from Kafka values, in each framing and with any writer's schema."""

from __future__ import annotations

import base64
import contextlib
import functools
import io
import json
import ssl
import urllib.error
import urllib.parse
import urllib.request
from importlib import resources
from typing import TYPE_CHECKING, Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from mayfly.blobs import Blobs
from mayfly.errors import InvalidJob, MayflyError, Unavailable, log
from mayfly.job import Record

if TYPE_CHECKING:  # A client of a gateway has no Kafka library.
    from mayfly.kafka import Cluster

JOB_MAX_BYTES = 8 << 20
SCHEMAS_CACHED_MAX = 64
SINGLE_OBJECT = b"\xc3\x01"
CONFLUENT = b"\x00"
SCHEMA_NOT_FOUND = 40403


class Undecodable(Exception):
    """The record is at fault, so trying again is no use."""


class Schema:
    def __init__(self, text: str | bytes) -> None:
        self.text = text if isinstance(text, str) else text.decode()
        self.parsed: Any = fastavro.parse_schema(json.loads(text))
        canonical = to_parsing_canonical_form(self.parsed)
        self.fingerprint = bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))

    def decode(self, body: bytes) -> Record:
        stream = io.BytesIO(body)
        record = fastavro.schemaless_reader(stream, self.parsed, None)
        if not isinstance(record, dict) or stream.tell() != len(body):
            raise ValueError("it does not match its schema")
        return record


@functools.cache
def own_schema(kind: str) -> Schema:
    return Schema((resources.files("mayfly") / "schemas" / f"{kind}.avsc").read_bytes())


@functools.cache
def first_schema(kind: str) -> Schema:
    """Without the fields that were added later. A bare record may be that old."""

    def strip(node: Record) -> Record:
        if "fields" in node:
            node["fields"] = [field for field in node["fields"] if "since" not in field]
        return node

    return Schema(json.dumps(json.loads(own_schema(kind).text, object_hook=strip)))


def encode_unchecked(record: Record) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, own_schema("job").parsed, record)
    return out.getvalue()


def encode_job(record: Record) -> bytes:
    if len(body := encode_unchecked(record)) > JOB_MAX_BYTES:
        raise InvalidJob(
            f"the job has {len(body)} bytes, over the limit of 8 MiB; pass large data in `files`"
        )
    return body


class Wire:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.settings = cluster.settings
        self.blobs = Blobs(self.settings)
        self.published = functools.lru_cache(SCHEMAS_CACHED_MAX)(self._published)
        self.registered = functools.lru_cache(SCHEMAS_CACHED_MAX)(self._registered)

    def _ask_registry(self, path: str, body: Record | None = None) -> Record:
        url = urllib.parse.urlsplit(self.settings.schema_registry)
        login, _, address = url.netloc.rpartition("@")
        request = urllib.request.Request(
            f"{url.scheme}://{address}{url.path.rstrip('/')}/{path}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/vnd.schemaregistry.v1+json"},
        )
        if login:
            token = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        try:
            tls = ssl.create_default_context(cafile=self.settings.schema_registry_ca_file or None)
            try:
                reply = urllib.request.urlopen(
                    request, timeout=self.settings.timeout_s, context=tls
                )
            except urllib.error.HTTPError as refusal:
                reply = refusal
            with reply:
                answer = dict(json.load(reply))
        except Exception as error:  # Sockets, TLS, HTTP and JSON each have their own.
            raise Unavailable(f"cannot use the schema registry at {address}: {error}") from None
        if answer.get("error_code") == SCHEMA_NOT_FOUND:
            raise Undecodable(f"the schema registry has no {path}")
        if ("id" if body else "schema") not in answer:
            raise Unavailable(f"the schema registry at {address} said: {answer.get('message')}")
        return answer

    def _registered(self, number: int) -> Schema:
        return Schema(self._ask_registry(f"schemas/ids/{number}")["schema"])

    def _published(self, wanted: bytes) -> Schema:
        for message in self.cluster.scan(self.settings.topic("schemas")):
            if message.key() == wanted.hex().encode():
                try:
                    schema = Schema(message.value() or b"")
                except Exception:  # Anyone may have written it, and a good copy may follow.
                    continue
                if schema.fingerprint == wanted:
                    return schema
        raise Undecodable(f"the schema {wanted.hex()} was never published")

    def job_frame(self) -> bytes:
        """What goes before each job. With a registry, this registers the schema."""
        schema = own_schema("job")
        if self.settings.output_framing == "confluent":
            path = f"subjects/{schema.parsed['name']}/versions"
            number = int(self._ask_registry(path, {"schema": schema.text})["id"])
            return CONFLUENT + number.to_bytes(4, "big")
        return b"" if self.settings.output_framing == "bare" else SINGLE_OBJECT + schema.fingerprint

    def _decode(self, kind: str, value: bytes) -> Record:
        own = own_schema(kind)
        if value.startswith(SINGLE_OBJECT):
            named = value[2:10]
            return (own if named == own.fingerprint else self.published(named)).decode(value[10:])
        registered = value.startswith(CONFLUENT) and self.settings.schema_registry
        if self.settings.reads_bare:
            with contextlib.suppress(Exception):
                return own.decode(value)
            try:
                return first_schema(kind).decode(value)
            except Exception:
                if not registered:
                    raise
        if not registered:
            raise Undecodable("its framing needs MAYFLY_SCHEMA_REGISTRY or MAYFLY_ACCEPT_BARE")
        return self.registered(int.from_bytes(value[1:5], "big")).decode(value[5:])

    def _whole(self, kind: str, short: Record) -> Record:
        try:
            whole = self._decode(kind, self.blobs.get(short["overflow"]))
        except MayflyError as cause:
            log.warning("only a short form of the %s record is here: %s", kind, cause)
            return short
        # A worker that could not fetch the first result of a repeat passes its blob on.
        return whole | {name: short[name] for name in ("source", "duplicate") if name in short}

    def decode(self, kind: str, value: bytes | None) -> Record:
        """Raises Undecodable, or Unavailable while the writer's schema is out of reach."""
        try:
            record = self._decode(kind, value or b"")
            return self._whole(kind, record) if record.get("overflow") else record
        except (Undecodable, Unavailable):
            raise
        except Exception as error:  # fastavro raises whatever bad bytes lead it to.
            raise Undecodable(str(error)) from error
