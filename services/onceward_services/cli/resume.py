"""`onceward resume`"""

from onceward_infra.config import load_settings
from onceward_services.cli.operating import AccountOption, AllOption, NoteOption, VenueOption, give, new_command, scope
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config


def command(
    account: AccountOption = None,
    venue: VenueOption = None,
    everything: AllOption = False,
    note: NoteOption = None,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Read `onceward outages` first if the account is manage-only. A halt of one account needs --account."""
    give(load_settings(config), new_command("resume", note, **scope(account, venue, everything)), as_json)
