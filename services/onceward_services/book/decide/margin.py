"""The leverage and margin mode that an entry asks for. They are set last, so that a denied entry changes neither."""

from decimal import Decimal

from onceward_schemas.message import plain
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason
from onceward_schemas.signal import Signal
from onceward_schemas.venue import Margin
from onceward_services.book.decide.context import Deny, Plan, ReadRequest, Wait
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.state import SignalState


def wish_of(policy: Policy, signal: Signal | None = None) -> Margin | None:
    leverage = (signal and signal.leverage) or policy.leverage
    return Margin(leverage=leverage, mode=policy.margin_mode) if leverage or policy.margin_mode else None


def isolated_leverage(plan: Plan, signal_state: SignalState) -> Decimal | None:
    """What the entry will have: zero on cross margin. None: it has been asked for. Raises `Deny`."""
    context = plan.context
    if (wish := wish_of(context.policy, signal_state.signal)) is None:
        if (leverage := context.readings.isolated_leverage(signal_state.symbol)) is None:
            plan.reads.append((ReadRequest.LEVERAGE, signal_state.symbol))
        return leverage
    if not context.sets_margin:
        raise Deny(Reason.UNSUPPORTED, f"{wish} cannot be set on this venue. Leave out `leverage` and `margin_mode`.")
    if wish.leverage and (most := context.policy.max_leverage) and wish.leverage > most:
        raise Deny(Reason.MAX_LEVERAGE, f"It asks for {plain(wish.leverage)}x; the limit is {plain(most)}x.")
    if (check := context.readings.margin_check(signal_state.id)) is None:
        plan.reads.append((ReadRequest.MARGIN, signal_state.id))
        return None
    is_isolated = (wish.mode or check.margin.mode) == "isolated"
    return (wish.leverage or check.margin.leverage or ZERO) if is_isolated else ZERO


def see_to_margin(plan: Plan, signal_state: SignalState) -> None:
    """Returns once the venue has shown what the entry asks for. Raises `Wait` until then, or `Deny`."""
    readings = plan.context.readings
    if readings.is_setting_margin:
        raise Wait(Reason.VENUE_UNREACHABLE, "The account's leverage or margin mode was still being set.")
    wish, check = wish_of(plan.context.policy, signal_state.signal), readings.margin_check(signal_state.id)
    if wish is None or (check and check.margin.meets(wish)):
        return
    if check and check.obstacle:
        detail = f"It asks for {wish}, and {signal_state.signal.symbol} has {check.margin}. {check.obstacle}"
        raise Deny(Reason.MARGIN_NOT_SET, detail)
    plan.reads.append((ReadRequest.NEW_MARGIN, signal_state.id))
    raise Wait(Reason.VENUE_UNREACHABLE, f"The venue could not be asked for {wish}.")
