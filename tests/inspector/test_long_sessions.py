"""Finding sessions among many, and what the page shows and changes of those that last. In Chromium."""

import functools
from decimal import Decimal

from playwright.sync_api import expect

from agent_workflows._inspector import listing
from agent_workflows.durable import SessionStatus
from agent_workflows.testing import ManualClock
from tests.inspector import long_flows
from tests.inspector.flows import MARKUP
from tests.inspector.long_flows import DAY, Claim, claims


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def file_claims(inspector, *customers):
    for number, customer in enumerate(customers):
        inspector.run_until_rest(claims, Claim(customer, Decimal("900.10")), f"c-{number}")


def approve(page):
    page.get_by_label("Yes").check()
    button(page, "Send answer").click()


def test_sessions_are_found_by_attribute_a_page_at_a_time(page, serve, check, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 3)
    monkeypatch.setattr(listing, "SEARCHED_AT_ONCE", 4)
    inspector = serve(claims)
    file_claims(inspector, "1042", MARKUP, "1042", "1042", "Acme, Inc.", "1042", "other")
    page.goto(inspector.url())
    names, search = page.locator("#sessions strong"), page.get_by_label("Search sessions")
    expect(names).to_have_text(["c-6", "c-5", "c-4"])
    button(page, "Older →").click()
    expect(names).to_have_text(["c-3", "c-2", "c-1"])
    expect(page.get_by_role("link", name="c-1")).to_contain_text(f"customer={MARKUP}")
    check(page)

    search.fill("customer=1042")
    expect(names).to_have_text(["c-5", "c-3", "c-2"])
    expect(button(page, "paused 4")).to_be_visible()
    button(page, "Older →").click()
    expect(names).to_have_text(["c-0"])
    expect(button(page, "Older →")).to_be_disabled()
    button(page, "← Newer").click()
    expect(names).to_have_text(["c-5", "c-3", "c-2"])
    for text, found in [('customer = "Acme, Inc."', "c-4"), ("c-0", "c-0")]:
        search.fill(text)
        expect(names).to_have_text([found])
    search.fill("=1")
    expect(page.get_by_text("as name=value")).to_be_visible()
    search.fill("-1")
    expect(page.get_by_text("Go on to older ones")).to_be_visible()
    button(page, "Older →").click()
    expect(names).to_have_text(["c-1"])


def test_a_poll_neither_counts_nor_searches_through_sessions_once_they_are_many(page, serve):
    inspector, counted = serve(claims), []
    file_claims(inspector, "a")
    many = {each.value: 0 for each in SessionStatus} | {"paused": 100_000}
    page.route("**/api/counts?*", lambda route: route.fulfill(json=many))
    page.on("request", lambda request: "/api/counts" in request.url and counted.append(request))
    page.goto(inspector.url())
    expect(button(page, "paused 100,000")).to_be_visible()
    inspector.run_until_rest(claims, Claim("b", Decimal(1)), "later")
    expect(page.get_by_role("link", name="later")).to_be_visible()
    assert len(counted) == 1

    page.get_by_label("Search sessions").fill("later")
    names = page.locator("#sessions strong")
    expect(names).to_have_text(["later"])
    inspector.run_until_rest(claims, Claim("c", Decimal(1)), "later-still")
    names.click()  # which polls at once
    expect(page.locator("#sessions [aria-current]")).to_be_visible()
    expect(names).to_have_text(["later"])
    button(page, "Refresh").click()
    expect(names).to_have_text(["later", "later-still"])
    assert len(counted) == 2


def test_the_inbox_shows_deadlines_and_leads_to_the_request_and_its_timers(page, serve, check):
    inspector = serve(claims)
    file_claims(inspector, MARKUP, "acme")
    page.goto(inspector.url())
    button(page, "Inbox").click()
    rows = page.locator("#sessions a")
    expect(rows).to_contain_text(["c-0in 3 daysManager", "c-1in 3 daysManager"])
    rows.first.click()
    expect(page.get_by_role("region", name="Pending requests")).to_contain_text("in 3 days")
    expect(page.get_by_role("region", name="Timers")).to_contain_text(f"in 24 hoursreminderDeskRemind {MARKUP}")
    check(page)
    approve(page)
    expect(rows).to_contain_text(["c-1"])
    expect(rows).to_have_count(1)
    expect(page.get_by_role("region", name="Timers")).to_be_hidden()


def test_a_reminder_spoils_no_open_form_and_a_late_answer_is_told_why(page, serve, check):
    clock = ManualClock()
    inspector = serve(claims, clock=clock)
    file_claims(inspector, "in time", "late")
    tabs = [page, page.context.new_page()]
    for number, tab in enumerate(tabs):
        tab.goto(inspector.url(f"c-{number}"))
        expect(tab.get_by_role("form")).to_be_visible()
        tab.route("**/api/session?*", lambda route: route.abort())
        expect(tab.get_by_text("may be out of date")).to_be_visible()
    for tab, told in zip(tabs, ["Last output Paid", "your answer was not sent. Its deadline has passed."], strict=True):
        inspector.call(clock.advance, 2 * DAY)
        approve(tab)
        tab.unroute("**/api/session?*")
        expect(tab.get_by_text(told)).to_be_visible()
    expect(tab.get_by_role("status")).to_have_text("sleeping")
    expect(tab.get_by_role("img", name="Desk, sleeping")).to_be_visible()
    expect(tab.get_by_role("region", name="closed requests")).to_contain_text("timed outManager")
    check(tab)


