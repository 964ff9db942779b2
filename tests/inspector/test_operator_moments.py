"""The moments at which an operator must not be misled, in Chromium."""

import functools

from playwright.sync_api import expect

from tests.inspector import flows
from tests.inspector.conftest import NARROW


def opened(page, inspector, build, input):
    inspector.run_until_rest(build, input, "s-1")
    page.goto(inspector.url("s-1"))


def send(scope):
    scope.get_by_role("button", name="Send answer").click()


def test_the_tab_that_lost_is_told_which_answer_won_until_it_dismisses_that(page, serve, check):
    inspector = serve(flows.approval)
    opened(page, inspector, flows.approval, "Pay 90?")
    page.get_by_label("No", exact=True).check()
    page.route("**/api/session?*", lambda route: route.abort())
    expect(page.get_by_text("may be out of date")).to_be_visible()
    winner = page.context.new_page()
    winner.goto(inspector.url("s-1"))
    winner.get_by_label("Yes").check()
    send(winner)
    expect(winner.get_by_text("Last output Paid")).to_be_visible()
    winner.close()

    send(page)
    page.unroute("**/api/session?*")
    expect(page.get_by_text("Last output Paid")).to_be_visible()
    expect(page.get_by_role("form")).to_have_count(0)
    refusal = page.get_by_text("your answer was not sent. Another answer came first, and stands: true")
    check(page)
    expect(refusal).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(refusal).to_be_hidden()


def test_a_question_is_answered_while_a_sibling_streams(page, serve, check):
    build = flows.question_beside_a_stream
    inspector = serve(build)
    inspector.call(functools.partial(inspector.environment.submit, build(), "s-1", messages=["Name?"]))
    page.goto(inspector.url("s-1"))
    page.get_by_role("form").get_by_label("Answer").fill("mine")
    expect(page.get_by_role("img", name="Chatter, running")).to_be_visible()
    check(page)
    with page.expect_response("**/api/respond?*") as response:
        send(page)
    assert response.value.status == 200
    expect(page.get_by_role("form")).to_have_count(0)


def test_an_approval_shows_the_conversation_that_led_to_it(page, serve, check):
    opened(page, serve(flows.refunds), flows.refunds, "Where is my order?")
    expect(page.get_by_role("group", name="Conversation").get_by_role("listitem")).to_have_text(
        [
            "userWhere is my order?",
            'clerk (assistant)Let me look that up.Calls find_order{"order": "A-1047"}',
            f"toolResult of find_orderA-1047: 2 teapots, 90.00, arrived broken {flows.MARKUP}",
            f"clerk (assistant)They arrived broken, so I will refund them. {flows.MARKUP}"
            'Wants to call refund{"amount": 90}',
        ]
    )
    check(page)
    page.get_by_label("Yes").check()
    send(page)
    expect(page.get_by_role("region", name="Outputs")).to_contain_text("You have your money back.")
    page.get_by_role("button", name="Conversations").click()
    expect(page.get_by_role("group", name="Contents")).to_contain_text("Result of refundrefunded")


def test_a_mistake_in_a_form_is_told_at_its_field_which_gets_the_focus(page, serve, check):
    inspector = serve(flows.payout)
    opened(page, inspector, flows.payout, "To whom?")
    form = page.get_by_role("form")
    for label, complaint, text in [
        ("name", "name is required.", "payee-a"),
        ("share", "share is required.", "1,5"),
        ("share", "share must be a whole number.", "900"),
        ("reference", "reference is required.", "  "),
        ("reference", "reference is required.", "rent"),
    ]:
        send(form)
        expect(form.get_by_label(label)).to_be_focused()
        expect(form.get_by_label(label)).to_have_accessible_description(complaint)
        form.get_by_label(label).fill(text)
    send(form)
    expect(form.get_by_role("alert")).to_contain_text("100")
    expect(form.get_by_role("alert")).to_be_in_viewport()
    expect(form.get_by_label("share")).to_be_focused()
    assert inspector.status("s-1") == "paused"
    check(page)


def test_a_finished_session_shows_all_its_outputs_whole(page, serve, check):
    opened(page, serve(flows.report), flows.report, 40)
    lines = [f"line {number} {flows.MARKUP}" for number in range(39, 0, -1)]
    expect(page.get_by_role("region", name="Outputs").locator(".said")).to_have_text([flows.LONG_TEXT, *lines])
    check(page)


def test_a_failed_fan_out_shows_which_executors_failed_without_the_code(page, serve, check):
    serve(flows.two_of_three_fail).run_until_rest(flows.two_of_three_fail, "order", "s-1")
    page.goto(serve().url("s-1"))
    expect(page.get_by_text("is not loaded")).to_be_visible()
    for name in ("Bank, failed", "Mail, failed", "Stock"):
        expect(page.get_by_role("img", name=name, exact=True)).to_be_visible()
    check(page)


def test_a_session_stranded_at_a_barrier_shows_what_arrived_and_what_is_missing(page, serve, check):
    opened(page, serve(flows.stranded), flows.stranded, flows.MARKUP)
    expect(page.get_by_role("status")).to_have_text("stranded")
    expect(page.get_by_role("link", name="s-1")).to_contain_text("stranded")
    expect(page.locator("article .notice").first).to_contain_text(
        f"Missing: MedicalArrived:Legal: 1 item0: {flows.MARKUP}"
    )
    for name in ("Decide, stranded", "Medical, missing"):
        expect(page.get_by_role("img", name=name)).to_be_visible()
    expect(page.get_by_role("option", name="stranded before Decide")).to_be_visible()
    check(page)


def test_a_session_is_a_few_keys_away_fills_a_narrow_window_and_opens_in_a_new_tab(page, serve, check):
    inspector = serve(flows.interview)
    for number in range(8):
        inspector.run_until_rest(flows.interview, "Name?", f"talk-{number}")
    page.goto(inspector.url())
    expect(page.get_by_role("link")).to_have_count(8)
    expect(page.locator("#sessions [tabindex='0']")).to_have_count(1)
    page.keyboard.press("/")
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("link", name="talk-7")).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="talk-6")).to_be_visible()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Cancel session…")).to_be_focused()

    tab = page.context.new_page()
    tab.goto(inspector.address + page.get_by_role("link", name="talk-2").get_attribute("href"))
    expect(tab.get_by_role("form")).to_be_visible()
    tab.close()

    page.set_viewport_size(NARROW)
    page.keyboard.type("/k-3\n")
    expect(page.get_by_role("heading", name="talk-3")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Send answer")).to_be_in_viewport()
    check(page)
    page.get_by_role("link", name="All sessions").click()
    expect(page.get_by_role("link", name="talk-3")).to_be_in_viewport()
