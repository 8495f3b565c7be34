"""A warm job behaves as a cold one does, in a jail of its own."""

import io
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import wait_until
from support.basics import CONDA_TOOLS

COMPARED = ("status", "exit_code", "signal", "stdout", "stderr", "limits_hit", "files")

PROGRAMS = {
    "main": "print(__name__, __file__, __spec__, __package__, sorted(globals()))",
    "frames": "import sys, traceback; traceback.print_stack(); print(sys._getframe().f_back)",
    "recursion": "def f(n):\n try: return f(n + 1)\n except RecursionError: return n\nprint(f(0))",
    "recursion-in-c": "import json\n"
    "try: json.loads('[' * 10**7)\nexcept RecursionError: raise SystemExit(3)",
    "deep-in-c": "import json; json.loads('[' * 40000 + ']' * 40000)",
    "sys": "import sys; print(sys.path, sys.flags, sys.executable, len(sys.meta_path))",
    "hooks": "import sys; print(len(sys.path_hooks), sys.path_importer_cache[__file__])",
    "empty": "",
    "site": "import sys; print(getattr(sys.modules.get('sitecustomize'), '__file__', None))",
    "traceback": "def f():\n    import json; json.loads('{')\nf()",
    "syntax-error": "def f(:\n",
    "warning": "import warnings; warnings.warn('old', DeprecationWarning)",
    "exit-code": "raise SystemExit(3)",
    "exit-with-no-globals": "import sys; (lambda exit: (globals().clear(), exit(5)))(sys.exit)",
    "exit-with-no-names": "del __file__; globals().pop('__cached__', 0); raise SystemExit(7)",
    "exit-from-a-profiler": "import sys\n"
    "sys.setprofile(lambda f, event, _: event == 'return' and sys.exit(9))",
    "exit-from-finally": "try: raise SystemExit(2)\nfinally: print('last')",
    "exit-from-the-hook": "import sys; sys.excepthook = lambda *_: sys.exit(4); 1 / 0",
    "exit-after-a-kept-error": "import sys\ntry: 1 / 0\n"
    "except Exception: _, sys.last_value, sys.last_traceback = sys.exc_info()\nsys.exit(5)",
    "end-after-a-kept-error": "import sys\ntry: 1 / 0\n"
    "except Exception: _, sys.last_value, sys.last_traceback = sys.exc_info()",
    "error-forgotten": "import atexit, sys; atexit.register(delattr, sys, 'last_type'); 1 / 0",
    "interrupt-caught": "try: exec('raise KeyboardInterrupt')\nexcept BaseException: pass",
    "weak-callback": "import weakref\nclass A: pass\n"
    "a = A(); r = weakref.ref(a, lambda _, p=print: p('gone')); import sys; sys.r = r",
    "finalizer-frozen": "import gc, sys\nclass A:\n def __del__(self): print('gone')\n"
    "sys.a = A(); gc.freeze()",
    "finalizer-with-no-dict": "class A:\n __slots__ = ()\n def __del__(self): print('gone')\n"
    "a = A()",
    "stdout-replaced": "import os, sys\nclass O:\n def flush(self): 1 / 0\n"
    " def __repr__(self): return 'O'\nprint('a'); sys.stdout = O()",
    "much-buffered": "for n in range(5000): print(n)",
    "buffered-then-closed": "import os\nfor n in range(4010): print(n)\nos.close(1)",
    "child-ends-too": "import os; print(os.wait()[1] if os.fork() else 'child')",
    "buffered-then-failed": "print('kept'); assert False",
    "no-profiler": "import sys; print(sys.getprofile(), sys.gettrace())",
    "tracer-left-on": "import sys\n"
    "sys.settrace(lambda f, *_: print(f.f_code.co_name) if 'threading' not in str(f) else None)\n"
    "(lambda: 0)()",
    "odd-metaclass": "class M(type):\n def __eq__(a, b): return True\n"
    " def __getattr__(a, name): print(name)\na = M('A', (), {})()",
    "no-builtins": "import builtins; builtins.set = builtins.map = None",
    "exit-in-atexit": "import atexit, sys; atexit.register(sys.exit, 6)",
    "closed-stdout": "import os; print('lost'); os.close(1)",
    "c-buffer": "import ctypes; ctypes.CDLL(None).puts(b'from C')",
    "unfinished-generator": "def g():\n try: yield\n finally: print('closed')\nx = g(); next(x)",
    "exit-text": "import sys; sys.exit('no')",
    "exit-at-once": "import os; print('lost'); os._exit(4)",
    "abort": "import os; os.abort()",
    "interrupt": "import signal; signal.raise_signal(signal.SIGINT)",
    "signals": "import signal as s; print([s.getsignal(n) for n in range(1, 32)])",
    "atexit": "import atexit; atexit.register(print, 1); atexit.register(print, 2); print(0)",
    "finalizer": "import json\nclass A:\n def __del__(self): print(json.dumps([1]))\na = A()",
    "finalizer-in-a-cycle": "class A:\n def __del__(self): print('gone')\na = A(); a.a = a",
    "thread": "import threading as t; t.Timer(0.05, print, ['late']).start()\n"
    "print(t.current_thread().name, t.active_count())",
    "buffering": "import os, sys; print('a'); os.write(1, b'b'); sys.stderr.write('c\\n')\n"
    "os.write(2, b'd'); print(sys.stdout, sys.stdout.line_buffering, sys.stdout.seekable())",
    "fork-pool": "import multiprocessing as m\nwith m.Pool(2) as p: print(p.map(abs, [-1, -2]))",
    "spawn-pool": "import multiprocessing as m\ndef f(x): return -x\nif __name__ == '__main__':\n"
    " with m.get_context('spawn').Pool(1) as p: print(p.map(f, [1]))",
    "string-hash": "print(hash('a'), set('abcdef'))",
    "seeded": "import random; random.seed(1); print(random.random())",
    "process": "import os, resource as r\n"
    "print(os.getppid(), os.getsid(0) == os.getpid(), os.getcwd(), os.umask(0), os.uname()[1])\n"
    "print(os.listdir('/proc/self/fd'), os.listdir('/sys'), [r.getrlimit(n) for n in range(16)])",
    "confinement": "import re, socket\n"
    "print(re.findall(r'(?m)^(?:[UG]id|Groups|Cap...|NoNewPrivs|Seccomp|Sig[BI]..):.*',"
    " open('/proc/self/status').read()), socket.if_nameindex())\n"
    "print(open('/proc/self/cgroup').read(), open('/proc/self/oom_score_adj').read())",
}

