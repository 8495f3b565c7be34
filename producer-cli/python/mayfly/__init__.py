"""Runs untrusted code on a Mayfly fleet, each job in a fresh jail.

>>> from mayfly import Client
>>> Client().run(code="print(6 * 7)").stdout
'42\\n'
"""

from mayfly.aio import AsyncClient
from mayfly.calls import PythonRun
from mayfly.client import Client
from mayfly.episode import AsyncEpisode, Episode
from mayfly.errors import (
    Cancelled,
    InvalidJob,
    MayflyError,
    NoVerdict,
    PlatformError,
    Rejected,
    Unavailable,
)
from mayfly.job import Case, Checker, Content, File, Job, Limits
from mayfly.result import Audit, CollectedFile, Connection, Result, Run, Source, TestResult
from mayfly.ticket import Ticket

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncEpisode",
    "Audit",
    "Cancelled",
    "Case",
    "Checker",
    "Client",
    "CollectedFile",
    "Connection",
    "Content",
    "Episode",
    "File",
    "InvalidJob",
    "Job",
    "Limits",
    "MayflyError",
    "NoVerdict",
    "PlatformError",
    "PythonRun",
    "Rejected",
    "Result",
    "Run",
    "Source",
    "TestResult",
    "Ticket",
    "Unavailable",
]
