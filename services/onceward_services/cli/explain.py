"""`onceward explain`"""

from collections import defaultdict
from contextlib import closing

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_services.cli.history import account_in, once, open_index
from onceward_services.cli.operating import (
    AccountOption,
    SignalId,
    clock,
    count,
    on_kafka,
    print_json,
    read_as,
    some,
)
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.history.stories import Reached, reached_by, read_stories
from onceward_services.operations.views.outcomes import outcome_of
from onceward_services.operations.views.story import Story

MOST_STORIES = 5
NO_RESULT = "no result on record"
COLOURS = {"result": "cyan", "alert": "red", "dead_letter": "red", "unknown": "yellow", "reject": "yellow"}


def command(
    signal_id: SignalId, account: AccountOption = None, as_json: AsJson = False, config: Config = DEFAULT_CONFIG
) -> None:
    """A signal for a large group is summed up; --account tells one account's story."""
    settings = load_settings(config)
    wanted, only = str(read_as("id", signal_id, "SIGNAL_ID")), once(account, "--account")
    on_kafka(settings, lambda log: _explain(log, settings, wanted, only, as_json))


async def _explain(log: Log, settings: Settings, signal_id: str, account: str | None, as_json: bool) -> None:
    with closing(await open_index(log, settings, account, with_answers=True)) as database:
        only = account_in(database, settings, account)
        reached = [each for each in reached_by(database, signal_id) if only is None or each.account in ("", only)]
        if len(reached) > MOST_STORIES and not as_json:
            _print_summary(signal_id, reached)
            return
        stories = await read_stories(log, settings, database, signal_id, reached)
    if not stories:
        whose = f" of {only}" if only else ""
        raise Refusal(
            f"Signal {signal_id!r} is not in the journal, the results or the dead letters{whose}. "
            "If it was published, it has yet to pass dedup and placement: see `onceward status`."
        )
    for story in stories:
        (print_json if as_json else _print_story)(story)


def _with_reason(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def _outcome(story: Story) -> str:
    if result := story.result:
        return _with_reason(outcome_of(result), result.reason)
    return NO_RESULT if story.account else "dead letter"


def _print_summary(signal_id: str, reached: list[Reached]) -> None:
    accounts = defaultdict(list)
    for each in reached:
        outcome = NO_RESULT if each.changed_at is None else _with_reason(each.status, each.reason)
        accounts[outcome].append(each.account or "no account")
    say(f"Signal {signal_id}. For one account's story, add --account NAME.")
    for outcome, names in sorted(accounts.items(), key=lambda item: len(item[1])):
        say(f"  {outcome} on {count(len(names), 'account')}: {some(names)}")


def _print_story(story: Story) -> None:
    say(f"Signal {story.signal_id}{f' on {story.account}' if story.account else ''}: {_outcome(story)}")
    trace = f", trace {story.result.trace_id}" if story.result and story.result.trace_id else ""
    say(f"From {clock(story.steps[0].at)}{trace}")
    day = story.steps[0].at.date()
    for step in story.steps:
        if step.at.date() != day:
            say(f"On {(day := step.at.date())}")
        say(f"  {step.at.time().isoformat('milliseconds')}  {step.text}", COLOURS.get(step.kind))
    say("")
