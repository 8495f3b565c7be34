"""Tables of jobs, each with what its result must hold, that run as one batch."""

from typing import NamedTuple


class Has:
    """Equal to any text or list that contains all of these."""

    def __init__(self, *parts):
        self.parts = parts

    def __eq__(self, other):
        return other is not None and all(part in other for part in self.parts)

    __hash__ = None

    def __repr__(self):
        return f"Has{self.parts}"


class Row(NamedTuple):
    job: dict
    expected: dict


def code(language, text, **fields):
    return {"language": language, "code": text, **fields}


def python(text, **fields):
    return code("python", text, **fields)


def sh(text, **fields):
    return code("sh", text, **fields)


def gives(job, status="ok", **expected):
    """A row. `build__stderr` descends into a record; `cases__status` lists each item's field."""
    return Row(job, {"status": status, **expected})


def refused(job, reason, *words):
    return gives(job, "rejected", fault="request", reason=reason, message=Has(*words))


def run_table(mayfly, table, **options):
    return mayfly.submit({name: row.job for name, row in table.items()}, **options)


def _field(value, path):
    for name in path.split("__"):
        value = [item[name] for item in value] if isinstance(value, list) else value[name]
    return value


def check(result, row):
    found = {path: _field(result, path) for path in row.expected}
    assert found == row.expected, f"{found!r:.1000}\n{result!r:.3000}"
