"""The rules that an account trades by: `[policy]` in the config."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from onceward_schemas.signal import Level
from onceward_schemas.values import MAX_LEVERAGE

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


Positive = Annotated[Decimal, Field(gt=0)]
Leverage = Annotated[Decimal, Field(ge=1, le=MAX_LEVERAGE)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Policy(Section):
    dedup_window_s: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 30
    max_signal_age_s: Seconds = 60
    request_timeout_s: Seconds = 10
    send_window_s: Annotated[float, Field(gt=0, le=60)] = 5
    absent_after_s: Seconds = 15
    protect_within_s: Seconds = 10
    sweep_every_s: Seconds = 15
    funding_every_s: Seconds = 1800
    manage_only_after_s: Seconds = 300
    default_stop_loss: Level | None = None
    on_unprotected: Literal["close", "alert"] = "close"
    break_even: bool = False
    exclusive: bool = False
    """Nothing else trades the account, so no position is read before an entry."""
    size_multiplier: Positive = Decimal(1)
    size_multipliers: dict[str, Annotated[Decimal, Field(ge=0)]] = {}
    """By strategy, without regard to case."""
    leverage: Leverage | None = None
    margin_mode: Literal["cross", "isolated"] | None = None
    max_leverage: Leverage | None = None
    max_price_move_percent: Positive | None = None
    allowed_symbols: tuple[str, ...] | None = None
    max_order_notional: Positive | None = None
    max_position_notional: Positive | None = None
    max_open_lots: Annotated[int, Field(ge=1)] | None = None
    max_entries_per_minute: Annotated[int, Field(ge=1)] | None = None
    max_daily_loss: Positive | None = None

    def multiplier_for(self, strategy: str | None) -> Decimal:
        return self.size_multipliers.get((strategy or "").casefold(), self.size_multiplier)
