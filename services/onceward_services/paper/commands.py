"""The bodies that the control API takes."""

from decimal import Decimal
from typing import Annotated, Self

from pydantic import Field, model_validator

from onceward_services.paper.faults import Model
from onceward_services.paper.markets import MAX_LEVERAGE
from onceward_services.paper.records import Kind, OrderRequest, PositionSide, Side, VenueKind
from onceward_services.paper.settlement import FUNDING_RATE

Amount = Annotated[Decimal, Field(gt=0, max_digits=20)]
Rate = Annotated[Decimal, Field(ge=Decimal("-0.05"), le=Decimal("0.05"), max_digits=20)]


class SetPrice(Model):
    symbol: str
    price: Amount


class ChargeFunding(Model):
    """Longs pay `rate` of their worth, and shorts receive it."""

    rate: Rate = FUNDING_RATE


class SetMoving(Model):
    moving: bool


class SetAccount(Model):
    """What is left out stays as it is."""

    account: str = Field(min_length=1)
    secret: str | None = Field(default=None, min_length=1)
    balance: Decimal | None = Field(default=None, ge=0, max_digits=20)
    hedge: bool | None = None
    kind: VenueKind | None = None
    can_withdraw: bool | None = None
    fee_in_bnb: bool | None = None
    maker_fee: Rate | None = None
    taker_fee: Rate | None = None
    early_stops: bool | None = None
    leverage: Decimal | None = Field(default=None, ge=1, le=MAX_LEVERAGE, max_digits=20)
    isolated: bool | None = None
    portfolio_margin: bool | None = None
    holdings: dict[str, Annotated[Decimal, Field(ge=0, max_digits=20)]] | None = None


class AddKey(Model):
    account: str = Field(min_length=1)
    key: str = Field(min_length=1)


class ChangeMarket(Model):
    """What is left out stays as it is."""

    symbol: str
    step: Amount | None = None
    tick: Amount | None = None
    min_quantity: Amount | None = None
    max_quantity: Amount | None = None
    min_notional: Amount | None = None
    listed: bool | None = None
    halted: bool | None = None
    oco_allowed: bool | None = None
    band_down: Decimal | None = Field(default=None, gt=0, le=1, max_digits=20)
    band_up: Decimal | None = Field(default=None, ge=1, max_digits=20)


class ManualOrder(Model):
    """An order from the customer's own hand. `price` is a limit's price, or a conditional order's trigger."""

    account: str = Field(min_length=1)
    symbol: str
    side: Side
    quantity: Amount
    kind: Kind = "market"
    price: Amount | None = None
    reduce_only: bool = False
    position_side: PositionSide = "both"
    client_id: str = ""

    @model_validator(mode="after")
    def _has_price_if_needed(self) -> Self:
        if (self.kind == "market") != (self.price is None):
            raise ValueError("a market order takes no price, and every other kind needs one")
        return self

    def requested(self) -> OrderRequest:
        return OrderRequest(
            **self.model_dump(exclude={"account", "price"}),
            price=self.price if self.kind == "limit" else None,
            trigger_price=None if self.kind == "limit" else self.price,
            origin="manual",
        )


class ManualCancel(Model):
    account: str
    client_id: str


class Amend(Model):
    """What is left out stays as it is."""

    account: str
    client_id: str
    quantity: Amount | None = None
    trigger_price: Amount | None = None


class FillResting(Model):
    account: str
    client_id: str
    quantity: Amount | None = None


class Trigger(Model):
    account: str
    client_id: str
    quantity: Amount | None = None
    rests: bool = False


class Liquidate(Model):
    account: str
    symbol: str