# Each would go differently if it could tell that modules are loaded already.
IMPORTS = {
    "modules": "import sys; print(sorted(sys.modules))",
    "modules-later": "import sys, json, random, typing; print(sorted(sys.modules))",
    "forgotten": "import ctypes; print(hasattr(ctypes, 'util')); json.dumps(1)",
    "written": "open('heapq.py', 'w').write('x = 1'); import heapq; print(heapq.x)",
    "written-for-another": "open('bisect.py', 'w'); import random",
    "blocked": "import sys; sys.modules['re'] = None; import json",
    "no-path": "import sys; sys.path.clear(); import json",
    "finder": "import sys\nclass F:\n def find_spec(name, *_): print(name)\n"
    "sys.meta_path.insert(0, F); import heapq",
    "again": "import sys, json as a; del sys.modules['json']; import json as b; print(a is b)",
    "absent": "import json.absent",
    "failing": "open('a.py', 'w').write('import json; 1 / 0'); import a",
    "numpy": "import sys, numpy; print([n for n in sorted(sys.modules) if 'numpy' in n])\n"
    "print(numpy.arange(3) @ numpy.ones(3)); numpy.zeros(1)[2]",
    "numpy-later": "import os; os.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'\nimport numpy\n"
    "print(numpy.core.multiarray._set_madvise_hugepage(0))",
    "numpy-unclosed": "import numpy, typing\nclass A:\n def f(self) -> 0: pass\n"
    "typing.Optional[A]; f = open(1, 'w', closefd=False); f.write('kept')",
    "pandas": "import pandas as pd\nf = pd.DataFrame({'a': [1, 2], 'b': ['2020-01-01'] * 2})\n"
    "print(f.groupby(pd.to_datetime(f.b)).a.sum(), f.to_csv(), f.describe())",
}

OPEN_DATABASE = """
import sqlite3
db = sqlite3.connect("out.db")
db.executescript("pragma journal_mode=wal; create table t(a); insert into t values (1)")
def cycle(): pass
"""

# Each leaves it to Python's exit to finish a file.
UNCLOSED = {
    "file": "f = open('out', 'w'); f.write('kept')",
    "held-by-a-module": "import json; json.f = open('out', 'w'); json.f.write('kept')",
    "frozen": "import gc; f = open('out', 'w'); f.write('kept'); gc.freeze()",
    "after-atexit": "import atexit; atexit._run_exitfuncs()\n"
    "f = open('out', 'w'); f.write('kept'); cycle = lambda: 0",
    "and-failed": "f = open('out', 'w'); f.write('kept'); assert False",
    "database": OPEN_DATABASE,
    "database-and-exit": OPEN_DATABASE + "raise SystemExit",
}

