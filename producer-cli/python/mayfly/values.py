"""The arguments and the expected value of a call, as the JSON text that a job holds."""

from __future__ import annotations

import json
from collections.abc import Mapping, Set
from typing import Any


def _dumps(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    text.encode()  # A lone surrogate is not UTF-8.
    return text


def _ordered(items: Set[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=lambda item: _dumps(_plain(item)))


def _scalar(value: object) -> object:
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"a {type(value).__name__} has no JSON form")


def _plain(value: Any) -> object:
    """As the worker writes what a function returned."""
    if isinstance(value, Mapping):
        return {k if isinstance(k, str) else _dumps(_plain(k)): _plain(v) for k, v in value.items()}
    if isinstance(value, Set | list | tuple):
        return [_plain(item) for item in (_ordered(value) if isinstance(value, Set) else value)]
    return _plain(value.tolist()) if hasattr(value, "tolist") else _scalar(value)


def _tagged(value: Any) -> object:
    """With tags for what JSON lacks, so that the function gets the types that were meant."""
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {key: _tagged(item) for key, item in value.items()}
        return {"$dict": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if isinstance(value, Set):
        return {"$set": [_tagged(item) for item in _ordered(value)]}
    if isinstance(value, list | tuple):
        items = [_tagged(item) for item in value]
        return {"$tuple": items} if isinstance(value, tuple) else items
    return _tagged(value.tolist()) if hasattr(value, "tolist") else _scalar(value)


def call_text(arguments: object) -> str:
    if not isinstance(arguments, list | tuple):
        raise ValueError(f"expected the list of arguments, not {type(arguments).__name__}")
    return _dumps([_tagged(argument) for argument in arguments])


def expected_text(value: object) -> str:
    return _dumps(_plain(value))
