"""OANDA's reasons for rejecting a request."""

import re

from onceward_services.paper.params import BadParam
from onceward_services.paper.refusals import ApiError, Reason

REFUSALS = {
    Reason.UNKNOWN_SYMBOL: ("INSTRUMENT_UNKNOWN", "The instrument specified is unknown"),
    Reason.DUPLICATE_CLIENT_ID: ("CLIENT_ORDER_ID_ALREADY_EXISTS", "The client Order ID is already assigned"),
    Reason.NO_POSITION_YET: ("NO_POSITION_TO_REDUCE", "There is no position to reduce"),
    Reason.TOO_MANY_CONDITIONALS: ("PENDING_ORDERS_ALLOWED_EXCEEDED", "Too many pending Orders"),
}
_ENDINGS = {
    "missing": "MISSING",
    "step": "PRECISION_EXCEEDED",
    "tick": "PRECISION_EXCEEDED",
    "too_small": "MIMIMUM_NOT_MET",  # The specification's spelling.
    "too_large": "LIMIT_EXCEEDED",
}
_NAMES = {"clientExtensions.id": "clientOrderId", "positionFill": "orderFillPositionAction"}


def explain(bad: BadParam) -> ApiError:
    """A reason is the field's name and what is wrong with it, as in STOP_LOSS_ON_FILL_PRICE_PRECISION_EXCEEDED."""
    name = bad.name
    for sent, known in _NAMES.items():
        name = name.replace(sent, known)
    words = re.sub(r"\.|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    return ApiError(f"{words}_{_ENDINGS.get(bad.problem, 'INVALID')}", f"Invalid value specified for '{bad.name}'")


def no_such(thing: str, code: str) -> ApiError:
    return ApiError(code, f"The {thing} specified does not exist", status=404)
