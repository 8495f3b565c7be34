"""Writes the man pages and the shell completions from the programs' own --help.

usage: manuals.py BIN_FOLDER SHARE_FOLDER
"""

import gzip
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# An option and its text, which may start on the next line and go on over several.
OPTION = re.compile(r"^ {2,6}(-\S.*?)(?:  +|\n {8,})(\S.*(?:\n {8,}\S.*)*)", re.MULTILINE)
COMMAND = re.compile(r"^  ([a-z]+(?: [a-z]+)?)  +(\S.*)", re.MULTILINE)
HEADING = re.compile(r"(?<=\n\n)([A-Z][^\n.,]*)(?:, each .*)?:\n")


@dataclass
class Option:
    spelling: str  # Such as "-m, --memory SIZE".
    text: str

    @property
    def flags(self) -> list[str]:
        return re.findall(r"(?:^|, )(-[\w-]+)", self.spelling)

    @property
    def takes_value(self) -> bool:
        return not self.spelling.endswith(self.flags[-1])

    @property
    def brief(self) -> str:
        return re.split(r"[.;:](?: |$)", self.text)[0]


@dataclass
class Page:
    name: str  # Such as "mayfly image import".
    summary: str
    help: str
    settings: list[Option]

    @property
    def options(self) -> list[Option]:
        return options_in(self.help) + self.settings


def options_in(text: str) -> list[Option]:
    return [Option(flags, " ".join(words.split())) for flags, words in OPTION.findall(text)]


def roff(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return re.sub(r"(?m)^\.", r"\\&.", escaped)


def man_paragraph(text: str) -> str:
    rows = [(o.spelling, o.text) for o in options_in(text)] or COMMAND.findall(text)
    if rows:
        return "\n".join(f".TP\n\\fB{roff(term)}\\fR\n{roff(words)}" for term, words in rows)
    if text.startswith(" "):
        return f".PP\n.EX\n{roff(re.sub('(?m)^  ', '', text))}\n.EE"
    return f".PP\n{roff(text)}"


def man_page(page: Page, section: int, version: str) -> str:
    usage, body = page.help.removeprefix("Usage: ").split("\n\n", 1)
    name = page.name.replace(" ", "-")
    lines = [
        f'.TH {roff(name.upper())} {section} "" "{version}" "Mayfly Manual"\n.nh\n.ad l',
        f".SH NAME\n{roff(name)} \\- {roff(page.summary[0].lower() + page.summary[1:])}",
        f".SH SYNOPSIS\n{roff(usage)}",
    ]
    parts = ["Description", *HEADING.split(body)]
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        lines.append(f".SH {roff(heading.upper())}")
        lines += [man_paragraph(part) for part in text.strip("\n").split("\n\n")]
    lines.append(".SH SEE ALSO\n.BR mayfly (1),\n.BR mayfly\\-worker (8)")
    return "\n".join(lines) + "\n"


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
        f'        flags="{" ".join(flag for option in page.options for flag in option.flags)}"'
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
        + array("flags", {flag: o.brief for o in page.options for flag in o.flags})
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
        for option in page.options:
            flags = [f"-l {f[2:]}" if f[1] == "-" else f"-s {f[1]}" for f in option.flags]
            flags += ["-r"] if option.takes_value else []
            lines.append(f"{start} {' '.join(flags)} -d {quote(option.brief)}")
    return "\n".join(lines) + "\n"


def main(programs: Path, share: Path) -> None:
    def output(line: str) -> str:
        program, *words = line.split()
        return subprocess.check_output([programs / program, *words], text=True, env={})

    def write(path: str, text: str) -> None:
        (share / path).parent.mkdir(parents=True, exist_ok=True)
        content = text.encode()
        (share / path).write_bytes(gzip.compress(content, mtime=0) if ".gz" in path else content)

    top, settings = output("mayfly --help"), output("mayfly help settings")
    intro, rows = settings.split("\n\nSettings:\n", 1)
    overview = f"{top}\nSettings:\n{intro}\n\n{rows}"
    commands = dict(COMMAND.findall(top.split("Commands:\n")[1].split("\n\n")[0]))
    pages = [
        Page("mayfly", "Run untrusted code, each job in a fresh jail", overview, []),
        Page("mayfly-worker", "Run jobs from Kafka", output("mayfly-worker --help"), []),
        *(
            Page(f"mayfly {name}", summary, output(f"mayfly {name} --help"), options_in(settings))
            for name, summary in commands.items()
        ),
    ]
    version = output("mayfly --version").splitlines()[0]
    for page in pages:
        section = 8 if page.name == "mayfly-worker" else 1
        path = f"man/man{section}/{page.name.replace(' ', '-')}.{section}.gz"
        write(path, man_page(page, section, version))

    groups = sorted({name.split()[0] for name in commands if " " in name})
    pages += [Page(f"mayfly {group}", f"The {group} commands", "", []) for group in groups]
    write("zsh/vendor-completions/_mayfly", zsh_completion(pages))
    for program in ("mayfly", "mayfly-worker"):
        write(f"bash-completion/completions/{program}", bash_completion(pages))
        write(f"fish/vendor_completions.d/{program}.fish", fish_completion(pages, program))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
