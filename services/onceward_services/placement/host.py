"""What the objects that serve one account need from the owner of its partition."""

from collections.abc import Callable
from typing import Protocol

from onceward_infra.tasks import Tasks
from onceward_schemas.event import Evidence
from onceward_schemas.message import Millis
from onceward_services.book.model.state import Book
from onceward_services.placement.read_ahead import VenueReadAhead
from onceward_services.runtime.admission import AdmissionQueue
from onceward_services.venues.transport.endpoint import Endpoint


class PartitionHost(Protocol):
    prefix: str
    partition: int
    tasks: Tasks
    admission_at: Callable[[Endpoint], AdmissionQueue]
    read_ahead_at: Callable[[Endpoint], VenueReadAhead]

    @property
    def has_reconciler(self) -> bool: ...

    @property
    def takes_entries(self) -> bool: ...

    @property
    def closing_down(self) -> bool: ...

    def broker_ms(self) -> Millis | None: ...

    def book(self, account: str) -> Book: ...

    def post(self, account: str, evidence: Evidence, within_ms: int = 0) -> None:
        """Hand in what the venue has said of an order. It is journalled at once, or within so long."""

    def replan(self, account: str) -> None: ...
