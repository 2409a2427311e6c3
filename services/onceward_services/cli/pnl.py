"""`onceward pnl`"""

from decimal import Decimal
from typing import Annotated, Any, cast, get_args

import orjson
import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_schemas.message import plain, to_json
from onceward_schemas.values import keyword
from onceward_services.cli.history import (
    AsCsv,
    Given,
    SinceOption,
    StrategyOption,
    UntilOption,
    once,
    one_format,
    selected,
    table_lines,
    write_out,
)
from onceward_services.cli.operating import AccountOption, count
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.history import spreadsheet
from onceward_services.operations.history.money import Grouping, Total, currencies, net_of, totals

ByOption = Annotated[Given, typer.Option("--by", metavar="WHAT", help="A total by account, strategy, symbol or day.")]


def command(
    by: ByOption = None,
    account: AccountOption = None,
    strategy: StrategyOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Realised profit after fees, and funding on a line of its own. Each currency is added apart. Days are UTC's."""
    one_format(as_csv, as_json)
    grouping = _grouping(once(by, "--by"))
    with selected(load_settings(config), account, strategy, since, until) as (database, selection):
        by_currency = [totals(database, selection, settle, grouping) for settle in currencies(database)]
    rows = [_as_json(total, grouping) for lines in by_currency for total in lines]
    if as_csv:
        columns = [*filter(None, [grouping]), *(name for name in Total.model_fields if name != "key")]
        write_out([spreadsheet.header(columns), spreadsheet.lines(columns, rows)])
    elif as_json:
        write_out(to_json(row) + b"\n" for row in rows)
    elif not rows:
        say("No such lot has been closed, and no funding has been booked.")
    else:
        for lines in filter(None, by_currency):
            _print_currency(lines, grouping)


def _grouping(text: str | None) -> Grouping | None:
    try:
        return cast(Grouping, keyword(text, *get_args(Grouping))) if text else None
    except ValueError as error:
        raise Refusal(f"--by {error}.") from None


def _as_json(total: Total, grouping: Grouping | None) -> dict[str, Any]:
    row: dict[str, Any] = orjson.loads(to_json(total.model_dump(exclude={"key"})))
    return {grouping: total.key} | row if grouping else row


def _print_currency(lines: list[Total], grouping: Grouping | None) -> None:
    settle = lines[0].settle or "no known currency"
    rows = [[total.key or "(none)", total.line, *_figures(total)] for total in lines]
    is_known = any(total.pnl is not None for total in lines)
    rows.append(["", "net", "", "", _shown(net_of(lines) if is_known else None)])
    titles = [(grouping or "").capitalize(), "", "Lots", "Fees", f"Profit in {settle}"]
    start = 0 if grouping else 1
    for line in table_lines(titles[start:], [row[start:] for row in rows], 2 - start):
        say(line)
    if not_known := sum(total.not_known or 0 for total in lines):
        say(f"The profit of {count(not_known, 'lot')} is not known, and is left out.", "yellow")
    say("")


def _figures(total: Total) -> list[str]:
    of_trades = ["", ""] if total.lots is None else [f"{total.lots:,}", _shown(total.fees)]
    return [*of_trades, _shown(total.pnl)]


def _shown(amount: Decimal | None) -> str:
    return "-" if amount is None else plain(amount)
