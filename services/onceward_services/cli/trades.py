"""`onceward trades`"""

from onceward_infra.config import load_settings
from onceward_services.cli.history import (
    AsCsv,
    SinceOption,
    StrategyOption,
    UntilOption,
    one_format,
    selected,
    table_lines,
    write_out,
)
from onceward_services.cli.operating import AccountOption
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.history.money import Row, every_trade, latest_trades
from onceward_services.operations.history.spreadsheet import trades_as_csv

MOST_ROWS = 1_000
"""In the table. CSV and JSON have all."""
TITLES = ("Account", "Strategy", "Signal", "Symbol", "Side", "Opened (UTC)", "Closed (UTC)", "Reason")
FIGURES = ("Size", "Entry", "Exit", "Fees", "Profit", "In")


def command(
    account: AccountOption = None,
    strategy: StrategyOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """One row a lot, oldest first. A lot counts at the time of its latest exit, or until then of its entry."""
    one_format(as_csv, as_json)
    with selected(load_settings(config), account, strategy, since, until) as (database, selection):
        if as_csv:
            write_out(trades_as_csv(every_trade(database, selection)))
        elif as_json:
            write_out(b"\n".join(batch) + b"\n" for batch in every_trade(database, selection))
        else:
            _print_table([row for _, row in latest_trades(database, selection, MOST_ROWS + 1, None)])


def _print_table(newest_first: list[Row]) -> None:
    trades = newest_first[:MOST_ROWS][::-1]
    if not trades:
        say("There is no such trade.")
        return
    if len(newest_first) > MOST_ROWS:
        say(f"These are the latest {MOST_ROWS:,}. For all, add --csv or --json.", "yellow")
    for line in table_lines((*TITLES, *FIGURES), [*map(_cells, trades)], len(TITLES)):
        say(line)
    if any(trade["other_fees"] for trade in trades):
        say("Some fees were paid in another asset. --csv and --json give the rate at which each is counted.")


def _cells(trade: Row) -> list[str]:
    """A dash is a figure that is not known."""
    opened, closed = (time and f"{time[:10]} {time[11:19]}" for time in (trade["opened_at"], trade["closed_at"]))
    base = trade["symbol"].partition("/")[0]
    who = (trade[name] or "" for name in ("account", "strategy", "signal_id", "symbol", "side"))
    figures = (trade[name] or "-" for name in ("entry_price", "exit_price", "fees", "pnl", "settle"))
    ending = closed or f"{trade['remaining']} {base} open"
    return [*who, opened, ending, trade["reason"] or "", f"{trade['size']} {base}", *figures]
