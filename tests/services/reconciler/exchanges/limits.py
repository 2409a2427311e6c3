from onceward_services.venues.generic import vetted, wire
from onceward_services.venues.transport.budget import Limit


def lift_limits(monkeypatch):
    """For tests that sweep far more often than a venue allows."""
    monkeypatch.setattr(vetted, "limit_of", lambda client: Limit(100_000, wire.WINDOW_MS))
    monkeypatch.setattr(vetted, "_adapter", vetted._adapter.__wrapped__)
