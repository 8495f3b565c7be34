"""The `mayfly` command, run as a user would run it."""

import json
import subprocess

from support.basics import Programs, as_variables, clean_environment


class Mayfly:
    """Runs `mayfly` with fixed settings: on this machine if `local`, else through a fleet."""

    def __init__(self, settings, local=False):
        self.settings = settings
        self.where = ["--local"] if local else []

    @property
    def env(self):
        return clean_environment() | as_variables(self.settings)

    @property
    def client_options(self):
        """The same settings, as arguments of the Python client."""
        if self.where:
            return self.settings | {"local": True, "command": [Programs.path("mayfly")]}
        return {name: value for name, value in self.settings.items() if name != "audit_file"}

    def using(self, **settings):
        """A copy with further settings, as in using(cpu_overcommit=4)."""
        return Mayfly(self.settings | settings, local=bool(self.where))

    def __call__(
        self, *args, input="", expect=0, env=None, text=True, timeout=180, prefix=(), **options
    ):
        """Runs exactly `PREFIX mayfly ARGS`, and checks its exit code unless `expect` is None."""
        done = subprocess.run(
            [*prefix, Programs.path("mayfly"), *map(str, args)],
            input=input.encode() if isinstance(input, str) else input,
            env=self.env | (env or {}),
            capture_output=True,
            timeout=timeout,
            check=False,
            **options,
        )
        if text:
            done.stdout = done.stdout.decode(errors="replace")
            done.stderr = done.stderr.decode(errors="replace")
        assert expect in (None, done.returncode), (
            f"{args} exited with {done.returncode}\n{done.stderr[-3000:]}\n{done.stdout[-1000:]}"
        )
        return done

    def popen(self, *args, env=None, prefix=(), **options):
        """Starts `mayfly ARGS` with text pipes. Use it in a `with` block."""
        defaults = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"text": True}
        command = [*prefix, Programs.path("mayfly"), *map(str, args)]
        return subprocess.Popen(command, env=self.env | (env or {}), **defaults | options)

    def run(self, *args, **options):
        """`mayfly run`, with --local where that applies."""
        return self("run", *self.where, *args, **options)

    def submit(self, jobs, *args, **options):
        """Runs one batch. A list of jobs gives a list of results in the same order; a dict from
        id to job gives a dict from id to result."""
        if not isinstance(jobs, dict):
            by_id = {job.get("id", str(n)): job for n, job in enumerate(jobs, 1)}
            assert len(by_id) == len(jobs), "two jobs have the same id"
            return list(self.submit(by_id, *args, **options).values())
        lines = "".join(json.dumps({"id": name, **job}) + "\n" for name, job in jobs.items())
        done = self("submit", *self.where, *args, "-", input=lines, **{"expect": None} | options)
        results = [json.loads(line) for line in done.stdout.split("\n") if line]
        assert sorted(result["id"] for result in results) == sorted(jobs), done.stderr[-3000:]
        by_id = {result["id"]: result for result in results}
        return {name: by_id[name] for name in jobs}

    def job(self, **job):
        """Runs one job, and returns its result."""
        return self.submit([job])[0]
