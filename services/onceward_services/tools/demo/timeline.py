"""One scene as a timeline: the sender's, onceward's and the venue's parts, in the order in which they happened."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from rich.table import Table
from rich.text import Text

from onceward_schemas.message import plain
from onceward_schemas.result import Result, Status
from onceward_services.operations.views.wording import describe_answer, describe_level
from onceward_services.paper.ledger import AccountLedger
from onceward_services.paper.requests import RequestRecord
from onceward_services.tools.demo.story import Exchange, Scene

ACTORS = {"sender": "cyan", "onceward": "magenta", "venue": "blue"}
STATUSES = {Status.UNKNOWN: "yellow", Status.FILLED: "", Status.PROTECTED: "green"}


class Moment(NamedTuple):
    at_s: float
    actor: str
    text: str
    style: str = ""


def timeline(scene: Scene, ledger: AccountLedger) -> Table:
    moments = [moment for exchange in scene.exchanges for moment in _of_exchange(exchange)]
    moments += _of_venue(ledger, scene.started_s)
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right", style="dim", min_width=9, no_wrap=True)
    table.add_column(min_width=8, no_wrap=True)
    table.add_column()
    for _, alike in groupby(sorted(moments), key=lambda moment: moment.text):
        first, *repeats = alike
        text = Text(first.text, first.style)
        if repeats:
            text.append(f"  ({len(repeats) + 1} times)", "dim")
        table.add_row(f"{first.at_s - scene.started_s:.2f} s", Text(first.actor, ACTORS[first.actor]), text)
    return table


def _of_exchange(exchange: Exchange) -> Iterator[Moment]:
    signal = exchange.signal
    terms = [f"{signal.id}: {signal.side} {signal.amount} {signal.symbol}"]
    terms += [f"stop {describe_level(signal.stop_loss)}"] if signal.stop_loss else []
    terms += [f"target {describe_level(target.level)}" for target in signal.take_profit]
    yield Moment(exchange.sent_s, "sender", ", ".join(terms))
    for at_s, answer in exchange.answers:
        if isinstance(answer, Result) and (answer.status, answer.target_status) == (Status.PROTECTED, "pending"):
            continue  # the next says the same, with the target placed
        style = STATUSES.get(answer.status, "bold") if isinstance(answer, Result) else "red"
        yield Moment(at_s, "onceward", describe_answer(answer), style)


def _of_venue(ledger: AccountLedger, since_s: float) -> Iterator[Moment]:
    in_doubt = {request.client_id for request in ledger.requests_for("entry") if request.status is None}
    for request in ledger.requests:
        if request.arrived_ms < since_s * 1000:
            continue
        if request.operation in ("entry", "stop", "target", "close"):
            yield Moment(request.arrived_ms / 1000, "venue", _write(request, ledger), "red" if request.fault else "")
        elif request.operation == "look_up" and request.client_id in in_doubt:
            answer = "here it is" if request.status == 200 else "no such order"
            yield Moment(request.arrived_ms / 1000, "venue", f"is asked for the entry by its client id: {answer}")


def _write(request: RequestRecord, ledger: AccountLedger) -> str:
    order = next((each for each in ledger.orders + ledger.conditionals if each.client_id == request.client_id), None)
    if order is None or not request.executed:
        if request.status is None:
            return f"never gets to the {request.operation}, and never replies"
        return f"refuses the {request.operation} (HTTP {request.status}, code {request.code})"
    if order.kind == "market":
        done = f"fills the {request.operation}: {order.side} {plain(order.filled)} at {plain(order.average_price)}"
    else:
        done = f"accepts the {request.operation} at {plain(order.trigger_price or order.price or order.average_price)}"
    return done if request.status else f"{done}, but the reply never comes"
