"""One account as its owner sees it, and a way to play many such stories at once.

Unless a test says otherwise the price is 100, and the signal is "long 1, stop 95".
"""

import asyncio
from contextlib import suppress
from functools import cache

import pytest

from onceward_schemas.event import Alert, JournalRecord
from onceward_schemas.topics import Topic
from onceward_services.client import stamped
from onceward_services.paper.faults import Rule

PATIENCE_S = 60
SOL = "SOLUSDT"
OPEN = {"side": "long", "amount": "1", "stop_loss": "95"}
SOON_ABSENT = {"send_window_s": 3, "absent_after_s": 1}
WATCHFUL = {"sweep_every_s": 1}

_journal_record = cache(JournalRecord.decode)


class Trader:
    def __init__(self, rig, account, symbol=SOL):
        self.rig, self.paper, self.account, self.symbol = rig, rig.paper, account, symbol

    def signal(self, **changes):
        """A field set to None is left out."""
        terms = OPEN if changes.get("action", "open") == "open" else {"side": "long"}
        return stamped({"account": self.account, "symbol": self.symbol, **terms, **changes})

    async def send(self, **changes):
        return await self.rig.client.publish(self.signal(**changes))

    async def open(self, **changes):
        """Send an entry, and wait until its stop and targets stand."""
        sent = await self.send(**changes)
        await self.result(sent, "protected", target_status="placed" if changes.get("take_profit") else None)
        return sent

    async def close(self, **changes):
        return await self.result(await self.send(action="close", **changes), "closed")

    async def story(self, sent, status, **fields):
        """This account's results for a signal, up to the first that has this status and these fields."""
        seen, wanted = [], {"status": status, **fields}
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                async for result in sent.answers():
                    if result.account == self.account:
                        seen.append(result)
                        if all(getattr(result, name) == value for name, value in wanted.items()):
                            return seen
        raise AssertionError(f"No result {wanted}, only {[(str(r.status), r.reason, r.detail) for r in seen]}")

    async def result(self, sent, status, **fields):
        return (await self.story(sent, status, **fields))[-1]

    async def statuses(self, sent, status, **fields):
        """Those of `story`, each change once, but for `filled`, which shows only if the stop is confirmed later."""
        all_ = [result.status for result in await self.story(sent, status, **fields) if result.status != "filled"]
        return [now for before, now in zip([None, *all_], all_, strict=False) if now != before]

    async def fault(self, operation, **rule):
        return await self.paper.inject(Rule(account=self.account, operation=operation, **rule))

    async def blindfold(self):
        """Hold back every look-up until this fault is cleared, so that an unknown order stays unknown."""
        return await self.fault("look_up", executes=False, reply="drop", hold=True, times=None)

    async def ledger(self, condition=lambda ledger: True):
        """The venue's ledger, once it satisfies the condition."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                while not condition(ledger := await self.paper.account(self.account)):
                    await asyncio.sleep(0.1)
                return ledger
        ledger = await self.paper.account(self.account)
        orders = [(o.kind, o.side, str(o.quantity), o.status) for o in ledger.orders + ledger.conditionals]
        raise AssertionError(f"The ledger never got there. Position {ledger.position(self.symbol)}, orders {orders}")

    async def holds(self, position, stops, targets=()):
        """Wait for exactly this position, and these open stops and targets, each as (quantity, price)."""
        wanted = (position, sorted(stops), sorted(targets))
        return await self.ledger(
            lambda now: (now.position(self.symbol), levels(now.open_stops()), levels(now.open_targets())) == wanted
        )

    async def flat(self):
        return await self.ledger(lambda ledger: not ledger.positions and not ledger.open_orders())

    async def after_sweeps(self, count=2):
        """The ledger, once the account has been read this many times more and so had every chance to act."""
        enough = len((await self.ledger()).requests_for("positions")) + count + 1
        return await self.ledger(lambda ledger: len(ledger.requests_for("positions")) >= enough)

    async def journal(self):
        records = (_journal_record(record.value) for record in await self.rig.records(Topic.EVENTS))
        return [event for record in records if record.account == self.account for event in record.events]

    async def is_cut_off(self):
        """Whether an outage of the venue has been noticed."""
        return any(e.kind == "interrupted" and e.cause == "venue_unreachable" for e in await self.journal())

    async def alerts(self, code):
        """Each time that this alert has fired."""
        return [e for e in await self.journal() if isinstance(e, Alert) and e.firing and e.code == code]

    async def alerted(self, code):
        return await self.rig.until(lambda: self.alerts(code))


def levels(orders):
    return sorted((order.quantity, order.trigger_price) for order in orders)


def writes(ledger):
    """A stream's listen key is had by POST, and changes nothing."""
    return [r.operation for r in ledger.requests if r.method != "GET" and not r.path.endswith("/listenKey")]


def sent_together(ledger):
    """The writes in the order of their names. A stop leaves with its entry, and either may reach the venue first."""
    return sorted(writes(ledger))


async def together(stories):
    """Await a dict of coroutines side by side. Every failure is reported, under its name."""
    outcomes = await asyncio.gather(*stories.values(), return_exceptions=True)
    failed = {name: error for name, error in zip(stories, outcomes, strict=True) if isinstance(error, BaseException)}
    for name, error in failed.items():
        error.add_note(f"In the case: {name}")
    if failed:
        raise BaseExceptionGroup(f"Failed: {', '.join(failed)}", list(failed.values()))


def scenario(cases=None, **policy):
    """Makes a test of `play(trader)`, on an account of the shared stack with this policy.

    With a dict of named cases it is `play(trader, case)`, and all are played at once, each on its own account.
    """

    def decorate(play):
        async def test(rig, accounts):
            traders = [Trader(rig, account) for account in accounts]
            if cases is None:
                await play(*traders)
            else:
                await together({name: play(t, cases[name]) for name, t in zip(cases, traders, strict=True)})

        for _ in cases or [None]:
            test = pytest.mark.account(**{"venue": "binanceusdm", **policy})(test)
        test.__name__, test.__doc__ = play.__name__, play.__doc__
        return test

    return decorate
