"""`onceward drill`"""

import asyncio
import shutil
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import typer
from rich.console import Console

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_schemas.values import shown
from onceward_services.cli.main import INTERRUPTED
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, announce, exit_on_signal
from onceward_services.tools.drill import report
from onceward_services.tools.drill.plan import DrillPlan
from onceward_services.tools.drill.run import Outcome, run_drill
from onceward_services.tools.drill.stage import staged
from onceward_services.tools.drill.venues import USDM, VENUES

LONGEST_S = 3600


def command(
    venue: Annotated[
        str, typer.Option(metavar="NAME", help=f"Which one the paper venue plays: {', '.join(VENUES)}.")
    ] = DrillPlan.venue,
    signals: Annotated[int, typer.Option(min=10, max=50_000, help="Reposts come on top.")] = DrillPlan.signals,
    accounts: Annotated[
        int, typer.Option(min=1, max=1000, help="On perpetuals, every fourth hedges.")
    ] = DrillPlan.accounts,
    rate: Annotated[float, typer.Option(min=0.1, max=1000, help="Signals a second.")] = DrillPlan.rate,
    placements: Annotated[int, typer.Option(min=1, max=8, help="Instances of placement.")] = DrillPlan.placements,
    reconcilers: Annotated[
        int, typer.Option(min=1, max=8, help="Instances of the reconciler.")
    ] = DrillPlan.reconcilers,
    dedups: Annotated[int, typer.Option(min=1, max=8, help="Instances of dedup.")] = DrillPlan.dedups,
    brokers: Annotated[int, typer.Option(metavar="1|3", help="With 3, replication is 3.")] = DrillPlan.brokers,
    kills: Annotated[int, typer.Option(min=0, max=500, help="SIGKILLs, to each service in turn.")] = DrillPlan.kills,
    stops: Annotated[
        int, typer.Option(min=0, max=500, help="SIGSTOPs, in turn longer and shorter than the session timeout.")
    ] = DrillPlan.stops,
    broker_restarts: Annotated[
        int, typer.Option(min=0, max=50, help="SIGKILLs of the broker that leads a journal partition.")
    ] = DrillPlan.broker_restarts,
    faulty_percent: Annotated[
        float, typer.Option(min=0, max=50, help="Of the venue's replies. 0 also turns off lag, skew and bans.")
    ] = DrillPlan.faulty_percent,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Picks signals, prices and blows.")] = DrillPlan.seed,
    owner: Annotated[
        bool, typer.Option("--owner/--no-owner", help="Every third account is also traded by hand.")
    ] = DrillPlan.owner,
    short_timers: Annotated[bool, typer.Option("--short-timers", help="Shorten the waits, to finish sooner.")] = False,
    baseline: Annotated[
        bool,
        typer.Option("--baseline", help="Drill a plain ccxt bot that retries on a timeout: market opens, USD-M only."),
    ] = False,
    as_json: AsJson = False,
    config: Annotated[Path, typer.Option(metavar="FILE", help="Not read: the drill has its own.")] = DEFAULT_CONFIG,
    as_bot: Annotated[bool, typer.Option("--as-bot", hidden=True)] = False,
) -> None:
    """It runs in a temporary folder, on free ports, and exits 0 only if the verdict is clean."""
    if as_bot:
        return _be_the_bot(config)
    plan = DrillPlan(
        venue=venue.strip().lower(),
        signals=signals,
        accounts=accounts,
        rate=rate,
        placements=placements,
        reconcilers=reconcilers,
        dedups=dedups,
        brokers=brokers,
        kills=kills,
        stops=stops,
        broker_restarts=broker_restarts,
        faulty_percent=faulty_percent,
        seed=seed,
        owner=owner,
        short_timers=short_timers,
        baseline=baseline,
    )
    _check(plan)
    console = Console(stderr=as_json, markup=False, highlight=False, emoji=False)
    outcome = _run(plan, console)
    if as_json:
        typer.echo(report.as_json(outcome))
    raise typer.Exit(0 if outcome.verdict.clean else 1)


def _check(plan: DrillPlan) -> None:
    if plan.venue not in VENUES:
        raise Refusal(f"--venue is one of {', '.join(VENUES)}, not {shown(plan.venue)}.")
    if plan.baseline and plan.venue != USDM:
        raise Refusal(f"The baseline trades only on {USDM}. Leave out --venue or --baseline.")
    if plan.brokers not in (1, 3):
        raise Refusal(f"--brokers is 1 or 3, not {plan.brokers}.")
    if not plan.faulty_percent >= 0 or not plan.rate > 0:
        raise Refusal("--rate and --faulty-percent must be numbers.")
    if plan.seconds > LONGEST_S:
        raise Refusal(f"{plan.signals} signals at {plan.rate:g} a second would take over an hour. Raise --rate.")


def _run(plan: DrillPlan, console: Console) -> Outcome:
    """The folder stays only if it holds something to look into."""
    folder, keep = Path(mkdtemp(prefix="onceward-drill-")), True
    exit_on_signal(INTERRUPTED)
    instances = ", ".join(f"{count} {name}" for name, count in ({"Kafka": plan.brokers} | plan.instances).items())
    load = f"{plan.signals:,} signals over {plan.accounts:,} accounts on a paper {plan.venue}"
    console.print(f"{load}, seed {plan.seed}. Starting {instances}.")
    try:
        with staged(folder, plan) as stage:
            outcome = asyncio.run(run_drill(stage, plan, partial(console.print, soft_wrap=True)))
        report.show(outcome, console)
        keep = not outcome.verdict.clean
        return outcome
    except SystemExit:
        keep = False
        raise
    finally:
        if keep and (folder / "logs").exists():
            console.print(f"The logs and the evidence are in {folder}", soft_wrap=True)
        else:
            shutil.rmtree(folder, ignore_errors=True)


def _be_the_bot(config: Path) -> None:
    from onceward_services.tools.drill.bot import run_bot

    asyncio.run(run_bot(load_settings(config), partial(announce, "The bot is ready")))
