"""Which names a dead letter may quote. A long one is shaped like a key, and a key can be pasted where a name goes."""

import re

from onceward_infra.settings import Settings
from onceward_schemas.parsing import Invalid
from onceward_schemas.signal import Signal
from onceward_schemas.values import shown

_WORD = r"(?:(?:[A-Z]?[a-z]{1,14}|[A-Z]{1,14})[0-9]{0,4}|[0-9]{1,4})"
_WORDS = re.compile(rf"{_WORD}(?:[-_. ]{_WORD}){{1,5}}")
_VENUES = ("binance", "bybit", "okx", "oanda", "paper")


def public_names(settings: Settings, invalid: Invalid, signal: Signal | None) -> set[str]:
    """The dead letter has the id in a field of its own, so hiding it in the record would hide nothing."""
    given = (invalid.account, signal.group if signal else None)
    return {name for name in given if name and _is_a_name(settings, name)} | {invalid.signal_id or ""}


def quoted(settings: Settings, name: str) -> str:
    return repr(name) if _is_a_name(settings, name) else shown(name)


def _is_a_name(settings: Settings, name: str) -> bool:
    """One in the config, or a few words of which one is a venue's or the config's. A passphrase is words too."""
    if name in settings.accounts or name in settings.groups:
        return True
    if not _WORDS.fullmatch(name):
        return False
    venues = (account.venue for account in settings.accounts.values())
    known = _words(" ".join((*settings.accounts, *settings.groups, *venues, *_VENUES)))
    return not known.isdisjoint(_words(name))


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]{3,}", text.lower()))
