"""`onceward status`"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from onceward_infra.config import load_settings
from onceward_schemas.message import plain
from onceward_schemas.units import Unit, coins, coins_of_symbol
from onceward_schemas.values import printable
from onceward_schemas.venue import Position
from onceward_services.book.status import AccountState
from onceward_services.cli.operating import AccountOption, clock, count, length, on_kafka, one_account, print_json, some
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.views.account import AccountView, LotView
from onceward_services.operations.views.groups import alerted, not_trading, overdue
from onceward_services.operations.views.reading import read_status
from onceward_services.operations.views.sentences import describe_command
from onceward_services.operations.views.status import StatusView

MOST_ROWS = 20
STATES = {AccountState.NO_OWNER: "without an owner", AccountState.MANAGE_ONLY: "manage-only"}

Row = Sequence[str]


def command(account: AccountOption = None, as_json: AsJson = False, config: Config = DEFAULT_CONFIG) -> None:
    """What needs a person comes first. Long lists are cut short, but not with --account or --json."""
    settings = load_settings(config)
    only = one_account(settings, account)
    status = on_kafka(settings, lambda log: read_status(log, settings, only))
    if as_json:
        print_json(status)
    else:
        print_status(status, None if only else MOST_ROWS)


def print_status(status: StatusView, most: int | None = MOST_ROWS) -> None:
    accounts, states = status.accounts, Counter(account.state for account in status.accounts)
    sections: list[tuple[str, str | None, Iterable[Row]]] = [
        ("Services that are down", "red", _services_down(status)),
        ("Positions without a stop", "red", _lots(accounts, bare=True)),
        ("Unknown orders (see `onceward explain` and `onceward resolve`)", "red", _unknown_orders(accounts)),
        ("Alerts", "red", _alerts(accounts)),
        ("A change to the config is refused, and the old one stays", "red", _refused_configs(status)),
        ("Bans", "yellow", _bans(status)),
        ("Not trading", "yellow", _not_trading(accounts)),
        ("Sweeps that are late", "yellow", _overdue(accounts)),
        ("Commands not yet obeyed", "yellow", _pending(status)),
        ("Waiting signals", None, _waiting(accounts)),
        ("Lots", None, _lots(accounts, bare=False)),
        ("Positions and orders that are foreign, and left alone", None, _foreign(accounts)),
    ]
    tally = ", ".join(f"{states[state]:,} {STATES.get(state, state)}" for state in AccountState if states[state])
    down = "".join(f" {each.title}." for each in status.services_down)
    say(f"{count(len(accounts), 'account')} at {clock(status.at)}: {tally or 'none'}.{down}")
    for title, colour, rows in sections:
        _print_section(title, colour, list(rows), most)
    if live := [partition for partition in status.partitions if partition.live]:
        silent = length(max(partition.silent_s or 0 for partition in live))
        say("")
        say(f"Placement: {some(sorted({each.owner or '' for each in live}))}, heard from within the last {silent}.")
    if status.next_step:
        say("")
        say(status.next_step)


def _print_section(title: str, colour: str | None, rows: list[Row], most: int | None) -> None:
    if not rows:
        return
    say("")
    say(title, colour)
    shown = [[printable(cell) for cell in row] for row in rows[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        say("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip())
    if len(rows) > len(shown):
        say(f"  and {len(rows) - len(shown):,} more: use --account or --json.")


def _services_down(status: StatusView) -> Iterator[Row]:
    for each in status.services_down:
        yield [each.detail]
        yield [f"  {each.remedy}"]


def _lots(accounts: Iterable[AccountView], *, bare: bool) -> Iterator[Row]:
    lots = [(account, lot) for account in accounts for lot in account.lots if (lot.bare_s is not None) == bare]
    for account, lot in sorted(lots, key=lambda pair: -(pair[1].bare_s or 0)):
        held = f"{lot.side} {coins_of_symbol(lot.quantity, lot.symbol)}" + (
            f" at {plain(lot.price)}" if lot.price else ""
        )
        exits = ", ".join(_exits(lot))
        yield account.account, lot.signal_id, lot.strategy or lot.source or "", held, exits, _age(account)


def _age(account: AccountView) -> str:
    return f"{'(stale) ' if account.stale else ''}{_read(account.read_s)}"


def _read(age_s: float | None) -> str:
    return "" if age_s is None else f"read {length(age_s)} ago"


def _exits(lot: LotView) -> Iterator[str]:
    if lot.bare_s is not None:
        yield f"bare for {length(lot.bare_s)}"
    elif lot.quantity:
        kind = "trailing stop" if lot.trailing else "stop"
        yield f"{kind} {plain(lot.stop_price)}" if lot.stop_price else "too small for a stop"
    yield from (f"target {plain(target.price)}" for target in lot.targets if target.price)
    if lot.target_status == "failed":
        yield "a target is failing"
    if lot.resting:
        yield f"{coins(lot.resting, lot.symbol)} resting"
    if lot.closing:
        yield f"closing ({lot.closing})"


def _unknown_orders(accounts: Iterable[AccountView]) -> Iterator[Row]:
    orders = [(account.account, order) for account in accounts for order in account.unknown_orders]
    for account, order in sorted(orders, key=lambda pair: -pair[1].age_s):
        what = f"{order.leg} for {order.side} {coins_of_symbol(order.quantity, order.symbol)}"
        yield account, order.signal_id, what, order.client_id, f"sent {length(order.age_s)} ago"


def _alerts(accounts: Iterable[AccountView]) -> Iterator[Row]:
    return ((each.code, some(each.accounts), each.subject, each.detail) for each in alerted(accounts))


def _overdue(accounts: Iterable[AccountView]) -> Iterator[Row]:
    for each in overdue(accounts):
        yield each.venue or "", some(each.accounts), each.doubt, _read(each.read_s)


def _refused_configs(status: StatusView) -> Iterator[Row]:
    services = defaultdict(list)
    for refused in status.refused_configs:
        services[refused.detail].append(refused.service)
    return ((f"By {', '.join(names)}", detail) for detail, names in services.items())


def _bans(status: StatusView) -> Iterator[Row]:
    for ban in status.bans:
        yield ban.endpoint, ban.whom, f"{length(ban.left_s)} left", ban.cause


def _not_trading(accounts: Sequence[AccountView]) -> Iterator[Row]:
    for each in not_trading(accounts):
        where = f" on {each.venue}" if each.venue else ""
        yield [f"{STATES.get(each.state, each.state)}{where}: {some(each.accounts)}. {each.detail}"]
        if each.remedy:
            yield [f"  To end it: {each.remedy}"]


def _pending(status: StatusView) -> Iterator[Row]:
    return ((describe_command(each.command), some(each.accounts)) for each in status.pending_commands)


def _waiting(accounts: Iterable[AccountView]) -> Iterator[Row]:
    for account in accounts:
        for signal in account.waiting:
            what = " ".join(filter(None, (signal.action, signal.side, signal.symbol)))
            yield account.account, signal.signal_id, what, f"for {length(signal.age_s)}", signal.waits_for


def _foreign(accounts: Iterable[AccountView]) -> Iterator[Row]:
    for account in accounts:
        for each in account.external:
            orders = f"{count(len(each.orders), 'order')}: {some(each.orders)}" if each.orders else ""
            held = Unit(symbol=each.symbol, asset=each.unit).position(Position(long=each.long, short=each.short))
            yield account.account, each.symbol, held, orders
