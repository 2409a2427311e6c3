from onceward_schemas import event as e
from onceward_schemas.control import Ban, Command
from onceward_services.cli.notices import notices
from onceward_services.cli.status import print_status
from onceward_services.operations.views.outages import OutagePeriod, ongoing, outage_views
from onceward_services.operations.views.restrictions import Change
from onceward_services.operations.views.services import SILENT_MS


def states(view):
    return [account.state for account in view.accounts]


def test_a_silent_or_departed_owner_never_looks_like_trading(script):
    script.write("b", e.Restricted(reason="halted", detail="Halted."))
    assert states(script.status()) == ["trading", "halted"]
    silent = script.status(later_ms=SILENT_MS)
    assert (states(silent), [account.stale for account in silent.accounts]) == (["no_owner", "halted"], [True, True])
    script.append(mark=e.Heartbeat(published=0, leaving=True))
    assert states(script.status()) == ["no_owner", "halted"]
    assert [
        view.until
        for view in outage_views(script.settings, ongoing(script.settings, {0: script.fold}, script.now), script.now)
    ] == [None]


def test_a_ban_shows_on_those_that_it_stops_until_it_ends(script):
    ban = {"endpoint": "paper", "since": script.now, "until": script.now + 9_000, "cause": "418"}
    bans = [Ban(account="b", **ban), Ban(egress="another address", **ban)]
    view = script.status(bans, later_ms=2_000)
    assert (states(view), [ban.left_s for ban in view.bans]) == (["trading", "unreachable"], [7, 7])
    assert not script.status(bans, later_ms=9_000).bans


def test_a_command_is_pending_for_those_that_have_not_obeyed(script):
    halt = Command(verb="halt", by="me", at=script.now)
    script.write("a", e.Commanded(command=halt, offset=4))
    assert [pending.accounts for pending in script.status(commands=[(4, halt)]).pending_commands] == [("b",)]


def test_an_account_with_lots_is_shown_although_the_config_has_lost_it(script):
    script.filled("forgotten", "s")
    view = script.status().accounts[-1]
    assert (view.account, view.stale, len(view.lots)) == ("forgotten", True, 1)


def test_a_thousand_accounts_fit_a_screen_or_two_and_the_worst_comes_first(new_script, capsys):
    script = new_script(*(f"a{number}" for number in range(1_000)))
    script.filled("a999", "oldest\x1b[2J")
    script.now += 4_000
    for number in range(1_000):
        script.filled(f"a{number}", "s")
        script.write(f"a{number}", e.Restricted(reason="manage_only", detail=f"After an outage of {number} s."))
    print_status(script.status())
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) < 40
    assert lines[2] == "Positions without a stop"
    assert (r"oldest\x1b[2J" in lines[3], "bare for 4.0 s" in lines[3]) == (True, True)
    assert "    To end it: onceward resume --all" in lines


def test_reports_with_one_cause_that_overlap_are_one_outage(script):
    def spell(account, cause, since, until):
        return OutagePeriod(account, e.OutageReport(cause=cause, detail="", since=since * 1000, until=until * 1000))

    spells = [
        spell("b", "venue_unreachable", 12, 25),
        spell("a", "venue_unreachable", 10, 20),
        spell("a", "owner_changed", 21, 22),
        spell("a", "venue_unreachable", 40, 41),
    ]
    views = outage_views(script.settings, spells, script.now)
    assert [(view.length_s, len(view.accounts)) for view in views] == [(15, 2), (1, 1), (1, 1)]


def test_many_restricted_accounts_are_one_notice():
    alert = e.Alert(code="manage_only", detail="")
    [line] = notices([Change(f"a{number}", alert) for number in range(1_000)])
    assert line.startswith("1,000 accounts are manage-only")
    assert "onceward resume --all" in line


def test_an_outage_report_from_before_format_3_keeps_its_orders_and_says_that_they_are_in_contracts(script):
    stop = e.Intent(client_id="new", lot="s", leg="stop", side="long", quantity=5, price=95, deadline=0)
    report = e.OutageReport(cause="banned", detail="", since=1, until=2, orders=[stop], cancels=["old"])
    [view] = outage_views(script.settings, [OutagePeriod("a", report)], script.now)
    texts = [repair.text for repair in view.accounts[0].repairs]
    assert texts == ["Sent a stop for long 5 contracts at 95.", "Sent a cancel for old."]
