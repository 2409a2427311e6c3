"""`onceward explain`"""

from collections import defaultdict

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_services.cli.operating import (
    AccountOption,
    SignalId,
    clock,
    count,
    on_kafka,
    one_account_on_record,
    print_json,
    read_as,
    some,
)
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.views.reading import read_stories
from onceward_services.operations.views.story import Story

MOST_STORIES = 5
COLOURS = {"result": "cyan", "alert": "red", "dead_letter": "red", "unknown": "yellow", "reject": "yellow"}


def command(
    signal_id: SignalId, account: AccountOption = None, as_json: AsJson = False, config: Config = DEFAULT_CONFIG
) -> None:
    """A signal for a large group is summed up; --account tells one account's story."""
    settings = load_settings(config)
    wanted, only = str(read_as("id", signal_id, "SIGNAL_ID")), one_account_on_record(settings, account)
    stories = on_kafka(settings, lambda log: read_stories(log, settings, wanted, only))
    if not stories:
        raise Refusal(
            f"Signal {wanted!r} is not in the journal, the results or the dead letters{f' of {only}' if only else ''}. "
            "If it was published, it has yet to pass dedup and placement: see `onceward status`."
        )
    if len(stories) > MOST_STORIES and not as_json:
        _print_summary(stories)
        return
    for story in stories:
        (print_json if as_json else _print_story)(story)


def _outcome(story: Story) -> str:
    if result := story.result:
        return f"{result.status} ({result.reason})" if result.reason else result.status
    return "no result on record" if story.account else "dead letter"


def _print_summary(stories: list[Story]) -> None:
    accounts = defaultdict(list)
    for story in stories:
        accounts[_outcome(story)].append(story.account or "no account")
    say(f"Signal {stories[0].signal_id}. For one account's story, add --account NAME.")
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