def test_a_map_shows_its_progress_and_failed_items_and_then_the_handled_failure(page, serve, check):
    lines = long_flows.Lines()
    inspector = serve(lines.build)
    inspector.call(lines.hold)
    items = ["tea", f"bad {MARKUP}", "slow", *["jam"] * 60]
    inspector.call(functools.partial(inspector.environment.submit, lines.build(), "s-1", messages=[items]))
    page.goto(inspector.url("s-1"))
    maps = page.get_by_role("region", name="Maps")
    expect(maps).to_contain_text("61 of 63 finished1 failed")
    expect(maps.get_by_role("row").last).to_have_text(f"1bad {MARKUP}ValueError: No receipt for bad {MARKUP}")
    expect(page.get_by_role("img", name="Check, running")).to_be_visible()
    check(page, "-running")

    inspector.call(lines.gate.set)
    expect(page.get_by_text("Last output Refused")).to_be_visible()
    expect(maps).to_be_hidden()
    handled = page.get_by_role("region", name="Handled failures").get_by_role("row")
    expect(handled).to_contain_text(["handled failureLines/Check[1]ValueError: No receipt", "handled failureLines"])
    check(page, "-handled")


def test_a_map_whose_items_wait_for_people_says_which_item_asks(page, serve):
    inspector = serve(long_flows.signed_lines)
    inspector.run_until_rest(long_flows.signed_lines, ["tea", "bad", "jam"], "s-1")
    page.goto(inspector.url("s-1"))
    maps = page.get_by_role("region", name="Maps")
    expect(maps).to_contain_text("0 of 3 finished2 waiting1 failed")
    expect(maps).to_contain_text("ValueError: No receipt for bad")
    approve(page.locator(".request", has_text="Lines.Sign[2] waits"))
    expect(maps).to_contain_text("1 of 3 finished1 waiting1 failed")


def test_an_older_session_shows_its_version_and_then_its_migration(page, serve, check):
    old = serve(claims)
    file_claims(old, "acme")
    old.stop()
    page.goto(serve(long_flows.claims_2).url("c-0"))
    expect(page.get_by_text("It is in version 1, and the code here is version 2.")).to_be_visible()
    approve(page)
    expect(page.get_by_text("Last output Paid")).to_be_visible()
    expect(page.locator("header")).to_contain_text("Claims, version 2")
    expect(page.get_by_role("img", name="Settle")).to_be_visible()
    page.get_by_role("option", name="Migrated from version 1 to 2.").click()
    expect(page.get_by_role("region", name="Checkpoint").get_by_role("row", name="version 1 2")).to_be_visible()
    check(page)


def test_an_edit_shows_its_difference_before_it_is_applied(page, serve, check):
    inspector = serve(claims)
    file_claims(inspector, MARKUP)
    head = inspector.call(inspector.environment.get_session, "c-0").head
    page.goto(inspector.url("c-0"))
    button(page, "Edit…").click()
    dialog = page.get_by_role("dialog")
    text, compare = dialog.get_by_label("New value"), button(dialog, "Show the difference")
    expect(text).to_be_enabled()
    whole = text.input_value()
    text.fill(whole.replace("900.10", "ninety"))
    compare.click()
    expect(dialog.get_by_role("alert")).to_contain_text("amount")
    expect(text).to_be_focused()
    for amount in ("9.10", "90.10"):
        text.fill(whole.replace("900.10", amount))
        expect(button(dialog, "Apply")).to_be_hidden()
        compare.click()
        expect(dialog.locator("tbody tr")).to_have_text([f"shared_state.case.claim.amount900.10{amount}"])
    assert inspector.call(inspector.environment.get_session, "c-0").head == head
    dialog.get_by_label("Note").fill(f"A typo {MARKUP}")
    check(page, "-difference")

    button(dialog, "Apply").click()
    expect(page.get_by_role("option", name=f"Edited shared_state.case.claim: A typo {MARKUP}")).to_be_visible()
    check(page, "-applied")
    approve(page)
    expect(page.get_by_text("Last output Paid Decimal('90.10') to 9007199254740993")).to_be_visible()


def test_an_edit_is_refused_if_the_session_has_moved_on_since_its_difference_was_shown(page, serve):
    clock = ManualClock()
    inspector = serve(claims, clock=clock)
    file_claims(inspector, "acme")
    page.goto(inspector.url("c-0"))
    button(page, "Edit…").click()
    page.get_by_label("New value").fill('{"amount": "1"}')
    button(page, "Show the difference").click()
    expect(button(page, "Apply")).to_be_visible()
    inspector.call(clock.advance, DAY)
    head = inspector.call(inspector.environment.get_session, "c-0").head
    button(page, "Apply").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has moved on")
    assert inspector.call(inspector.environment.get_session, "c-0").head == head
