"""Keeps what a Python job prints from dying in its buffer when a limit stops it.

Writing each piece at once would make a program that prints a million lines five times slower.
So the first pieces are written at once, and after them the buffer is used, and is emptied on the
signal that the jail sends before a time limit ends the job.
"""

import _signal  # type: ignore[import-not-found]  # `signal` takes milliseconds to import.
import sys


def write_at_once(pieces: int) -> None:
    text, binary = sys.stdout, sys.stdout.buffer
    write = binary.write

    def last_words(*_: object) -> None:
        try:
            text.flush()
        finally:
            while True:
                _signal.pause()

    def write_and_flush(data: bytes) -> int:
        nonlocal pieces
        size = write(data)
        if pieces:
            pieces -= 1
            binary.flush()
            if not pieces:
                use_the_buffer()
        return size

    def use_the_buffer() -> None:
        del binary.write
        try:
            text.reconfigure(write_through=False)  # type: ignore[union-attr]
            if _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL:
                _signal.signal(_signal.SIGURG, last_words)
        except ValueError:  # The program has detached `text`, or this is not its main thread.
            pass

    text.reconfigure(write_through=True)  # type: ignore[union-attr]
    binary.write = write_and_flush  # type: ignore[method-assign]


if getattr(sys.stdout, "write_through", True) is False and not sys.stdout.isatty():
    write_at_once(4000)

# Step aside for the image's own sitecustomize. Python expects the error if there is none.
sys.path.remove(__file__.rpartition("/")[0])
this = sys.modules.pop(__name__)
__import__(__name__)
