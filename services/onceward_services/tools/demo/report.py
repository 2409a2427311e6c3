"""The trace as a tree, and the claims as a table."""

from collections.abc import Iterator, Sequence

from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from rich import box
from rich.table import Table
from rich.text import Text

from onceward_infra import tracing
from onceward_services.tools.demo.claims import DemoCheck
from onceward_services.tools.local.collector import Span

SERVICE_COLOURS = {"onceward-dedup": "yellow", "onceward-placement": "magenta", "onceward-reconciler": "green"}


def trace_tree(spans: Sequence[Span]) -> Table:
    """`spans` are earliest first."""
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column("at ms", justify="right", style="dim", min_width=9, no_wrap=True)
    table.add_column("took", justify="right", style="dim", min_width=4, no_wrap=True)
    table.add_column("service", min_width=10, no_wrap=True)
    table.add_column("span")
    ids = {span.span_id for span in spans}
    for root in (span for span in spans if span.parent_id not in ids):
        for guide, span in _walk(root, spans, "", ""):
            outcome = span.attributes.get(tracing.OUTCOME) or span.attributes.get(ERROR_TYPE) or ""
            table.add_row(
                f"{(span.start_s - spans[0].start_s) * 1000:.0f}",
                f"{(span.end_s - span.start_s) * 1000:.0f}",
                Text(span.service.removeprefix("onceward-"), SERVICE_COLOURS.get(span.service, "cyan")),
                Text.assemble((guide, "dim"), (span.name, "red" if span.failed else ""), (f"  {outcome}", "dim")),
            )
    return table


def claims_table(claims: Sequence[DemoCheck]) -> Table:
    table = Table("", "signal", "onceward said", "the venue's ledger shows", box=box.SIMPLE_HEAD, header_style="dim")
    table.show_edge = False
    table.columns[0].min_width = 1
    table.columns[1].no_wrap = True
    for claim, before in zip(claims, [None, *claims], strict=False):
        mark = Text("✓", "green") if claim.held else Text("✗", "bold red")
        subject = "" if before and before.subject == claim.subject else claim.subject
        table.add_row(mark, Text(subject), Text(claim.claim), Text(claim.evidence), style="" if claim.held else "red")
    return table


def _walk(span: Span, spans: Sequence[Span], guide: str, indent: str) -> Iterator[tuple[str, Span]]:
    yield guide, span
    children = [child for child in spans if child.parent_id == span.span_id]
    for child in children:
        branch, below = ("└ ", "  ") if child is children[-1] else ("├ ", "│ ")
        yield from _walk(child, spans, indent + branch, indent + below)