DEEP = """
import functools, sys, threading
sys.setrecursionlimit(10**7)
@functools.cache
def depth(n): return n and depth(n - 1) + 1
"""
CPUS = """
import os, concurrent.futures as f
print(os.cpu_count(), len(os.sched_getaffinity(0)), f.ProcessPoolExecutor()._max_workers)
"""
LINES = "for n in range(5000): print(n)\n"  # More than are written at once.
PRINTED = "".join(f"{n}\n" for n in range(5000))

# What a job has by default, each with the status and output that show it.
DEFAULTS = {
    "fixed-seed": ({"code": "import sys; print(sys.flags.hash_randomization)"}, "ok", "0\n"),
    "deep": ({"code": DEEP + "print(depth(100000))"}, "ok", "100000\n"),
    "deep-in-a-thread": (
        {"code": DEEP + "threading.Thread(target=lambda: print(depth(100000))).start()"},
        "ok",
        "100000\n",
    ),
    "small-stack": (
        {
            "code": DEEP + "try: depth(100000)\nexcept RecursionError: sys.exit(3)",
            "limits": {"stack": "8m"},
        },
        "signaled",
        "",
    ),
    "one-cpu": ({"code": CPUS}, "ok", "1 1 1\n"),
    "two-cpus": ({"code": CPUS, "limits": {"cpus": 2}}, "ok", "2 2 2\n"),
    "printed-before-memory": (
        {"code": "print('kept'); b = b'x' * 2**28", "limits": {"memory": "64m"}},
        "memory_limit",
        "kept\n",
    ),
    "printed-before-timeout": (
        {"code": LINES + "import time; time.sleep(60)", "limits": {"timeout": "1s"}},
        "timeout",
        PRINTED,
    ),
    "printed-before-cpu-time": (
        {"code": LINES + "while True: pass", "limits": {"cpu_time": "500ms"}},
        "cpu_limit",
        PRINTED,
    ),
}

JOBS = {name: {"code": code} for name, code in (PROGRAMS | IMPORTS).items()} | {
    "shadow": {"code": "import random; print(random.x)", "files": {"random.py": "x = 1"}},
    "shadow-package": {
        "code": "import json; print(json.x)",
        "files": {"json/__init__.py": "x = 1"},
    },
    "shadow-on-the-path": {
        "code": "import sys; sys.path.insert(0, 'lib'); import heapq; print(heapq.x)",
        "files": {"lib/heapq.py": "x = 1"},
    },
    "shadow-numpy": {"code": "import numpy; print(numpy.x)", "files": {"numpy.py": "x = 1"}},
    "call": {
        "code": "def f(n): return -n",
        "entry_point": "f",
        "cases": [{"call": [1], "expected": -1}],
    },
    "argv": {"code": "import sys; print(sys.argv, sys.orig_argv)", "args": ["é", "", "-c"]},
    "env": {
        "code": "import os; print(os.environ, flush=True); os.system('env')",
        "env": {"A": "é=1"},
    },
    "stdin": {"code": "import sys; print(input(), sys.stdin.read(), sys.stdin)", "stdin": "a\nb"},
    "inputs": {"code": "import lib; print(lib.x)", "files": {"lib.py": "x = 1", "json.txt": ""}},
    **{f"unclosed-{name}": {"code": code, "collect": ["out*"]} for name, code in UNCLOSED.items()},
    **{name: job for name, (job, *_) in DEFAULTS.items()},
    "memory": {"code": "b = b'x' * 2**28", "limits": {"memory": "64m"}},
    "cpu-time": {"code": "while True: pass", "limits": {"cpu_time": "200ms"}},
    "timeout": {"code": "import time; time.sleep(60)", "limits": {"timeout": "200ms"}},
    "processes": {"code": "import os; os.fork()", "limits": {"processes": 1}},
}


def zip_as_text(program):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as opened:
        opened.writestr("__main__.py", program)
    # Only dates, modes and checksums are not ASCII, and Python checks none of them.
    return bytes(byte & 0x7F for byte in archive.getvalue()).decode()


COLD = {
    "zip": {"code": zip_as_text("print(__file__)")},
    "hash-seed": {"code": "print(hash('a'))", "env": {"PYTHONHASHSEED": "7"}},
    "time-zone": {"code": "import time; print(time.tzname)", "env": {"TZ": "EST5"}},
    "env-replaced": {"code": "import os; print(os.environ['USER'])", "env": {"USER": "other"}},
    "not-python": {"language": "sh", "code": "echo 1"},
}


