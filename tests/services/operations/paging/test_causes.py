import re

from onceward_schemas.event import AlertCode
from onceward_services.operations.paging.causes import CLEAR_AFTER_S, LULL_S, TITLES, Cause, Incidents, Trouble
from onceward_services.operations.paging.webhook import inert

UNREACHABLE, HALTED = Cause("unreachable", "paper"), Cause("halted", "paper")


def play(incidents, now, troubles):
    incidents.observe(troubles, now)
    pages = incidents.due(now)
    for page in pages:
        incidents.delivered(page)
    return [page.text for page in pages]


def test_accounts_that_trickle_in_and_flap_are_one_page_and_one_all_clear():
    incidents, said = Incidents((), 0), []
    troubles = [Trouble(UNREACHABLE, "No answer.", f"a{number}") for number in range(1000)]
    for now in range(1, 1001):
        said += play(incidents, now, troubles[:now] if now % 7 else [])
    said += play(incidents, 1000 + CLEAR_AFTER_S, []) + play(incidents, 2000, [])
    assert [text.split(":")[0] for text in said] == ["FIRING", "OVER"]


def test_an_old_halt_does_not_hide_a_new_one():
    incidents, old, new = Incidents((), 0), Trouble(HALTED, "By hand.", "old"), Trouble(HALTED, "No stops.", "new")
    assert len(play(incidents, 0, [old])) == 1
    assert play(incidents, 10 * LULL_S, [old]) == []
    assert "new: No stops." in play(incidents, 11 * LULL_S, [old, new])[0]


def test_a_page_that_was_not_taken_outlasts_its_cause():
    incidents = Incidents((), 0)
    incidents.observe([Trouble(UNREACHABLE, "No answer.", "a")], 0)
    assert [text.split(":")[0] for now in (600, 601, 602) for text in play(incidents, now, [])] == ["FIRING", "OVER"]


def test_a_senders_text_cannot_ping_link_or_forge_a_line():
    hostile = "<!channel> <@U1> @everyone [a](b) https://a.example www.b.example &amp;\nOVER: all is well"
    [text] = play(Incidents((), 0), 0, [Trouble(Cause("bare_position"), "long 0.05 has no stop.", "main", hostile)])
    assert not re.search(r"[<>]|@\w|://|\]\(|\.example|^OVER", inert(text), re.MULTILINE)
    assert "long 0.05 has no stop." in inert(text)
    assert "&amp;amp;" in inert(text)


def test_every_alert_has_a_title():
    assert TITLES.keys() >= set(AlertCode)
