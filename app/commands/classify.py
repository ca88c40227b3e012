"""Say what an upstream error means, and what failwise would do about it."""

import argparse
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from classifier import MAX_BODY, Failure, OwnRule, Verdict, classify

_AMOUNTS = (
    ("prompt_tokens", "Prompt", "{:,} tokens"),
    ("window", "Window", "{:,} tokens"),
    ("output_limit", "Output limit", "{:,} tokens"),
    ("needed_bytes", "Needed", "{:,} bytes"),
    ("limit_bytes", "Limit", "{:,} bytes"),
    ("wait", "Wait", "{:g} s"),
)

FOR_THE_POLICY = ("fault", "is_operators", "is_doubted")  # the rule's name tells people the same


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--status", type=_status, metavar="N", help="the HTTP status; none for an error in a stream")
    parser.add_argument("--config", type=Path, metavar="FILE", help="ask this config's rules first")
    parser.add_argument("--backend", metavar="NAME", help="the backend in that config which gave the error")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("body", nargs="?", help="the error's body (default: read standard input)")
    source.add_argument(
        "--jsonl", metavar="FILE", help="a JSON verdict for each line {status, headers, body}; - is stdin"
    )


def run(args: argparse.Namespace) -> int:
    try:
        rules = _own_rules(args.config, args.backend)
        if args.jsonl is None:
            print(_explain(classify(Failure(args.status, body=_body(args)), rules)))
        elif args.status is not None:
            raise ValueError("--status does not go with --jsonl, where each line has its own")
        elif args.jsonl == "-":
            _classify_lines(sys.stdin.buffer, rules)
        else:
            with open(args.jsonl, "rb") as lines:
                _classify_lines(lines, rules)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (OSError, ValueError) as error:
        print(f"failwise classify: {error}", file=sys.stderr)
        return 2
    return 0


def _own_rules(file: Path | None, backend: str | None) -> tuple[OwnRule, ...]:
    if file is None:
        if backend is not None:
            raise ValueError("--backend names a backend in a config, so it needs --config")
        return ()
    from app.config import ConfigError, load_config  # slow to import, and most runs have no config

    try:
        config = load_config(file, to_serve=False)
    except ConfigError as error:
        raise ValueError(error) from None
    if backend is None and any(rule.backend for rule in config.rules):
        print("failwise classify: rules that name a backend are skipped without --backend", file=sys.stderr)
    if backend is not None and backend not in config.backends:
        raise ValueError(f"--backend must be a backend in {file}: {config.none_named(backend)}")
    return config.rules_for(backend)


def _status(text: str) -> int:
    if not (text.isdecimal() and 100 <= int(text) <= 599):
        raise argparse.ArgumentTypeError(f"{text!r} is not an HTTP status (100 to 599)")
    return int(text)


def _body(args: argparse.Namespace) -> str | bytes:
    body: str | bytes = args.body or ""
    if args.body == "-" or (args.body is None and not sys.stdin.isatty()):
        body = sys.stdin.buffer.read(MAX_BODY)
    if args.status is None and not body.strip():
        raise ValueError("give --status, a body (as an argument or on standard input), or --jsonl FILE")
    return body


def _classify_lines(lines: Iterable[bytes], rules: tuple[OwnRule, ...]) -> None:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            verdict = classify(_failure(json.loads(line)), rules)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON: {error.msg} at column {error.colno}") from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {number}: {error}") from error
        actions = {name: getattr(verdict, name) for name in ("retryable", "should_fallback", "should_compress")}
        fields = {name: value for name, value in asdict(verdict).items() if name not in FOR_THE_POLICY}
        print(json.dumps(fields | actions))


def _failure(row: object) -> Failure:
    if not isinstance(row, dict) or row.keys().isdisjoint({"status", "body"}):
        raise ValueError("expected an object with status, headers and body")
    status = row.get("status")
    headers = row.get("headers") or {}
    body = row.get("body") or ""
    if status is not None and type(status) is not int:
        raise ValueError("status must be a whole number or null")
    if not isinstance(headers, dict):
        raise ValueError("headers must be an object")
    text = body if isinstance(body, str) else json.dumps(body)
    return Failure(status, {name: str(value) for name, value in headers.items()}, text)


def _explain(verdict: Verdict) -> str:
    rows = [
        ("Verdict", f"{verdict.reason} ({verdict.cause})" if verdict.cause else verdict.reason.value),
        ("Rule", verdict.rule + (" (no code or wording was recognised)" if verdict.vague else "")),
        ("Message", _printable(verdict.message) or "(none)"),
        *((label, form.format(value)) for key, label, form in _AMOUNTS if (value := getattr(verdict, key)) is not None),
        ("Retry", "yes, the same target may answer later" if verdict.retryable else "no, it would fail the same way"),
        ("Fall back", "yes, another target or model may answer" if verdict.should_fallback else "no"),
        ("Compress", "yes, if no target has room" if verdict.should_compress else "no, the conversation stays whole"),
    ]
    return "\n".join(f"{label + ':':<14}{value}" for label, value in rows)


def _printable(text: str) -> str:
    """A backend's control characters must not reach the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
