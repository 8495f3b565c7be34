"""`mayfly shell`, driven through a real pseudo-terminal."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import struct
import termios

import pytest

from support import wait_until
from support.table import code, sh


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.screen = ""
        self.unread = 0
        self.resize(30, 100)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        def found():
            running = self.process.poll() is None
            while select.select([self.master], [], [], 0)[0]:
                self.screen += os.read(self.master, 65536).decode(errors="replace")
            match = re.compile(pattern).search(self.screen, self.unread)
            assert match or running, f"it ended without {pattern!r} in {self.screen!r}"
            return match

        match = wait_until(found, lambda: f"{pattern!r} in {self.screen!r}")
        self.unread = match.end()
        return match

    def ask(self, command):
        """What the command prints. The quotes keep its echo from being taken for the answer."""
        self.type(f'echo "<"$({command})">"\n')
        return self.expect(r'<([^"][^<>]*)>\r')[1]


@pytest.fixture
def shell():
    """Opens a shell, as the foreground of a new terminal."""
    with contextlib.ExitStack() as cleanups:

        def start(mayfly, *args, prompt=r"\$ ", **options):
            terminal = Terminal()
            cleanups.callback(os.close, terminal.master)
            cleanups.callback(os.close, terminal.slave)
            terminal.modes = termios.tcgetattr(terminal.slave)
            terminal.process = mayfly.popen(
                "shell",
                *args,
                **dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave),
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
                **options,
            )
            cleanups.enter_context(terminal.process)
            cleanups.callback(terminal.process.terminate)
            terminal.expect(prompt)
            return terminal

        yield start


def test_it_is_a_terminal_of_its_own_in_a_jail(shell, local):
    terminal = shell(local)
    assert terminal.ask("id -u; hostname; pwd") == "1000 mayfly /scratch"
    assert "Read-only" in terminal.ask("touch /usr/a 2>&1")
    assert terminal.ask("stat -Lc %d /dev/stdin") != str(os.fstat(terminal.slave).st_dev)

    assert terminal.ask("stty size") == "30 100"
    terminal.resize(41, 133)
    wait_until(lambda: terminal.ask("stty size") == "41 133", "the new size")

    terminal.type("sh -c 'echo up$((1+1)); exec sleep 600'\n")
    terminal.expect("up2")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("kill %1; sh -c 'echo up$((1+2)); exec sleep 600'\n")
    terminal.expect("up3")
    terminal.type("\x03")
    terminal.expect(r"\$ ")
    assert terminal.ask("echo $?") == "130"

    terminal.type("exit 7\n")
    assert terminal.process.wait(60) == 7
    assert termios.tcgetattr(terminal.slave) == terminal.modes


def test_it_is_audited_without_its_secrets(shell, local):
    terminal = shell(local, "--secret", "KEY", env={"MAYFLY_SECRET_KEY": "opensesame"})
    assert terminal.ask("echo $KEY") == "opensesame"
    terminal.type("exit\n")
    name = terminal.expect(r"show --local (\w+)\r")[1]
    audit = json.loads(local("show", "--local", "--json", name).stdout)
    assert audit["shell"]
    assert "<***>" in audit["result"]["stdout"]
    assert audit["limits"]["timeout"] == "15m"


def test_it_starts_from_a_job(shell, mayfly):
    job = code("c", "int main() { return 9; }", files={"a/b": "given"}, env={"X": "set"})
    mayfly.job(id="past", limits={"scratch": "3m", "timeout": 1}, **job)
    terminal = shell(mayfly, *mayfly.where, "past")
    assert terminal.ask("cat a/b; echo $X; ls *.c") == "givenset main.c"
    assert terminal.ask("/build/.build/main; echo $?") == "9"
    assert "No space" in terminal.ask("sleep 1.1; head -c 4000000 /dev/zero 2>&1 >big")


def test_it_leaves_gvisor_only_when_told_to(shell, local):
    local.job(id="wild", untrusted=True, **sh("true"))
    assert shell(local, "--local", "wild", prompt="--runtime native").process.wait(60) == 125
    assert shell(local, "--local", "wild", "--runtime", "native").ask("cat main.sh") == "true"


def test_it_is_time_limited(shell, local):
    terminal = shell(local, "--timeout", "1", prompt="time limit of 1s")
    assert terminal.process.wait(60) == 124


def test_a_signal_ends_it_and_restores_the_terminal(shell, local):
    terminal = shell(local)
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.process.wait(60) == 125
    assert termios.tcgetattr(terminal.slave) == terminal.modes


def test_it_needs_a_terminal(local):
    assert "needs a terminal" in local("shell", expect=125).stderr


def test_it_has_nothing_of_a_jobs_answers_or_checker(shell, local):
    cases = [{"stdin": "", "expected_stdout": "hidden"}]
    local.job(id="graded", cases=cases, checker=sh("# hidden"), **sh("echo mine"))
    terminal = shell(local, "--local", "graded")
    assert terminal.ask("sh main.sh; grep -rls 'hidde[n]' /scratch /workspace /build") == "mine"
