"""The page, in Chromium."""

import functools
import itertools
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.inspector import flows


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def executor(page, name):
    return page.get_by_role("img", name=name, exact=True)


def send(page, text, port="Person"):
    form = page.get_by_role("form", name=f"Answer {port}")
    form.get_by_label("Answer").fill(text)
    button(form, "Send answer").click()


def test_a_running_executor_is_lit_then_fails_and_is_retried_alone(page, serve):
    bank = flows.Bank(down=True)
    inspector = serve(bank.build)
    inspector.call(bank.hold)
    inspector.call(functools.partial(inspector.environment.submit, bank.build(), "order-1", messages=["order-1"]))
    page.goto(inspector.url("order-1"))
    expect(executor(page, "Charge, running")).to_be_visible()
    expect(executor(page, "Reserve")).to_be_visible()

    inspector.call(bank.held.set)
    expect(executor(page, "Charge, failed")).to_be_visible()
    expect(page.get_by_text("ConnectionError: The bank is down for order-1", exact=True)).to_be_visible()
    page.get_by_text("Traceback", exact=True).click()
    expect(page.locator("pre")).to_contain_text("flows.py")

    bank.down = False
    button(page, "Retry…").click()
    button(page.get_by_role("dialog"), "Retry").click()
    expect(page.get_by_text("Last output Charge done")).to_be_visible()
    expect(executor(page, "Charge")).to_be_visible()
    assert sorted(bank.calls) == ["Charge", "Charge", "Reserve"]


def test_cancelling_asks_first_and_enter_or_escape_declines(page, serve):
    inspector, posts = serve(flows.interview), []
    inspector.run_until_rest(flows.interview, "Name?", "talk")
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    page.goto(inspector.url("talk"))
    for key in ("Enter", "Escape"):
        button(page, "Cancel session…").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_be_hidden()
    button(page, "Cancel session…").click()
    assert inspector.status("talk") == "paused"
    button(page.get_by_role("dialog"), "Cancel session").click()
    expect(page.get_by_role("status")).to_have_text("cancelled")
    expect(page.get_by_role("form")).to_have_count(0)
    assert len(posts) == 1


def test_a_form_follows_the_type_keeps_every_digit_and_survives_a_mistake(page, serve):
    inspector = serve(flows.transfer)
    inspector.run_until_rest(flows.transfer, "Where to?", "transfer")
    page.goto(inspector.url("transfer"))
    form = page.get_by_role("form")
    form.get_by_label("account").fill("9007199254740993")
    form.get_by_label("amount").fill("ten")
    form.get_by_label("speed").select_option("fast")
    form.get_by_label("No", exact=True).check()
    form.get_by_label("tags").fill("[rent")
    button(form, "Send answer").click()
    expect(form.get_by_role("alert")).to_contain_text("tags is not valid JSON")
    form.get_by_label("tags").fill('["rent"]')
    button(form, "Send answer").click()
    expect(form.get_by_label("amount")).to_have_accessible_description(re.compile("decimal", re.IGNORECASE))
    form.get_by_label("amount").fill("10.10")
    button(form, "Send answer").click()
    expect(page.locator("article .notice")).to_have_text(
        "Last output Transfer(account=9007199254740993, amount=Decimal('10.10'), speed=<Speed.FAST: 'fast'>, "
        "urgent=False, tags=['rent'], note=None)"
    )
    button(page, "State").click()
    expect(page.get_by_role("group", name="Contents")).to_contain_text("account: 9007199254740993")


def test_answering_one_request_keeps_what_was_typed_for_another(page, serve):
    inspector = serve(flows.two_questions)
    inspector.run_until_rest(flows.two_questions, "Well?", "two")
    page.goto(inspector.url("two"))
    second = page.get_by_role("form", name="Answer Second")
    second.get_by_label("Answer").fill("half a thought")
    send(page, "yes", "First")
    expect(page.get_by_role("option", name="step 2, waits for Second, head")).to_be_visible()
    expect(second.get_by_label("Answer")).to_have_value("half a thought")
    button(second, "Send answer").click()
    expect(page.get_by_role("status")).to_have_text("idle")


def test_an_old_tab_can_answer_a_question_that_is_still_open_and_no_other(page, serve):
    inspector = serve(flows.two_questions)
    inspector.run_until_rest(flows.two_questions, "Well?", "two")
    page.goto(inspector.url("two"))
    expect(page.get_by_role("form")).to_have_count(2)
    page.route("**/api/session?*", lambda route: route.abort())
    expect(page.get_by_text("may be out of date")).to_be_visible()
    other = page.context.new_page()
    other.goto(inspector.url("two"))
    send(other, "yes", "First")
    expect(other.get_by_role("option", name="step 2, waits for Second, head")).to_be_visible()
    send(page, "late", "First")
    expect(page.get_by_text('your answer was not sent. Another answer came first, and stands: "yes"')).to_be_visible()
    assert inspector.status("two") == "paused"
    send(page, "in time", "Second")
    expect(other.get_by_role("status")).to_have_text("idle")


