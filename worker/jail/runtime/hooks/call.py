"""usage: call.py FILE NAME <ARGUMENTS

Calls a function of the job's, and leaves its value as JSON for the worker to compare. This runs
with the job's code and is not trusted: it does not know the answer, so it has nothing to give away.
"""

from __future__ import annotations

import json
import sys

RETURNED = "/scratch/.returned"
TAGS = {"$tuple": tuple, "$set": set, "$dict": dict}
dumps, open_file = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode, open
set_most_digits = getattr(sys, "set_int_max_str_digits", lambda _: None)


def untag(record: dict[str, list[object]]) -> object:
    tag = next(iter(record)) if len(record) == 1 else ""
    return TAGS[tag](record[tag]) if tag in TAGS else record


def plain(value: object) -> object:
    """What json would refuse, as what it takes."""
    if isinstance(value, dict):
        keys = (key if isinstance(key, str) else dumps(plain(key)) for key in value)
        return dict(zip(keys, map(plain, value.values())))  # noqa: B905
    if isinstance(value, (set, frozenset)):
        try:
            value = sorted(value)
        except TypeError:
            return sorted(map(plain, value), key=dumps)
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    return plain(value.tolist()) if hasattr(value, "tolist") else value


def find(file: str, name: str) -> object:
    """Loads the code as a module, so that its `if __name__ == "__main__"` block stays shut."""
    module = sys.modules["solution"] = type(sys)("solution")
    module.__file__ = file if file.startswith("/") else f"/scratch/{file}"
    sys.argv[:], sys.path[0] = [file], "/scratch"
    with open(file, "rb") as source:
        exec(compile(source.read(), module.__file__, "exec", dont_inherit=True), vars(module))
    found: object = module
    # Data sets of LeetCode problems give the method's name alone, and import * from many modules.
    is_defined = getattr(vars(module).get(name), "__module__", None) == "solution"
    if not is_defined and "Solution" in vars(module) and hasattr(module.Solution, name):
        name = f"Solution.{name}"
    for part in name.split("."):
        found = getattr(found() if isinstance(found, type) else found, part)
    return found


def main() -> None:
    set_most_digits(0)
    arguments = json.loads(sys.stdin.buffer.read(), object_hook=untag)
    # The job gets a json of its own, so that what it does to that changes nothing here.
    for name in [name for name in sys.modules if name.partition(".")[0] == "json"]:
        del sys.modules[name]
    value = find(*sys.argv[1:])(*arguments)  # type: ignore[operator]
    if type(value).__name__ == "coroutine":
        value = __import__("asyncio").run(value)
    set_most_digits(0)
    try:
        try:
            text = dumps(value).encode()
        except TypeError:
            text = dumps(plain(value)).encode()
    except (TypeError, ValueError, RecursionError) as error:
        text = b""
        print(f"The value has no JSON form: {error}", file=sys.stderr)
    with open_file(RETURNED, "wb") as out:
        out.write(text)


main()
