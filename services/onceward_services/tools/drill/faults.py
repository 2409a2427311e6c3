"""What goes wrong at the venue: a steady share of faulty replies, and spells of lag, skew and bans."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import cycle
from random import Random
from typing import NamedTuple

from onceward_schemas.policy import Policy
from onceward_services.paper.faults import Ban, Canned, Lag, Rule, Skew
from onceward_services.tools.drill.plan import DrillPlan
from onceward_services.tools.drill.venues import Venue

SPELL_EVERY_S = 7
SPELL_S = 5
LONGEST_LAG = 0.25
"""Of `absent_after_s`."""

_ON_ANY_REQUEST = {
    "lost request": Rule(executes=False, reply="never"),
    "reset": Rule(executes=False, reply="drop"),
    "lost reply": Rule(reply="never"),
    "dropped reply": Rule(reply="drop"),
    "cut body": Rule(reply="cut"),
    "malformed reply": Rule(reply="malformed"),
    "502 page": Rule(reply=Canned.page(502)),
    "503 page": Rule(executes=False, reply=Canned.page(503)),
    "200 page": Rule(reply=Canned.page(200)),
    "empty 200": Rule(executes=False, reply=Canned(status=200, body="{}")),
}
_ON_A_TRADE = {"partial fill": Rule(fill_fraction=Decimal("0.6"))}


class FaultPeriod(NamedTuple):
    at_s: float
    fault: Lag | Skew | Ban


def rules(percent: float, policy: Policy, venue: Venue) -> Iterator[Rule]:
    """Together they hit `percent` of the requests of every operation, each as often as the next."""
    on_a_read = _ON_ANY_REQUEST | {"venue error": Rule(reply=venue.error), "venue timeout": Rule(reply=venue.timeout)}
    on_a_write = on_a_read | {
        "late": Rule(late_s=policy.send_window_s / 2, reply="drop"),
        "too late": Rule(late_s=latest_execution_s(policy), reply=venue.timeout),
    }
    menus = {"read": on_a_read, "entry": on_a_write | (_ON_A_TRADE if venue.splits_entries else {})}
    menus |= {"close": on_a_write | _ON_A_TRADE}
    menus |= dict.fromkeys(("stop", "target", "cancel"), on_a_write)
    for operation, menu in menus.items():
        each = percent / 100 / len(menu)
        for earlier, (name, rule) in enumerate(menu.items()):
            # A rule sees only the requests that the earlier ones have let through.
            terms = {"name": f"{name} on {operation}", "probability": each / (1 - earlier * each)}
            yield rule.model_copy(update=terms | {"operation": operation, "times": None})


def latest_execution_s(policy: Policy) -> float:
    return policy.send_window_s + 1


def spells(plan: DrillPlan, policy: Policy) -> Iterator[FaultPeriod]:
    """Lag and skew stay well inside `absent_after_s`: past it, `not_placed` is not promised to be right."""
    random = Random(f"spells {plan.seed}")
    starts = range(1, int(plan.seconds), SPELL_EVERY_S) if plan.faulty_percent else ()
    last = "address ban" if plan.profile.brief_address_bans else "key ban"
    for at_s, kind in zip(starts, cycle(("lag", "key ban", "skew", last))):
        match kind:
            case "lag":
                yield FaultPeriod(
                    at_s, Lag(name=kind, seconds=random.uniform(0.05, LONGEST_LAG) * policy.absent_after_s)
                )
            case "skew":
                yield FaultPeriod(at_s, Skew(name=kind, ahead_s=random.uniform(-0.125, 0.125) * policy.absent_after_s))
            case "key ban":
                yield FaultPeriod(at_s, Ban(name=kind, account=random.choice(list(plan.group_of)), seconds=3))
            case _:
                yield FaultPeriod(at_s, Ban(name=kind, status=random.choice((418, 429)), seconds=1))
