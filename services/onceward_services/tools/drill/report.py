"""A drill's outcome, for a terminal and as JSON."""

from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from onceward_schemas.message import to_json
from onceward_services.tools.drill.run import Outcome
from onceward_services.tools.drill.verdict import LEAST_TRADED, Verdict

EXAMPLES = 5
CHECKS = {
    "doubled_entries": "Doubled entries",
    "doubled_closes": "Doubled closes",
    "not_ours": "The owner's position or orders touched, or at risk",
    "traded_twins": "Twins that both traded within the window",
    "unanswered_signals": "Signals without a final result",
    "contradicted_results": "Results that the ledger contradicts",
    "overdue_stops": "Lots bare past protect_within_s",
    "leftover_orders": "Leftover orders",
    "wrong_money": "Accounts whose profit, fees or funding the ledger contradicts",
    "crashes": "Instances that ended by themselves",
}
BARE = {
    "all_up": "With everything up",
    "something_down": "Venue, Kafka, placement or a reconciler down",
    "being_closed": "Waiting on an order that may not be repeated",
    "whole": "From the fill, whatever the cause",
}


def as_json(outcome: Outcome) -> bytes:
    return to_json({"clean": outcome.verdict.clean, **asdict(outcome)})


def show(outcome: Outcome, console: Console) -> None:
    verdict = outcome.verdict
    console.print(f"\n{_what_happened(outcome)}")
    for table in (_statuses(verdict), _bare(verdict), _checks(verdict)):
        console.print(table)
    for name, breaches in verdict.breaches.items():
        for breach in breaches[:EXAMPLES]:
            console.print(f"{CHECKS[name]}: {breach.account + ' ' if breach.account else ''}{breach.detail}")
    if not outcome.plan.profile.enforces_deadline:
        console.print(f"Orders that never arrived, and that the drill resolved as the operator: {outcome.resolved:,}.")
    if verdict.clean:
        console.print("Clean.", style="bold green")
    else:
        console.print("The baseline is convicted." if outcome.plan.baseline else "Not clean.", style="bold red")


def _what_happened(outcome: Outcome) -> str:
    venue = outcome.verdict.venue
    blows = ", ".join(f"{count} {kind}" for kind, count in outcome.blows.items()) or "no process struck"
    ending = "It did not converge." if outcome.converged_s is None else f"It settled {outcome.converged_s:g} s later."
    return (
        f"{outcome.faults_s:g} s of faults ({blows}), with something down for {outcome.down_s:g} s. {ending}\n"
        f"The venue saw {venue['requests']:,} signed requests, {venue['faulty']:,} of them with a fault; "
        f"entries {venue['entries']:,}, closes {venue['closes']:,}, "
        f"stops hit {venue['stops_hit']:,}, targets hit {venue['targets_hit']:,}. "
        f"The owners placed {venue['by_hand']:,} orders by hand."
    )


def _statuses(verdict: Verdict) -> Table:
    table = _table("Last result", "Count", "Reasons")
    for status, reasons in verdict.statuses.items():
        named = ", ".join(f"{reason} {count:,}" for reason, count in reasons.items() if reason)
        table.add_row(status, f"{sum(reasons.values()):,}", named)
    return table


def _bare(verdict: Verdict) -> Table:
    table = _table("Time without a stop", "In all", "Longest")
    for name, time in verdict.bare.items():
        table.add_row(BARE[name], f"{time.total_s:,} s", f"{time.longest_s:,} s")
    return table


def _checks(verdict: Verdict) -> Table:
    table = _table("From the venue's ledger", "Found", "")
    for name, breaches in verdict.breaches.items():
        table.add_row(CHECKS[name], f"{len(breaches):,}", _mark(not breaches))
    traded = f"{verdict.traded:,} of {verdict.opens:,}"
    table.add_row(f"Opens that reached the venue (at least {LEAST_TRADED:.0%})", traded, _mark(verdict.traded_enough))
    return table


def _table(*headings: str) -> Table:
    table = Table(*headings, box=box.SIMPLE_HEAD)
    table.columns[1].justify = "right"
    return table


def _mark(held: bool) -> Text:
    return Text("ok", "green") if held else Text("FAILED", "bold red")