def python(job, warm=True):
    return {"language": "python", "warm": warm} | job


def run_both_ways(mayfly, jobs, **options):
    return [
        mayfly.submit({name: python(job, warm) for name, job in jobs.items()}, **options)
        for warm in (False, True)
    ]


def as_usr_local(folder):
    return ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /usr/local && exec "$@"', folder]


def check_alike(both_ways, name):
    cold, warm = (results[name] for results in both_ways)
    assert cold["fault"] in ("none", "program"), cold
    assert {key: warm[key] for key in COMPARED} == {key: cold[key] for key in COMPARED}, name
    assert (cold["warm"], warm["warm"]) == (False, name not in COLD), name
    if name in COLD:
        assert cold["status"] == "ok"
        assert warm["cold_reason"]


@pytest.fixture(scope="module")
def both_ways(local):
    return run_both_ways(local, JOBS | COLD)


@pytest.mark.parametrize("name", [*JOBS, *COLD])
def test_the_result_is_the_same_cold_and_warm(both_ways, name):
    check_alike(both_ways, name)


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_warm_job_has_the_defaults_of_a_cold_one(both_ways, name):
    warm = both_ways[1][name]
    assert (warm["status"], warm["stdout"]) == DEFAULTS[name][1:], warm["stderr"]


@pytest.mark.conda
@pytest.mark.parametrize("prefix", ["exit", pytest.param("", id="all", marks=pytest.mark.heavy)])
def test_a_newer_python_is_the_same_cold_and_warm(local, prefix):
    jobs = {name: job for name, job in (JOBS | COLD).items() if name.startswith(prefix)}
    jobs["newer"] = {"code": "import sys; print(sys.version_info >= (3, 14))"}
    results = run_both_ways(local, jobs, prefix=as_usr_local(CONDA_TOOLS))
    assert results[0]["newer"]["stdout"] == "True\n"
    for name in jobs:
        check_alike(results, name)


def test_a_job_that_leaves_nothing_to_finalize_skips_pythons_ending(local):
    """Its ending calls the functions of Py_AtExit, here one that would abort."""
    code = "import ctypes as c; c.pythonapi.Py_AtExit(c.CDLL(None).abort)\n"
    plain, leaving = local.submit([python({"code": code + end}) for end in ("", "exit()")])
    assert (plain["status"], leaving["signal"]) == ("ok", signal.SIGABRT)


def test_a_loaded_modules_destructors_run(local):
    jobs = {"unclosed-database": JOBS["unclosed-database"]}
    check_alike(run_both_ways(local.using(warm_modules="sqlite3"), jobs), *jobs)


def test_each_job_has_fresh_seeds(local):
    code = (
        "import numpy, random\n"
        "print(random.random(), numpy.random.rand(), numpy.random.default_rng().random())"
    )
    jobs = [python({"code": code, "limits": {"cpus": 1 + n % 2}}) for n in range(6)]
    results = local.using(warm_modules="no_such_module,random,numpy", cpu_overcommit=2).submit(jobs)
    assert [(result["warm"], result["stderr"]) for result in results] == [(True, "")] * 6
    assert len({number for result in results for number in result["stdout"].split()}) == 18


def test_nothing_passes_from_one_job_to_the_next(local):
    code = (
        "import json, os\n"
        "print(hasattr(json, 'mark'), os.listdir('/tmp'), os.environ.get('MARK'))\n"
        "json.mark = 1; open('/tmp/mark', 'w')"
    )
    jobs = [python({"code": code, "env": {"MARK": "1"}}), *[python({"code": code})] * 3]
    results = local.using(slots=1).submit(jobs)
    assert [result["stdout"] for result in results] == ["False [] 1\n", *["False [] None\n"] * 3]
    assert all(result["warm"] for result in results)


SLOW_PARENT = """
import ctypes, os, time
pid = os.getpid()
linger = ctypes.CFUNCTYPE(None)(lambda: time.sleep(0.2))
ctypes.PyDLL(None)["__register_atfork"](None, linger, None, None)
"""


def test_a_job_starts_only_once_init_has_adopted_it(local, folder):
    modules = folder / f"lib/python3.{sys.version_info.minor}/dist-packages"
    modules.mkdir(parents=True)
    (modules / "slow_parent.py").write_text(SLOW_PARENT)
    job = python(
        {"code": "import os, slow_parent; print(os.getppid(), slow_parent.pid != os.getpid())"}
    )
    (result,) = local.using(warm_modules="slow_parent").submit([job], prefix=as_usr_local(folder))
    assert (result["stdout"], result["attempt"]) == ("1 True\n", 1), result["message"]


