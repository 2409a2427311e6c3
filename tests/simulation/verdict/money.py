"""Profit, fees and funding, by the drill's rules."""

from onceward_services.tools.drill.money import TradedLot, wrong_figures
from tests.simulation.world import COINS


def in_the_end(history):
    lots = [TradedLot(history.result(lot.signal), lot.fills) for lot in history.lots.values() if lot.filled]
    coins = dict.fromkeys(("SOLUSDT", "ETHUSDT"), COINS) if history.traits.spot else {}
    funding = sum(history.published.funding[history.name])
    yield from (f"money: {history.name} {fault}" for fault in wrong_figures(history.ledger, lots, funding, coins))
