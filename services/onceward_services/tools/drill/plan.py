"""What a drill is asked to do."""

from dataclasses import dataclass

from onceward_services.tools.drill.venues import USDM, VENUES, Venue

BOT = "bot"
GROUP_SIZE = 3
HEDGE_EVERY = 4
OWNER_EVERY = 3
OWN_COINS = 1_000_000
"""On spot, of each coin."""

SHORT_POLICY = {"send_window_s": 2, "absent_after_s": 4, "request_timeout_s": 3, "sweep_every_s": 3}
FUNDING_POLICY = {"funding_every_s": 5}
"""So that a drill need not wait half an hour for its last funding."""
SHORT_SESSION = {"session_timeout_s": 3}


@dataclass(frozen=True, kw_only=True)
class DrillPlan:
    venue: str = USDM
    signals: int = 300
    accounts: int = 20
    rate: float = 10
    placements: int = 2
    reconcilers: int = 1
    dedups: int = 1
    brokers: int = 1
    kills: int = 3
    stops: int = 2
    broker_restarts: int = 1
    faulty_percent: float = 10
    seed: int = 1
    owner: bool = True
    short_timers: bool = False
    baseline: bool = False

    @property
    def profile(self) -> Venue:
        return VENUES[self.venue]

    @property
    def seconds(self) -> float:
        return self.signals / self.rate

    @property
    def instances(self) -> dict[str, int]:
        if self.baseline:
            return {BOT: 1}
        return {"placement": self.placements, "reconciler": self.reconcilers, "dedup": self.dedups}

    @property
    def group_of(self) -> dict[str, str]:
        """Every account, with its group."""
        return {f"a{number}": f"g{number // GROUP_SIZE}" for number in range(self.accounts)}

    @property
    def hedged(self) -> list[str]:
        return [] if self.baseline or not self.profile.hedges else list(self.group_of)[HEDGE_EVERY - 1 :: HEDGE_EVERY]

    @property
    def with_owner(self) -> list[str]:
        """The accounts that are also traded by hand. The baseline knows nothing of that."""
        return list(self.group_of)[::OWNER_EVERY] if self.owner and not self.baseline else []