def test_warm_is_the_default_wherever_it_changes_nothing(local):
    jobs = {
        "plain": {},
        "refused": {"warm": False},
        "small": {"limits": {"memory": "24m"}},
        "small-and-asked": {"limits": {"memory": "24m"}, "warm": True},
        "looking": {"code": "print(open('/proc/self/cmdline').read())"},
        "shell": {"language": "sh", "code": "true"},
    }
    results = local.submit({n: {"language": "python", "code": "1"} | j for n, j in jobs.items()})
    assert {
        name: (r["status"], r["warm"], bool(r["cold_reason"])) for name, r in results.items()
    } == {
        "plain": ("ok", True, False),
        "refused": ("ok", False, False),
        "small": ("ok", False, True),
        "small-and-asked": ("ok", True, False),
        "looking": ("ok", False, True),
        "shell": ("ok", False, False),
    }


def test_tenants_share_no_template(local):
    """Copies of one interpreter have their objects at the same addresses."""
    jobs = [python({"code": "print(id(print))", "tenant": name}) for name in ("a", "a", "b", None)]
    first, *others = (result["stdout"] for result in local.submit(jobs))
    assert [first == other for other in others] == [True, False, False]


def test_a_library_that_is_imported_first_is_loaded_ahead(local):
    """Such jobs have a template of their own, which the addresses give away."""
    code = '"""Text\nhere."""\ndef f():\n    pass\n%s\nimport numpy\nprint(id(print))'
    firsts = ["import os  # pandas", "", "f()", "import os; os.nice(0)"]
    jobs = [python({"code": code % first}) for first in firsts]
    *shown, plain = (
        r["stdout"] for r in local.submit([*jobs, python({"code": "print(id(print))"})])
    )
    assert shown[0] == shown[1] != plain
    assert shown[2] == shown[3] == plain


def test_an_untrusted_job_is_never_warm(local):
    result = local.job(**python({"code": "print(1)", "untrusted": True}))
    assert (result["stdout"], result["warm"]) == ("1\n", False)


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def descendant(pid, name):
    """The nearest process below `pid` whose name starts so, or None."""
    level = [str(pid)]
    while level:
        command = ["ps", "-o", "pid=,comm=", "--ppid", ",".join(level)]
        listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        names = dict(line.split(None, 1) for line in listing.splitlines())
        for child, child_name in names.items():
            if child_name.startswith(name):
                return int(child)
        level = list(names)
    return None


CONFINEMENT = """
import ctypes, re
print(re.findall("(?m)^(?:[UG]id|Cap|NoNewPrivs|Seccomp).*", open("/proc/self/status").read()))
print(open("/proc/self/limits").read(), ctypes.CDLL(None).prctl(27))
"""


def test_the_template_has_no_privilege_and_jobs_outlive_it(local):
    code = (
        "import ctypes, signal as s; s.pthread_sigmask(s.SIG_BLOCK, [s.SIGUSR1])\n"
        "ctypes.CDLL(None).prctl(15, b'waiting'); s.sigwait([s.SIGUSR1])"
    )
    jobs = [python({"code": code, "env": {"A": "mine"}}), *[python({"code": CONFINEMENT})] * 6]
    with local.using(slots=1).popen("submit", "--local", "-") as cli:
        cli.stdin.write("".join(json.dumps(job) + "\n" for job in jobs))
        cli.stdin.close()
        job = wait_until(lambda: descendant(cli.pid, "waiting"), "the first job")
        template = descendant(cli.pid, "python")
        status, proc = status_of(template), Path(f"/proc/{template}")
        assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
        assert status["Seccomp"] == "2"
        assert set(status["Uid"].split()).isdisjoint(["0", *status_of(job)["Uid"].split()])
        for kind in ("net", "mnt", "ipc", "uts"):
            assert len({os.readlink(f"/proc/{p}/ns/{kind}") for p in (template, job, "self")}) == 3
        assert not (proc / "root/root").exists()
        assert b"mine" not in (proc / "environ").read_bytes()
        os.kill(template, signal.SIGKILL)
        os.kill(job, signal.SIGUSR1)
        results = [json.loads(line) for line in cli.stdout]
    assert [result["status"] for result in results] == ["ok"] * 7
    assert results[0]["warm"]
    assert not results[-1]["warm"]
    # The last one's jail was meant to be warm, and is confined as well as any other.
    assert results[-1]["stdout"] == local.job(**python({"code": CONFINEMENT}, False))["stdout"]
