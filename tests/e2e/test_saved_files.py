"""Files as editors, Windows and secret stores save them give the same result as clean ones."""

import pytest

from mayfly import settings

FORMS = {
    "crlf": {"encoding": "utf-8", "newline": "\r\n"},
    "cr": {"encoding": "utf-8", "newline": "\r"},
    "marked": {"encoding": "utf-8-sig"},
    "powershell": {"encoding": "utf-16", "newline": "\r\n"},
}
SCRIPT = "#!/bin/bash\n# A comment\nif true; then\n    echo naïve\nfi\n"
LANGUAGES = "# A comment\n[shout]\nfile = a\nenv = A=naïve\nrun = sh\n    {file}\n"


@pytest.mark.parametrize("form", FORMS)
def test_a_script(local, tmp_path, form):
    (tmp_path / "script").write_text(SCRIPT, **FORMS[form])
    assert local.run(tmp_path / "script").stdout == "naïve\n"


def test_a_return_inside_a_scripts_line_stays(local):
    assert local.run("--language", "sh", "-", input="printf 'a\rb'\r\n").stdout == "a\rb"


@pytest.mark.parametrize("form", FORMS)
def test_a_table_of_languages(local, folder, form):
    (folder / "table").write_text(LANGUAGES, **FORMS[form])
    done = local.using(languages=folder / "table").run("--language", "shout", "-", input="echo $A")
    assert done.stdout == "naïve\n"


def test_input_is_data_and_arrives_unchanged(local):
    data = SCRIPT.replace("\n", "\r\n").encode("utf-16")
    assert local.run("-i", "--", "cat", input=data, text=False).stdout == data


@pytest.mark.parametrize("end", ["\r", "\n", "\r\n"])
def test_a_variable_that_kept_its_line_end(local, monkeypatch, end):
    given = {"MAYFLY_SLOTS": "1", "MAYFLY_MAX_MEMORY": "64m", "MAYFLY_DEFAULT_IMAGE": "host"}
    env = {name: value + end for name, value in given.items()} | {"MAYFLY_BROKERS": end}
    assert local.run("--", "echo", "ran", env=env).stdout == "ran\n"

    monkeypatch.setenv("MAYFLY_TOPIC_PREFIX", f"eval{end}")
    monkeypatch.setenv("MAYFLY_KAFKA_SASL_PASSWORD", f"word {end}")
    got = settings.load({}, {})
    assert (got.topic_prefix, got.kafka) == ("eval", {"sasl.password": "word "})


@pytest.mark.parametrize(
    ("saved", "given"),
    [("hunter2\n", "hunter2\n"), ("hunter2\r", "hunter2"), (" hunter2 ", " hunter2 ")],
)
def test_a_secret_is_masked_without_the_space_around_it(local, saved, given):
    code = "import os; key = os.environ['KEY']; print(key.strip() + '!', key.encode().hex())"
    done = local.run(
        "--secret", "KEY", "--", "python3", "-c", code, env={"MAYFLY_SECRET_KEY": saved}
    )
    assert done.stdout == f"***! {given.encode().hex()}\n"


def test_the_python_client_reads_a_settings_file_as_the_programs_do(tmp_path):
    def load(text):
        (tmp_path / "conf").write_text(text)
        return settings.load({"config": str(tmp_path / "conf")}, {})

    assert load("brokers = a:1\nbrokers = 'b:1'\n").brokers == "a:1,b:1"
    assert load("topic-prefix = a\ntopic-prefix = b\n").topic_prefix == "b"
    assert load("[kafka]\nsasl.password = a\u2028b\x85c\n").kafka == {
        "sasl.password": "a\u2028b\x85c"
    }
    with pytest.raises(ValueError, match="topic-prefix: cannot be empty"):
        load("topic-prefix =\n")
