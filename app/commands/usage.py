"""`failwise usage`: the tokens that each key used, read from the config's `state`."""

import argparse
import asyncio
import csv
import json
import sys
from datetime import date
from typing import Any

from app.accounts.spending import utc_day
from app.accounts.usage import Used, usage_table, used_in
from app.commands.configured import add_config_argument, explains_config_errors, export_env_file
from app.commands.printing import table
from app.config import ConfigError, find_config, load_config
from app.config.values import IN_MEMORY
from app.core import logs
from app.core.records import Tokens
from app.store.opening import default_state_file, stored_counters

COLUMNS = ("day", *Used._fields)
MOST_DAYS = 366
FORMULA_SIGNS = ("=", "+", "-", "@")
NO_STATE = "`state: memory` keeps no usage. The status page shows today's, since the last start."

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_argument(parser)
    parser.add_argument("--listen", metavar="HOST:PORT", help="as given to serve, since each port has its own file")
    parser.add_argument("--days", type=_days, default=7, metavar="N", help="how many UTC days; default: 7")
    parser.add_argument("--until", type=_day, metavar="YYYY-MM-DD", help="the last of them; default: today")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")


def _days(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MOST_DAYS):
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 to {MOST_DAYS}")
    return int(text)


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("needs a date, written as YYYY-MM-DD") from None


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    export_env_file(find_config(args.config))
    config = load_config(args.config, listen=args.listen, to_serve=False)
    state = config.state or str(default_state_file(config.listen.port))
    if state == IN_MEMORY:
        raise ConfigError(NO_STATE)
    logs.configure("text")
    logs.logger.setLevel("ERROR")
    last = (args.until or date.fromisoformat(utc_day())).toordinal()
    days = [date.fromordinal(day).isoformat() for day in range(max(1, last - args.days + 1), last + 1)]
    tables = asyncio.run(stored_counters(state, [usage_table(day) for day in days]))
    rows = [
        {"day": day, **used._asdict()} for day, counts in zip(days, tables, strict=True) for used in used_in(counts)
    ]
    if args.json:
        print(json.dumps(rows, indent=2))
    elif args.csv:
        cells = ([_as_text(row[column]) for column in COLUMNS] for row in rows)
        csv.writer(sys.stdout, lineterminator="\n").writerows([COLUMNS, *cells])
    else:
        print(_table(rows) if rows else f"No usage from {days[0]} to {days[-1]} (UTC).")
    return 0


def _as_text(cell: str | int) -> str | int:
    """A spreadsheet would run a name that starts like a formula."""
    if isinstance(cell, int):
        return cell
    text = logs.printable(cell)
    return f"'{text}" if text.lstrip().startswith(FORMULA_SIGNS) else text


def _table(rows: list[Row]) -> str:
    total = dict.fromkeys(COLUMNS, "") | {kind: sum(row[kind] for row in rows) for kind in Tokens._fields}
    shown = [*(row | {"key": row["key"] or "-"} for row in rows), total | {"day": "total"}]
    return "\n".join(table([[name.upper() for name in COLUMNS], *([row[name] for name in COLUMNS] for row in shown)]))
