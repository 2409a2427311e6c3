"""Signals and their answers, as one line each for people."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from onceward_schemas.message import plain
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.signal import BREAK_EVEN, Action, Level, Signal
from onceward_schemas.units import coins_of_symbol
from onceward_schemas.values import EPOCH


def created_at(signal: Signal) -> str:
    return (EPOCH + timedelta(milliseconds=signal.created_at)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def describe_signal(signal: Signal) -> str:
    addressee = f"account {signal.account}" if signal.account else f"group {signal.group}"
    what = " ".join(filter(None, (signal.action, signal.side, signal.symbol)))
    return ", ".join((f"{what} on {addressee}", *_terms(signal), f"created {created_at(signal)}"))


def describe_answer(answer: Result | DeadLetter) -> str:
    if isinstance(answer, DeadLetter):
        return f"dead letter ({answer.reason}). {answer.detail}"
    parts = [f"{answer.status} ({answer.reason})" if answer.reason else str(answer.status)]
    if answer.filled and answer.symbol:
        price = f" at {plain(answer.average_price)}" if answer.average_price else ""
        parts.append(f"{answer.side} {coins_of_symbol(answer.filled, answer.symbol)}{price}")
    if answer.exit_price and answer.action is Action.OPEN:
        parts.append(f"exit {plain(answer.exit_price)}")
    if answer.pnl is not None and answer.fees is not None:
        parts.append(f"profit {plain(answer.pnl)} {answer.settle} after {plain(answer.fees)} of fees")
    if answer.stop_price:
        parts.append(f"stop {plain(answer.stop_price)}")
    if answer.target_status:
        parts.append(f"target {answer.target_status}")
    return f"{', '.join(parts)}. {answer.detail or ''}".rstrip()


def _terms(signal: Signal) -> Iterator[str]:
    if signal.strategy:
        yield f"strategy {signal.strategy}"
    numbers = {
        "amount {}": signal.amount,
        "notional {}": signal.notional,
        "{}% of equity": signal.equity_percent,
        "risking {}% of equity": signal.risk_percent,
        "{}% of the position": signal.percent if signal.action is Action.CLOSE and not signal.amount else None,
        "limit price {}": signal.price,
        "cancelled after {} s": Decimal(str(signal.expires_in_s or 0)),
        "signal price {}": signal.signal_price,
        "leverage {}x": signal.leverage,
    }
    yield from (phrase.format(plain(number)) for phrase, number in numbers.items() if number)
    if signal.stop_loss:
        yield f"stop {describe_level(signal.stop_loss)}"
    if signal.trailing_stop:
        yield f"trailing stop {describe_level(signal.trailing_stop)}"
    if signal.action is Action.OPEN and not (signal.stop_loss or signal.trailing_stop):
        yield "no stop (denied unless the account has default_stop_loss)"
    for target in signal.take_profit:
        yield f"target {describe_level(target.level)}" + (
            f" for {plain(target.percent)}%" if target.percent != 100 else ""
        )
    if signal.break_even is not None:
        yield "break even" if signal.break_even else "no break even"
    if signal.lot:
        yield f"lot {signal.lot}"
    if signal.allow_repeat:
        yield "repeat allowed"


def describe_level(level: Level) -> str:
    if level == BREAK_EVEN:
        return "at break-even"
    pips = " pip" if level.value == 1 else " pips"
    unit = pips if level.in_pips else "%"
    return f"{plain(level.value)}{unit} away" if level.relative else f"at {plain(level.value)}"
