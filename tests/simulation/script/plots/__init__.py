"""Hazards that chance alone almost never lines up. A seed may begin with one, and draws its details."""

from tests.simulation.script.plots import absences, beside, limits, unseen

ROUND = 200
IN_A_ROUND = {
    unseen.outrun_a_snapshot: 7,
    unseen.close_after_a_stop: 6,
    unseen.lose_a_close: 6,
    unseen.lose_an_entry: 4,
    unseen.find_an_entry_late: 4,
    unseen.meddle_with_a_resting_entry: 8,
    beside.lose_every_stop: 10,
    beside.pass_target_and_stop_overnight: 6,
    beside.edit_a_standing_stop: 4,
    absences.switch_off: 7,
    absences.lose_the_reconciler: 3,
    absences.give_a_strangers_key: 3,
    absences.repost_what_is_forgotten: 2,
    absences.unlist_the_symbol: 2,
    absences.lose_the_dedup_table: 4,
    limits.shrink_the_largest_order: 4,
    limits.trade_on_thin_margin: 3,
    limits.take_every_slot: 6,
    limits.narrow_the_price_band: 6,
    limits.step_the_clock_under_a_resting_entry: 2,
    limits.crowd_the_rate_limit: 1,
    absences.shut_down_over_a_resting_entry: 2,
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
