"""Applies the rules to every account, and adds up what the drill came to."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onceward_schemas.result import Reason, Status
from onceward_services.tools.drill import rules
from onceward_services.tools.drill.bare import bare_times
from onceward_services.tools.drill.cover import bare_lots
from onceward_services.tools.drill.evidence import Case, SignalHistory
from onceward_services.tools.drill.shares import owners_orders

Rule = Callable[[Case], Iterator[str]]

RULES: dict[str, tuple[Rule, ...]] = {
    "doubled_entries": (rules.doubled_entries,),
    "doubled_closes": (rules.doubled_closes,),
    "not_ours": (rules.sold_the_owners, rules.cancelled_the_owners, rules.could_sell_the_owners),
    "traded_twins": (rules.traded_twins,),
    "unanswered_signals": (rules.unanswered,),
    "contradicted_results": (rules.false_results, rules.stale_results),
    "overdue_stops": (rules.overdue_stops,),
    "leftover_orders": (rules.leftover_orders,),
    "wrong_money": (rules.wrong_money,),
}
CURABLE = (rules.unanswered, rules.stale_results, rules.leftover_orders, rules.could_sell_the_owners, rules.wrong_money)
LEAST_TRADED = 0.5
"""Doing nothing breaks no rule, so a drill counts only if this share of its opens reached the venue."""


@dataclass(frozen=True)
class Breach:
    account: str | None
    detail: str


@dataclass(frozen=True)
class BareTime:
    total_s: float
    longest_s: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> "BareTime":
        return cls(round(sum(seconds), 1), round(max(seconds, default=0), 1))


@dataclass(frozen=True)
class Verdict:
    breaches: dict[str, list[Breach]]
    opens: int
    """Neither duplicate nor superseded."""
    traded: int
    statuses: dict[str, dict[str, int]]
    """Last results, by status and reason."""
    bare: dict[str, BareTime]
    venue: dict[str, int]

    @property
    def traded_enough(self) -> bool:
        return self.traded > 0 and self.traded >= LEAST_TRADED * self.opens

    @property
    def clean(self) -> bool:
        return self.traded_enough and not any(self.breaches.values())

    @property
    def accused(self) -> list[str]:
        return sorted({breach.account for found in self.breaches.values() for breach in found if breach.account})


def has_converged(case: Case) -> bool:
    is_bare = any(bare.span.ongoing for bare in bare_lots(case))
    return not is_bare and not any(next(rule(case), None) for rule in CURABLE)


def judge(cases: Sequence[Case], crashes: Sequence[str] = ()) -> Verdict:
    breaches = {
        name: [Breach(case.ledger.name, detail) for case in cases for rule in searches for detail in rule(case)]
        for name, searches in RULES.items()
    }
    traded = [bool(case.entries_of(story)) for case in cases for story in case.opens if not _is_withdrawn(story)]
    return Verdict(
        breaches=breaches | {"crashes": [Breach(None, crash) for crash in crashes]},
        opens=len(traded),
        traded=sum(traded),
        statuses=_statuses(cases),
        bare=_bare(cases),
        venue=_at_the_venue(cases),
    )


def _is_withdrawn(story: SignalHistory) -> bool:
    """By another signal, which the rules have checked. Such an open was never meant to trade."""
    return story.last is not None and (story.last.status is Status.DUPLICATE or story.last.reason is Reason.SUPERSEDED)


def _statuses(cases: Sequence[Case]) -> dict[str, dict[str, int]]:
    lasts = (last for case in cases for story in case.stories if (last := story.last))
    statuses: dict[str, dict[str, int]] = {}
    for (status, reason), count in Counter((last.status, last.reason or "") for last in lasts).most_common():
        statuses.setdefault(status, {})[reason] = count
    return statuses


def _bare(cases: Sequence[Case]) -> dict[str, BareTime]:
    times = [bare for case in cases for bare in bare_times(case)]
    return {
        "all_up": BareTime.of([bare.answerable_s for bare in times]),
        "something_down": BareTime.of([bare.down_s for bare in times]),
        "being_closed": BareTime.of([bare.closing_s for bare in times]),
        "whole": BareTime.of([bare.span.seconds for bare in times]),
    }


def _at_the_venue(cases: Sequence[Case]) -> dict[str, int]:
    ledgers = [case.ours for case in cases]
    hit = Counter(order.kind for ledger in ledgers for order in ledger.conditionals if order.status == "triggered")
    return {
        "requests": sum(len(ledger.requests) for ledger in ledgers),
        "faulty": sum(request.fault is not None for ledger in ledgers for request in ledger.requests),
        "entries": sum(len(ledger.entries()) for ledger in ledgers),
        "closes": sum(len(ledger.closes()) for ledger in ledgers),
        "stops_hit": hit["stop"],
        "targets_hit": hit["target"],
        "by_hand": sum(len(owners_orders(case.ledger)) for case in cases),
    }
