"""What an account can count on, in words, from its adapter's traits."""

from onceward_schemas.policy import Policy
from onceward_schemas.venue import Traits

ATTACHED = {
    "never": "sent straight after the fill",
    "market": "sent with a market entry, or straight after a limit entry's fill",
    "always": "sent with the entry",
}
EARLY = {
    "never": "sent before the fill where it has nothing else to sell, and otherwise straight after",
    "market": "sent with a market entry, and before a limit entry where it has nothing else to sell",
}


def guarantees(traits: Traits, policy: Policy) -> dict[str, str]:
    otherwise = "closed" if policy.on_unprotected == "close" else "kept, with an alert"
    stop = (ATTACHED | EARLY if traits.takes_early_stop else ATTACHED)[traits.attaches_stop]
    return {
        "once": "An entry whose outcome is unknown is never sent again.",
        "lost_reply": (
            "Found by client id where the venue shows one; otherwise inferred, if exactly one order fits."
            if traits.infers
            else "Found by client id."
        ),
        "absence": (
            "The venue enforces a deadline, so an order that never arrived ends as not_placed."
            if traits.enforces_deadline
            else "Never proven. An order that cannot be found stays unknown, and alerts, until `onceward resolve`."
        ),
        "refusal": (
            "Never certain. A refused order stays unknown too."
            if traits.infers
            else "Certain, for the venue's documented codes."
        ),
        "stop": (f"It is {stop}, and read back. A lot with none after {policy.protect_within_s:g} s is {otherwise}."),
        "exits": (
            "Long only. With no reduce-only, one sale is in doubt at a time, and only coins that we bought are sold."
            if traits.spot
            else "Reduce-only."
        ),
        "targets": "One, for the whole lot." if traits.one_target else "Several a lot.",
    }