def test_markup_in_ids_names_and_data_stays_text(page, serve):
    text = '<img src="x"><b>&amp;#'
    build = functools.partial(flows.interview, text, text)
    inspector = serve(build, all_owners=True)
    inspector.run_until_rest(build, text, text, owner=text)
    page.goto(inspector.url())
    page.get_by_role("link", name=text).click()
    expect(page.get_by_role("heading", name=text)).to_be_visible()
    expect(executor(page, text)).to_be_visible()
    expect(page.locator(".label")).to_have_text(text)
    for tab in ("Changes", "State", "Messages", "Events"):
        button(page, tab).click()
        expect(page.get_by_role("group", name="Contents")).to_contain_text(text)
        expect(page.locator("b, img[src=x]")).to_have_count(0)


def test_the_token_leaves_the_address_survives_a_reload_and_is_asked_for(page, serve):
    inspector = serve(flows.interview)
    inspector.run_until_rest(flows.interview, "Name?", "a b")
    page.goto(inspector.address)
    expect(page.get_by_role("alert")).to_contain_text("The token is missing or wrong")
    page.goto(inspector.url(quote("a b")))
    expect(page.get_by_role("heading", name="a b")).to_be_visible()
    assert "secret" not in page.url
    page.reload()
    expect(page.get_by_role("heading", name="a b")).to_be_visible()


def test_without_the_code_the_page_shows_what_is_stored_and_says_what_the_rest_needs(page, serve):
    serve(flows.nested).run_until_rest(flows.nested, "Name?", "talk")
    page.goto(serve().url("talk"))
    expect(page.get_by_text("The code of workflow 'Nested' is not loaded")).to_be_visible()
    expect(executor(page, "In/ner › Person, waiting")).to_be_visible()  # noqa: RUF001
    expect(page.get_by_role("region", name="Pending requests")).to_contain_text("Name?")
    expect(page.locator(".changes")).to_contain_text("requests")
    expect(button(page, "Restore…")).to_be_disabled()
    button(page, "Cancel session…").click()
    button(page.get_by_role("dialog"), "Cancel session").click()
    expect(page.get_by_role("status")).to_have_text("cancelled")


def test_sessions_are_found_by_status_and_by_search(page, serve):
    bank = flows.Bank(down=True)
    inspector = serve(flows.interview, bank.build)
    for build, session_id in [(flows.interview, "talk-1"), (flows.interview, "talk-2"), (bank.build, "order")]:
        inspector.run_until_rest(build, "text", session_id)
    page.goto(inspector.url())
    names = page.locator("#sessions strong")
    expect(names).to_have_text(["order", "talk-2", "talk-1"])
    button(page, "paused 2").click()
    expect(names).to_have_text(["talk-2", "talk-1"])
    page.get_by_label("Search sessions").fill("K-1")
    expect(names).to_have_text(["talk-1"])


@pytest.mark.parametrize("size", [50, pytest.param(500, marks=pytest.mark.slow)])
def test_a_large_graph_has_no_overlaps_and_brings_the_waiting_executor_into_sight(page, serve, size):
    build = functools.partial(flows.pipeline, size)
    inspector = serve(build)
    inspector.run_until_rest(build, "text", "large")
    page.goto(inspector.url("large"))
    expect(executor(page, "SignOff, waiting")).to_be_in_viewport()
    boxes = page.locator(".node rect").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")
    assert len(boxes) == size
    assert round(min(box["height"] for box in boxes)) >= 30
    for a, b in itertools.combinations(boxes, 2):
        assert a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]


@pytest.mark.parametrize("length", [300, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_long_history_is_walked_by_keyboard_and_holds_only_the_rows_in_sight(page, serve, length):
    inspector = serve(flows.countdown)
    inspector.run_until_rest(flows.countdown, length, "long")
    page.goto(inspector.url("long"))
    expect(page.get_by_role("region", name="History")).to_contain_text(f"{length:,} checkpoints")
    rows = page.get_by_role("listbox")
    rows.press("End")
    rows.press("ArrowUp")
    expect(page.get_by_role("heading", name="After step 1", exact=True)).to_be_visible()
    expect(page.locator(".changes .after").first).to_have_text(str(length - 2))
    page.get_by_label("Go to step").fill("150")
    page.keyboard.press("Enter")
    expect(rows.get_by_role("option", name="step 150, next: Count", selected=True)).to_be_in_viewport()
    assert rows.get_by_role("option").count() < 40

    button(page, "Mark").click()
    rows.press("Home")
    expect(page.locator(".changes .after")).to_have_text(["0"])
    expect(page.locator(".changes .before").first).to_have_text(str(length - 151))
