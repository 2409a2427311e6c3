"""Many accounts with one trouble are one row."""

from onceward_infra.settings import Account, Settings
from onceward_schemas.event import Alert, Restricted
from onceward_services.gateway.model import overview
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.signs import Signs
from onceward_services.operations.views.status import status_view

NOW = 1_798_709_400_000


def test_a_cause_is_one_row_and_accounts_are_paged():
    names = [f"a{number:03}" for number in range(120)]
    settings = Settings(kafka={"partitions": 1}, accounts={name: Account(name=name, venue="paper") for name in names})
    fold = Fold(heard_at=NOW)
    for name in names:
        fold.book(name).synced = True
        fold.apply(name, Alert(code="clock_skew", detail="The clock is off."), NOW, 0)
    for name in names[-60:]:
        fold.apply(name, Restricted(reason="manage_only", detail=f"{name} was out of reach."), NOW, 0)
    status = status_view(settings, {0: fold}, ControlFeed(log=None), Signs(0, {}), NOW)

    shown = overview.overview(status)
    [alert], [stopped] = shown["alerts"]["rows"], shown["stopped"]["rows"]
    assert (alert["code"], alert["count"], alert["accounts"]) == ("clock_skew", 120, names[:5])
    assert (stopped["state"], stopped["count"]) == ("manage_only", 60)

    pages = [overview.accounts(status, settings, "", "", start) for start in (0, 50, 100)]
    assert [page["older"] for page in pages] == [50, 100, None]
    assert [row["account"] for page in pages for row in page["rows"]] == names[-60:] + names[:60]
