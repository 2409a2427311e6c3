"""Whether an account may be abandoned, and what that leaves at its venue."""

from random import Random

from onceward_infra.errors import Refusal
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.event import Leg
from onceward_schemas.message import Part
from onceward_services.book.model.priority import Priority
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.operations.commands.issuing import account_on_record
from onceward_services.operations.views.account import LotView, account_view
from onceward_services.operations.views.reading import now_ms
from onceward_services.operations.views.services import is_live
from onceward_services.venues.adapter import KeyRefused, ReadFailed
from onceward_services.venues.registry import Venues
from onceward_services.venues.transport.wire import new_http_client


class LeftOrder(Part):
    client_id: str
    leg: Leg
    symbol: str


class Leftovers(Part):
    """As last known, since the venue no longer says."""

    account: str
    why: str
    """What shows that the key no longer works."""
    lots: tuple[LotView, ...]
    orders: tuple[LeftOrder, ...]


async def leftovers_of(log: Log, settings: Settings, name: str) -> Leftovers:
    """Raises `Refusal` if the venue still answers the account's key."""
    name = await account_on_record(log, settings, name)
    fold = await checkpoints.load(log, settings.partition_of(name))
    book = fold.book(name)
    # The services may hold a key, or an address, that this command has not.
    if book.synced and book.needs_its_venue and is_live(fold, now_ms()):
        raise _still_answers(name)
    why = await _ask_the_venue(log, settings, name) or "There is no key for it here, and the services cannot read it."
    orders = ((lot, order) for lot in book.lots() for order in lot.orders() if not order.settled)
    return Leftovers(
        account=name,
        why=why,
        lots=account_view(book, now_ms()).lots,
        orders=tuple(LeftOrder(client_id=order.id, leg=order.leg, symbol=lot.market.symbol) for lot, order in orders),
    )


async def _ask_the_venue(log: Log, settings: Settings, name: str) -> str | None:
    """None if there is no key here to ask with."""
    if name not in settings.accounts:
        return None
    control = ControlFeed(log)
    await control.catch_up()
    alone = settings.model_copy(update={"accounts": {name: settings.accounts[name]}})
    async with new_http_client() as http, Tasks() as tasks:
        venues = Venues(alone, http, tasks, control.bans, lambda _: None, now_ms, Random())
        session, venues.share = venues.sessions[name], 1
        if (egress := session.wire.egress) and not egress.is_usable:
            raise Refusal(f"The key cannot be tried without the account's egress. {egress.fault}")
        if not session.has_key:
            return None
        if session.now() < session.banned_until:
            raise Refusal("The venue has told us to stop sending, so the key cannot be tried. Wait for the ban to end.")
        try:
            await session.endpoint.read_clock(session.at(Priority.RESOLVE))
            await session.at(Priority.RESOLVE).equity(None)
        except KeyRefused as refusal:
            return str(refusal)
        except ReadFailed as failure:
            advice = "Try again, or if the venue is gone for good, take the account out of the config first."
            raise Refusal(f"The venue did not say whether the key still works. {failure} {advice}") from None
    raise _still_answers(name)


def _still_answers(name: str) -> Refusal:
    return Refusal(
        f"The venue still answers the key of {name!r}. Close its lots with `onceward flatten --account {name}`, "
        "and it can then leave the config."
    )
