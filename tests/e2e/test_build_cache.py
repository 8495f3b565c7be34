"""A program is built once on a worker, and no job can change what another is given."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.table import check, code, gives

# A job's code runs in its build here, as a hostile compiler plug-in would.
LANGUAGES = """
[stamp]
file = build.sh
build = od -An -N8 -tx8 /dev/urandom >"$OUT/stamp"; sh "$SOURCE" "$@"
run = sh -c 'cat {build}/stamp; sh'

[eager]
file = build.sh
speed-up = sleep 3; od -An -N8 -tx8 /dev/urandom >"$OUT/stamp"
build = cp "$PREPARED/stamp" "$OUT" || { sh "$SOURCE"; echo unprepared >"$OUT/stamp"; }
run = sh -c 'cat {build}/stamp; sh'

[never-eager]
like = eager
speed-up = echo half >"$OUT/stamp"; exit 1
"""
ROOMY = {"slots": 8, "cpu_overcommit": 8, "memory_overcommit": 8}


@pytest.fixture
def worker(local, folder):
    (folder / "languages.ini").write_text(LANGUAGES)
    return local.using(languages=folder / "languages.ini", state_dir=folder / "state", **ROOMY)


def stamps(results):
    assert {result["status"] for result in results} == {"ok"}, results
    return [result["stdout"].split()[0] for result in results]


def test_a_hundred_jobs_at_once_share_one_build(new_fleet):
    mayfly = new_fleet(**ROOMY).mayfly
    text = (
        '#include <stdio.h>\n#warning hm\nint main() { int n; scanf("%d", &n); printf("%d", -n); }'
    )
    results = mayfly.submit([code("c", text, stdin=str(n)) for n in range(100)])
    assert [result["stdout"] for result in results] == [str(-n) for n in range(100)]
    assert [result["build_reused"] for result in results].count(False) == 1
    assert all(result["build"] == results[0]["build"] for result in results)
    assert "#warning hm" in results[0]["build"]["stderr"]
    reused = next(result for result in results if result["build_reused"])
    assert json.loads(mayfly("show", "--json", reused["id"]).stdout)["result"]["build_reused"]


def test_a_compile_error_is_found_once(worker):
    first, second = (worker.job(**code("c", "int main() { return absent; }")) for _ in range(2))
    assert (first["build_reused"], second["build_reused"]) == (False, True)
    check(second, gives({}, "build_failed", message=first["message"], build=first["build"]))


def test_whatever_a_build_can_read_keeps_builds_apart(worker):
    changes = [
        {},
        {"code": " "},
        {"tenant": "a"},
        {"tenant": "b"},
        {"env": {"A": "1"}},
        {"env": {"A": "2"}},
        {"files": {"a": "bc"}},
        {"files": {"ab": "c"}},
        {"files": {"a": "bd"}},
        {"files": {"a": {"text": "bc", "executable": True}}},
        {"files": {"a": {"text": "bc", "writable": True}}},
        {"build_args": ["a", "b"]},
        {"build_args": ["ab"]},
        {"build_args": ["a b"]},
        {"build_limits": {"memory": "900m"}},
        {"build_limits": {"processes": 99}},
        {"cases": [{}]},
        {"runtime": "gvisor"},
    ]
    jobs = [code("stamp", "") | change for change in changes]
    first = stamps(worker.submit(jobs))
    assert len(set(first)) == len(jobs)
    unseen = {"stdin": ":", "args": ["x"], "limits": {"memory": "99m"}, "labels": {"a": "b"}}
    assert stamps(worker.submit([job | unseen for job in jobs])) == first


def test_no_job_can_change_a_kept_build(worker):
    tamper = """cd /build/.build; echo bad >stamp; chmod 0 stamp; rm stamp; mv stamp x; touch new
        ln stamp /tmp/link && echo bad >/tmp/link; ls -A /build /build/.build"""
    forge = code("stamp", 'cd "$OUT"; echo bad >report; echo bad >../report; ln -s ../.. tree')
    first, *_ = worker.submit([code("stamp", "", stdin=tamper), forge])
    assert first["stdout"].split()[1:] == ["/build:", ".build", "/build/.build:", "stamp"]
    assert first["stderr"].count("Read-only file system") == 5
    again = worker.submit([code("stamp", ""), forge])
    assert stamps(again)[0] == stamps([first])[0] != "bad"
    check(again[1], gives({}, build_reused=True, build__stderr="", build__exit_code=0))


@pytest.mark.parametrize(
    ("script", "limits"),
    [
        ("head -c 2000000 /dev/zero >/tmp/a || :", {"scratch": "1m"}),
        ("(for i in 1 2 3 4 5 6 7 8; do sleep 9 & done) || :", {"processes": 6}),
        ("seq 9999", {"output": 999}),
        ("sleep 9", {"timeout": 0.2}),
    ],
)
def test_a_build_that_reached_a_limit_is_not_kept(worker, script, limits):
    for result in worker.submit([code("stamp", script, build_limits=limits)] * 3):
        assert (result["build_reused"], result["build"]["limits_hit"]) == (False, list(limits))


def test_a_reused_build_counts_toward_total_timeout(worker):
    job = code("stamp", "sleep 1")
    stamps([worker.job(**job)])
    for result in worker.submit(
        [job | {"total_timeout": 0.5}, job | {"total_timeout": 2, "stdin": "sleep 1.5"}]
    ):
        assert result["reason"] == "total_timeout"


def test_the_cache_is_bounded(worker, folder):
    small = worker.using(build_cache="2m")
    jobs = [code("stamp", f'head -c 200000 /dev/urandom >"$OUT/{n}"') for n in range(40)]
    stamps(small.submit(jobs))
    kept = list(folder.glob("state/caches/*/builds/*/report"))
    assert 4 <= len(kept) <= 10
    large = code("stamp", 'truncate -s 1T "$OUT/hole"')
    assert len(set(stamps(small.submit([large] * 2)))) == 2
    assert len(set(stamps(worker.using(build_cache=0).submit([code("stamp", "")] * 2)))) == 2


def test_only_the_first_job_waits_for_a_speed_up(worker, folder):
    with ThreadPoolExecutor() as pool:
        first = pool.submit(worker.job, **code("eager", "# first", total_timeout=2))
        wait_until(lambda: is_being_made(folder), "the speed-up to begin")
        # Neither may run out of time for lack of the speed-up, so the second gets another try.
        jobs = [
            code("eager", "sleep 1", stdin="sleep 1.5", total_timeout=2),
            code("eager", "sleep 9", build_limits={"timeout": 0.5}),
        ]
        quick, slow = stamps(worker.submit(jobs))
    assert quick == "unprepared"
    assert slow == stamps([first.result()])[0] != "unprepared"


def is_being_made(folder):
    return any(folder.glob("state/caches/*/layers/lock"))


def test_builds_go_on_where_a_speed_up_fails(worker):
    assert stamps([worker.job(**code("never-eager", ""))]) == ["unprepared"]
