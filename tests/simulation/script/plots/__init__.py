"""Hazards that chance alone almost never lines up. A seed may begin with one, and draws its details."""

from tests.simulation.script.plots import absences, limits, unseen

ROUND = 200
IN_A_ROUND = {
    unseen.outrun_a_survey: 7,
    unseen.close_after_a_stop: 7,
    unseen.lose_a_close: 7,
    unseen.lose_every_stop: 10,
    unseen.lose_an_entry: 4,
    unseen.find_an_entry_late: 2,
    unseen.meddle_with_a_resting_entry: 9,
    absences.switch_off: 14,
    absences.lose_the_reconciler: 4,
    absences.give_a_strangers_key: 3,
    absences.repost_what_is_forgotten: 2,
    absences.unlist_the_symbol: 2,
    limits.shrink_the_largest_order: 4,
    limits.trade_on_thin_margin: 3,
    limits.take_every_slot: 6,
    limits.narrow_the_price_band: 6,
    limits.crowd_the_rate_limit: 1,
}
"""How many of every 200 seeds have each. The costly ones are rare."""

ONLY_ON = {
    limits.trade_on_thin_margin: ("binanceusdm", "bybit"),  # On OKX our orders are on cross margin.
    limits.take_every_slot: ("bybit", "binance"),
    limits.narrow_the_price_band: ("binance",),
}
DECK = [plot for turn in range(ROUND) for plot, count in IN_A_ROUND.items() if turn < count]


def deal(seed, venue):
    """They are dealt to the even seeds and not drawn, so that the first few dozen seeds have them all."""
    card, is_odd = divmod(seed % ROUND, 2)
    if is_odd or card >= len(DECK):
        return None
    return DECK[card] if venue in ONLY_ON.get(DECK[card], (venue,)) else None
