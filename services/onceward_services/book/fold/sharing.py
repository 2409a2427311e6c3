"""A signal to a group is held once in a process, and not once for each account: its `meta` can be 64 KiB."""

from weakref import WeakValueDictionary

from onceward_schemas.routing import Routed
from onceward_schemas.signal import Signal

_SIGNALS: WeakValueDictionary[tuple[str, str], Signal] = WeakValueDictionary()


def shared(routed: Routed) -> Routed:
    """The same record, pointing at the one copy of its signal."""
    if routed.signal.group is None:
        return routed
    first = _SIGNALS.setdefault((routed.signal.id, routed.digest), routed.signal)
    return routed.model_copy(update={"signal": first}) if first == routed.signal else routed
