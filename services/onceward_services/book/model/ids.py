"""Client order ids."""

import hashlib

import orjson

from onceward_services.book.model.state import SignalState


def client_id(prefix: str, signal_state: SignalState, name: str, attempt: int) -> str:
    """32 letters and digits, which every venue takes, and the same in every process.

    It is a key to look an order up by. It does not make a resend safe: venues accept the id of a filled order again.
    """
    parts = (prefix, signal_state.routed.account, signal_state.id, signal_state.signal.created_at, name, attempt)
    return "ow" + hashlib.sha256(orjson.dumps(parts)).hexdigest()[:30]


def first_stop_id(entry_id: str) -> str:
    """It follows from the entry's, so that a stop which a venue names only by its parent can be recognised."""
    return entry_id[:-1] + "s"
