"""Writes the man pages and the shell completions from what tables.c prints.

usage: manuals.py TABLES_PROGRAM SHARE_FOLDER
"""

import gzip
import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SETTINGS = """Each setting is a flag (--topic-prefix), a variable (MAYFLY_TOPIC_PREFIX) and a key in
the configuration file (topic-prefix), in that order of precedence."""


@dataclass
class Option:
    name: str
    value: str | None
    help: str
    letter: str = ""
    default: str | None = None

    @property
    def flags(self) -> list[str]:
        return [flag for flag in (f"-{self.letter}", f"--{self.name}") if flag.strip("-")]

    @property
    def brief(self) -> str:
        return self.help.split(". ")[0].split("; ")[0].rstrip(".")


@dataclass
class Page:
    name: str  # Such as "mayfly image import".
    summary: str
    operands: str = ""
    details: str = ""
    example: str = ""
    options: Sequence[Option] = ()
    settings: Sequence[Option] = ()


def roff(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return "\n".join(rf"\&{line}" if line else ".sp" for line in escaped.splitlines())


def man_row(term: str, text: str) -> str:
    return f".TP\n\\fB{roff(term)}\\fR\n{roff(text)}\n"


def man_options(options: Sequence[Option]) -> str:
    return "".join(
        man_row(
            f"{', '.join(option.flags)} {option.value or ''}".rstrip(),
            f"{option.help} Default: {option.default}." if option.default else option.help,
        )
        for option in options
    )


def man_page(page: Page, pages: list[Page], section: int, version: str) -> str:
    name = page.name.replace(" ", "-")
    below = [p for p in pages if p.name.startswith(f"{page.name} ")]
    settings = "The settings in mayfly(1), such as --brokers and --redis, are options too."
    sections = {
        "NAME": f"{roff(name)} \\- {roff(page.summary[0].lower() + page.summary[1:])}",
        "SYNOPSIS": roff(f"{page.name} [options] {page.operands}"),
        "DESCRIPTION": roff(f"{page.summary}.\n\n{page.details}".strip()),
        "COMMANDS": "".join(man_row(p.name, p.summary) for p in below),
        "OPTIONS": man_options(page.options),
        "SETTINGS": roff(settings)
        if " " in page.name
        else f"{roff(SETTINGS)}\n{man_options(page.settings)}",
        "EXAMPLE": page.example and f".EX\n{roff(page.example)}\n.EE",
        "SEE ALSO": ".BR mayfly (1),\n.BR mayfly\\-worker (8)",
    }
    head = f'.TH {roff(name.upper())} {section} "" "mayfly {version}" "Mayfly Manual"\n.nh\n.ad l\n'
    return head + "".join(f".SH {title}\n{x.rstrip()}\n" for title, x in sections.items() if x)


def all_options(page: Page) -> list[Option]:
    return [*page.options, *page.settings]


def next_words(page: Page, pages: list[Page]) -> dict[str, str]:
    """The subcommands that may follow a page's name, with their summaries."""
    below = [p for p in pages if p.name.startswith(f"{page.name} ")]
    rests = {p.name.removeprefix(f"{page.name} "): p.summary for p in below}
    return {rest: summary for rest, summary in rests.items() if " " not in rest}


def shell_cases(pages: list[Page], bodies: list[str]) -> str:
    """The arms of a `case` on the command line so far, the longest name first."""
    arms = sorted(zip((page.name for page in pages), bodies, strict=True), reverse=True)
    return "\n".join(f'    "{name} "*)\n{body}\n        ;;' for name, body in arms)


def bash_completion(pages: list[Page]) -> str:
    bodies = [
        f'        commands="{" ".join(next_words(page, pages))}"\n'
        f'        flags="{" ".join(flag for o in all_options(page) for flag in o.flags)}"'
        for page in pages
    ]
    return f"""_mayfly() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} commands flags
    case "${{COMP_WORDS[0]##*/}} ${{COMP_WORDS[*]:1:COMP_CWORD-1}} " in
{shell_cases(pages, bodies)}
    esac
    [[ $word == -* ]] || flags=$commands
    mapfile -t COMPREPLY < <(compgen -W "$flags" -- "$word")
}}
complete -o default -F _mayfly mayfly mayfly-worker
"""


def zsh_completion(pages: list[Page]) -> str:
    def array(name: str, entries: dict[str, str]) -> str:
        return f"        {name}=({shlex.join(f'{word}:{text}' for word, text in entries.items())})"

    bodies = [
        array("subcommands", next_words(page, pages))
        + "\n"
        + array("flags", {flag: o.brief for o in all_options(page) for flag in o.flags})
        for page in pages
    ]
    return f"""#compdef mayfly mayfly-worker
local -a subcommands flags
case "${{words[1]:t}} ${{words[2,CURRENT-1]}} " in
{shell_cases(pages, bodies)}
esac
if [[ $PREFIX == -* ]]; then
    _describe option flags
else
    _describe command subcommands || _files
fi
"""


def fish_completion(pages: list[Page], program: str) -> str:
    def quote(text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    lines = []
    for page in (page for page in pages if page.name.split()[0] == program):
        commands = next_words(page, pages)
        tests = [f"__fish_seen_subcommand_from {word}" for word in page.name.split()[1:]]
        tests += [f"not __fish_seen_subcommand_from {' '.join(commands)}"] if commands else []
        start = f"complete -c {program} -n {quote('; and '.join(tests) or 'true')}"
        lines += [f"{start} -f -a {word} -d {quote(text)}" for word, text in commands.items()]
        for option in all_options(page):
            flags = [f"-l {f[2:]}" if f[1] == "-" else f"-s {f[1]}" for f in option.flags]
            flags += ["-r"] if option.value else []
            lines.append(f"{start} {' '.join(flags)} -d {quote(option.brief)}")
    return "\n".join(lines) + "\n"


def make_pages(tables: dict[str, Any]) -> list[Page]:
    def options(rows: list[dict[str, Any]], *more: Option) -> list[Option]:
        return [*(Option(**row) for row in rows), *more]

    kafka = Option("", "NAME=VALUE", "A librdkafka property.", "X")
    asks_help = Option("help", None, "Show the help", "h")
    version = Option("version", None, "Show the versions of Mayfly and its libraries")
    settings, worker = options(tables["settings"], kafka), tables["worker"]
    pages = [
        Page("mayfly", "Run untrusted code, each job in a fresh jail", "COMMAND"),
        Page("mayfly-worker", "Run jobs from Kafka", "", worker["details"], worker["example"]),
    ]
    pages[0].options, pages[0].settings = [asks_help, version], settings
    pages[0].example = tables["commands"][0]["example"]
    pages[1].options = options(worker["options"])
    pages[1].settings = options(tables["worker_settings"], kafka)
    for row in tables["commands"]:
        row |= {"name": f"mayfly {row['name']}", "options": options(row["options"], asks_help)}
        pages.append(Page(**row, settings=settings))
    return pages


def main(tables_program: Path, share: Path) -> None:
    def write(path: str, text: str) -> None:
        (share / path).parent.mkdir(parents=True, exist_ok=True)
        content = text.encode()
        (share / path).write_bytes(gzip.compress(content, mtime=0) if ".gz" in path else content)

    tables = json.loads(subprocess.check_output([tables_program]))
    pages = make_pages(tables)
    for page in pages:
        section = 8 if page.name == "mayfly-worker" else 1
        path = f"man/man{section}/{page.name.replace(' ', '-')}.{section}.gz"
        write(path, man_page(page, pages, section, tables["version"]))

    groups = sorted({page.name.split()[1] for page in pages if page.name.count(" ") == 2})
    pages += [Page(f"mayfly {group}", f"The {group} commands") for group in groups]
    write("zsh/vendor-completions/_mayfly", zsh_completion(pages))
    for program in ("mayfly", "mayfly-worker"):
        write(f"bash-completion/completions/{program}", bash_completion(pages))
        write(f"fish/vendor_completions.d/{program}.fish", fish_completion(pages, program))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
