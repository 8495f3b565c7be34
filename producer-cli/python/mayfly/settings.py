"""The client's settings, from arguments, MAYFLY_* variables and the configuration file."""

from __future__ import annotations

import codecs
import configparser
import difflib
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from mayfly import units
from mayfly.setting_names import EVERY_SETTING

KAFKA_VARIABLES = "MAYFLY_KAFKA_"
TRUE_WORDS = ("true", "yes", "on", "1")
FRAMINGS = ("single-object", "confluent", "bare")


@dataclass(frozen=True, repr=False)  # Some values hold passwords.
class Settings:
    """The settings that the client itself uses, as text. Empty means unset."""

    config: str = ""
    url: str = ""
    token: str = ""
    brokers: str = "127.0.0.1:9092"
    redis: str = "redis://127.0.0.1:6379"
    topic_prefix: str = "mayfly"
    audit_topic: str = ""
    output_framing: str = "single-object"
    accept_bare: str = "false"
    schema_registry: str = ""
    schema_registry_ca_file: str = ""
    connect_timeout: str = "6s"
    blob_store: str = ""
    state_dir: str = "/var/lib/mayfly"
    s3_endpoint: str = ""
    s3_region: str = ""
    slots: str = ""
    kafka: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.output_framing not in FRAMINGS:
            raise ValueError(f"output_framing: use one of {', '.join(FRAMINGS)}")
        if self.output_framing == "confluent" and not self.schema_registry:
            raise ValueError("output_framing: confluent needs schema_registry")

    @property
    def timeout_s(self) -> float:
        return units.milliseconds(self.connect_timeout) / 1000

    @property
    def reads_bare(self) -> bool:
        return self.accept_bare.lower() in TRUE_WORDS or self.output_framing == "bare"

    def topic(self, name: str) -> str:
        if name == "audit":
            return self.audit_topic or self.topic("results")
        return f"{self.topic_prefix}.{name}"


NAMES = [setting.name for setting in fields(Settings) if setting.name != "kafka"]


def as_arguments(settings: Settings) -> dict[str, object]:
    """What makes a Client with these settings, where their file and variables may be absent."""
    return {name: value for name, value in vars(settings).items() if value and name != "config"}


def as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def variable_of(name: str) -> str:
    return f"MAYFLY_{name.upper()}"


def refuse_unknown(given: Mapping[str, str]) -> None:
    for name in given.keys() - NAMES:
        near = difflib.get_close_matches(name, NAMES, n=1)
        hint = f"did you mean {near[0]}?" if near else "a worker's settings need local=True"
        raise TypeError(f"{name} is not a setting of the client; {hint}")


def _check_key(path: str, key: str) -> None:
    if key in EVERY_SETTING or re.fullmatch(r"brokers \d+", key):
        return
    near = difflib.get_close_matches(key, EVERY_SETTING, n=1)
    hint = f"; did you mean {near[0]}?" if near else ""
    raise ValueError(f"{path}: " + f"{key!r:.60} is not a setting{hint}".replace("_", "-"))


def _warn_of_misspelt_variables() -> None:
    """It is no error, since the caller's program may have variables of its own."""
    for variable in os.environ:
        name = variable.removeprefix("MAYFLY_").lower()
        if not variable.startswith("MAYFLY_") or name in EVERY_SETTING or name in NAMES:
            continue
        for near in difflib.get_close_matches(name, NAMES, n=1, cutoff=0.8):
            logging.getLogger("mayfly").warning(
                "%a is not a setting; did you mean %s?", variable, variable_of(near)
            )


def read_file(path: str) -> tuple[dict[str, str], dict[str, str]]:
    """A configuration file's settings and its Kafka properties."""
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, inline_comment_prefixes=(";", "#"), default_section=""
    )
    data = Path(path).read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = re.split(r"\r\n?|\n", data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    # Indentation means nothing in this format, and the keys before any section are the settings.
    lines = [re.sub(r"(?i)^\[kafka\]", "[kafka]", line.strip()) for line in lines]
    # The parser would keep only the last of a repeated key, but each one adds to a list.
    lines = [re.sub(r"(?i)^brokers(?=\s*[=:])", f"brokers {n}", x) for n, x in enumerate(lines)]
    try:
        parser.read_string("\n".join(["[settings]", *lines, "[kafka]"]))
    except configparser.ParsingError as error:
        # The line is not quoted, since it may hold a password.
        raise ValueError(f"{path}:{error.errors[0][0] - 1}: expected NAME = VALUE") from None
    for name in parser.sections():
        if name not in ("settings", "kafka"):
            raise ValueError(f"{path}: [{name}] is not a section; the only one is [kafka]")

    def section(name: str) -> dict[str, str]:
        return {key: re.sub(r"""^(["'])(.*)\1$""", r"\2", v) for key, v in parser[name].items()}

    values = {key.replace("-", "_"): v for key, v in section("settings").items()}
    for key in values:
        _check_key(path, key)
    if brokers := [v for key, v in values.items() if key.startswith("brokers ")]:
        values["brokers"] = ",".join(brokers)
    for name in NAMES:
        if values.get(name) == "" and getattr(Settings, name):
            raise ValueError(f"{path}: {name.replace('_', '-')}: cannot be empty")
    return values, section("kafka")


def load(given: Mapping[str, str], kafka: Mapping[str, object]) -> Settings:
    """Settings that only a worker uses are passed over, in all three places."""
    # A script saved on Windows leaves a line end in a variable, and so does a value kept in a file.
    environment = {name: text.rstrip("\r\n") for name, text in os.environ.items()}
    variables = {name: text for name in NAMES if (text := environment.get(variable_of(name)))}
    values = variables | dict(given)
    _warn_of_misspelt_variables()
    from_file, properties = read_file(values["config"]) if values.get("config") else ({}, {})
    values = from_file | values
    # A gateway that is no argument yields to brokers that have the same precedence or more.
    strongest = next(
        (s for s in (given, variables, from_file) if s.get("url") or s.get("brokers")), {}
    )
    if not given.get("url") and strongest.get("brokers"):
        values.pop("url", None)
    for name, text in environment.items():
        if name.startswith(KAFKA_VARIABLES):
            properties[name.removeprefix(KAFKA_VARIABLES).lower().replace("_", ".")] = text
    properties |= {name: as_text(value) for name, value in kafka.items()}
    return Settings(**{name: values[name] for name in NAMES if values.get(name)}, kafka=properties)


def own_state_dir() -> str:
    """Where `mayfly --local` keeps its state when it is not root."""
    state = os.environ.get("XDG_STATE_HOME", "")
    top = state if state.startswith("/") else os.path.expanduser("~/.local/state")
    return f"{top}/mayfly/state"
