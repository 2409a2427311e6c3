"""What needs a person, and what is held. Lists are cut short or paged, whatever the number of accounts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from onceward_infra.settings import Settings
from onceward_schemas.event import AlertCode
from onceward_schemas.message import Part
from onceward_schemas.symbols import symbol_key
from onceward_services.book.status import AccountState
from onceward_services.gateway.model.queries import PAGE_ROWS
from onceward_services.operations.views import groups
from onceward_services.operations.views.account import AccountView
from onceward_services.operations.views.sentences import describe_command
from onceward_services.operations.views.status import StatusView

MOST_ROWS = 20
MOST_NAMES = 5
FRESHNESS = {"stale", "doubt", "overdue", "read_at", "read_s"}

Row = dict[str, Any]


def overview(status: StatusView) -> Row:
    accounts = status.accounts
    lots = [(account, lot) for account in accounts for lot in account.lots]
    bare = sorted((pair for pair in lots if pair[1].bare_s is not None), key=lambda pair: -(pair[1].bare_s or 0))
    unknown = [(account, order) for account in accounts for order in account.unknown_orders]
    unknown.sort(key=lambda pair: -pair[1].age_s)
    waiting = [(account, signal) for account in accounts for signal in account.waiting]
    waiting.sort(key=lambda pair: -pair[1].age_s)
    has_a_row = {(AlertCode.BARE_POSITION, lot.signal_id) for _, lot in bare}
    has_a_row |= {(AlertCode.UNKNOWN_ORDER, order.signal_id) for _, order in unknown}
    alerts = [each for each in groups.alerted(accounts) if (each.code, each.subject) not in has_a_row]
    pending = [{"text": describe_command(each.command), **names(each.accounts)} for each in status.pending_commands]
    return {
        "accounts": len(accounts),
        "states": Counter(account.state for account in accounts),
        "lots": sum(lot.quantity > 0 for _, lot in lots),
        "protected": sum(lot.quantity > 0 and lot.stop_price is not None and not each.stale for each, lot in lots),
        "stale_lots": sum(lot.quantity > 0 and account.stale for account, lot in lots),
        "waiting": _first(_rows(waiting[:MOST_ROWS]), len(waiting)),
        "next_step": status.next_step,
        "services": _first([each.model_dump() for each in status.services_down]),
        "bare": _first(_rows(bare[:MOST_ROWS]), len(bare)),
        "unknown": _first(_rows(unknown[:MOST_ROWS]), len(unknown)),
        "configs": _first([refused.model_dump() for refused in status.refused_configs]),
        "bans": _first([ban.model_dump() for ban in status.bans]),
        "stopped": _grouped(groups.not_trading(accounts)),
        "alerts": _grouped(alerts),
        "overdue": _grouped(groups.overdue(accounts)),
        "pending": _first(pending[::-1]),
    }


def positions(status: StatusView, text: str, start: int) -> Row:
    """The lot whose id is the very text comes first, and then those without a stop."""
    key = symbol_key(text)
    found = [
        (account, lot)
        for account in status.accounts
        for lot in account.lots
        if _has(text, account.account, lot.symbol, lot.signal_id, lot.strategy or "") or symbol_key(lot.symbol) == key
    ]
    found.sort(key=lambda pair: (pair[1].signal_id != text, pair[1].bare_s is None))
    return _page(_rows(found[start : start + PAGE_ROWS]), start, len(found))


def standing(status: StatusView, name: str, signal_id: str, client_id: str | None) -> Row:
    """What the book has of one signal now. A close's unknown order is its lot's, and is known by its client id."""
    account = next((each for each in status.accounts if each.account == name), None)
    if account is None:
        return {}
    found: dict[str, Sequence[Part]] = {
        "lot": [lot for lot in account.lots if lot.signal_id == signal_id],
        "waiting": [signal for signal in account.waiting if signal.signal_id == signal_id],
        "unknown": [
            each for each in account.unknown_orders if signal_id == each.signal_id or client_id == each.client_id
        ],
    }
    return {kind: _rows([(account, parts[0])])[0] for kind, parts in found.items() if parts}


def accounts(status: StatusView, settings: Settings, text: str, state: str, start: int) -> Row:
    """The most pressing state first."""

    def venue(view: AccountView) -> str:
        return settings.accounts[view.account].venue if view.account in settings.accounts else ""

    found = [view for view in status.accounts if _is_in(state, view) and _has(text, view.account, venue(view))]
    found.sort(key=lambda view: list(AccountState).index(view.state))
    rows = [
        view.model_dump(include={"account", "state", "detail", "conditions", "external", *FRESHNESS})
        | {"venue": venue(view), "lots": len(view.lots)}
        for view in found[start : start + PAGE_ROWS]
    ]
    return _page(rows, start, len(found)) | {"venues": sorted({each.venue for each in settings.accounts.values()})}


def _is_in(state: str, view: AccountView) -> bool:
    return state in ("", view.state, *(each.state for each in view.conditions))


def _grouped(rows: Iterable[groups.Stopped | groups.Alerted | groups.Doubted]) -> Row:
    return _first([row._asdict() | names(row.accounts) for row in rows])


def _rows(pairs: Iterable[tuple[AccountView, Part]]) -> list[Row]:
    return [account.model_dump(include={"account", *FRESHNESS}) | part.model_dump() for account, part in pairs]


def names(accounts: Sequence[str]) -> Row:
    return {"accounts": accounts[:MOST_NAMES], "count": len(accounts)}


def _first(rows: list[Row], total: int | None = None) -> Row:
    return {"rows": rows[:MOST_ROWS], "total": total or len(rows)}


def _page(rows: list[Row], start: int, total: int) -> Row:
    return {"rows": rows, "total": total, "older": start + PAGE_ROWS if start + PAGE_ROWS < total else None}


def _has(text: str, *fields: str) -> bool:
    return any(text.casefold() in field.casefold() for field in fields)
