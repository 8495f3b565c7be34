"""What the end-to-end tests share: the services, workers, the command line, and waiting."""

from support.basics import ROOT, Programs, free_port, open_folder, wait_until
from support.cli import Mayfly
from support.fleet import Fleet, Worker
from support.stack import Stack

__all__ = [
    "ROOT",
    "Fleet",
    "Mayfly",
    "Programs",
    "Stack",
    "Worker",
    "free_port",
    "open_folder",
    "wait_until",
]
