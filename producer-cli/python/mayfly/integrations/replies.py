"""Finds the program in a model's reply."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence

# A fence may follow a sentence on its line, and may have a title after its language.
OPENING = re.compile(r"(?<!`)(`{3,})(?=[^`]*$)[ \t]*([\w+#-]*)")
SURROGATE = re.compile("[\ud800-\udfff]")
SPELLINGS = (
    {"python", "python3", "py", "py3", "pytest"},
    {"javascript", "js", "node", "nodejs", "mjs", "cjs"},
    {"typescript", "ts"},
    {"cpp", "c++", "cc", "cxx"},
    {"bash", "sh", "shell"},
    {"go", "golang", "go_test"},
    {"rust", "rs"},
)

Reply = str | Sequence[Mapping[str, object]]


def _text_of(reply: Reply) -> str:
    """Of a conversation, the last thing that the model said."""
    if isinstance(reply, str):
        return reply
    said = [each.get("content") for each in reply if each.get("role", "assistant") == "assistant"]
    content = next(filter(None, reversed(said)), "")
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return str(content)


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each fenced block's language and code. The last may have been cut off before its fence."""
    fence, tag = "", ""
    lines: list[str] = []
    for line in text.split("\n"):
        if not fence:
            opening = OPENING.search(line)
            if opening and "```" not in line[: opening.start()]:
                fence, tag, lines = opening[1], opening[2].lower(), []
        elif line.rstrip().endswith(fence):
            yield tag, textwrap.dedent("\n".join([*lines, line.rstrip().rstrip("`")]))
            fence = ""
        else:
            lines.append(line)
    if fence:
        yield tag, textwrap.dedent("\n".join(lines))


def extract_code(reply: Reply, language: str = "python", entry_point: str | None = None) -> str:
    """The last block in that language, or else the last with none named, or else the whole reply.

    Reasoning up to </think> is passed over, and so is a block that only calls `entry_point`.
    """
    text = SURROGATE.sub("\ufffd", _text_of(reply)).replace("\r\n", "\n").rpartition("</think>")[2]
    blocks = [(tag, code) for tag, code in _blocks(text) if code.strip()]
    names = next((each for each in SPELLINGS if language.lower() in each), {language.lower()})
    found = [code for tag, code in blocks if tag in names]
    found = found or [code for tag, code in blocks if not tag] or [text]
    if entry_point:
        name = re.escape(entry_point.rpartition(".")[2])
        defines = re.compile(rf"\b(?:def|function) +{name}\b|\b{name} *(?:=[^=]|\([^()]*\) *\{{)")
        found = list(filter(defines.search, found)) or found
    return found[-1]
