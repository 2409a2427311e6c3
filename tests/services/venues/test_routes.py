"""Who gets the next place on an endpoint that is at its limit."""

import asyncio

from onceward_services.book.model.priority import Priority
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.routes import Route, RouteBudgets
from tests.simulation.scheduler import Process, Scheduler

ROUTE = Route("look-up", Limit(2, 1_000))


def served(*priorities):
    """The order in which readers that came 13 ms apart got their places, each by its number."""
    scheduler, order = Scheduler(), []
    budgets = RouteBudgets(lambda: 1, scheduler.wall_ms)

    async def read(number, priority):
        await asyncio.sleep(0.013 * number)
        await budgets.wait_for_room(ROUTE, priority)
        budgets.spend(ROUTE)
        order.append(number)

    process = Process(scheduler, "reader")
    tasks = [process.start(read(*each)) for each in enumerate(priorities)]
    scheduler.run(lambda: all(task.done() for task in tasks))
    return order


def test_reads_are_served_in_the_order_that_they_came():
    assert served(*[Priority.RESOLVE, Priority.SWEEP] * 5) == [*range(10)]


def test_what_a_close_waits_for_joins_no_queue_of_sweeps():
    assert served(*[Priority.SWEEP] * 9, Priority.CLOSE).index(9) <= 3
