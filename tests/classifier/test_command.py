import argparse
import io
import json
import subprocess
import sys

import pytest

from app.commands import classify


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*argv, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        parser = argparse.ArgumentParser()
        classify.add_arguments(parser)
        return classify.run(parser.parse_args(argv)), *capsys.readouterr()

    return run


def test_explains_an_argument_and_stdin_alike(run):
    body = "prompt is too long: 9000 tokens > 8192 maximum"
    code, out, _ = run("--status", "400", body)
    assert code == 0
    assert "context_overflow" in out and "9,000 tokens" in out
    assert run("--status", "400", stdin=body.encode())[1] == out


def test_control_characters_are_not_printed(run):
    assert "\\x1b[2J" in run(stdin=b"\x1b[2J\xff")[1]


def test_one_verdict_a_line(run, tmp_path):
    rows = [{"status": 429, "headers": {"Retry-After": 3}, "body": ""}, {"body": {"error": "out of memory"}}]
    file = tmp_path / "errors.jsonl"
    file.write_text("\n\n".join(map(json.dumps, rows)))
    first, second = map(json.loads, run("--jsonl", str(file))[1].splitlines())
    assert (first["reason"], first["wait"], first["retryable"]) == ("rate_limit", 3, True)
    assert (second["cause"], second["should_fallback"], second["should_compress"]) == ("memory_ceiling", True, False)


@pytest.mark.parametrize(
    "line", [b"{", b"[]", b'{"error": "x"}', b'{"status": "400"}', b'{"headers": 1}', b"\xff", b"[" * 9999]
)
def test_a_bad_line_is_named(run, line):
    code, _, err = run("--jsonl", "-", stdin=b'{"status": 500}\n' + line)
    assert code == 2
    assert "line 2" in err


def test_nothing_to_classify_is_an_error(run):
    code, _, err = run(stdin=b"\n")
    assert code == 2
    assert "give --status" in err


def test_a_reader_that_stops_early_is_no_error(tmp_path):
    file = tmp_path / "errors.jsonl"
    file.write_text('{"status": 500}\n' * 2000)
    command = [sys.executable, "-c", "from app.cli import main; exit(main())", "classify", "--jsonl", file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"server_error" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_missing_file_is_named(run, tmp_path):
    code, _, err = run("--jsonl", str(tmp_path / "absent"))
    assert code == 2
    assert "absent" in err
