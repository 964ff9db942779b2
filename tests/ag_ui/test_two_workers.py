"""The official client against two processes: Uvicorn on asyncio, and Hypercorn on trio."""

import json
import socket
import time

import pytest

from tests.ag_ui import flows
from tests.ag_ui.browser import workers
from tests.ag_ui.runs import CANCEL, NO, YES, payments, said, unique, user


@pytest.fixture(scope="module")
def both(browser, directory):
    with workers(f"sqlite:///{directory}/runs.db", directory) as started:
        yield started


@pytest.fixture
def a(both):
    return both[0]


@pytest.fixture
def b(both):
    return both[1]


def pause_here_and_resume_there(browser, here, there):
    tab, item = browser.tab("expense"), unique()
    pause = tab.run(here, item)
    assert pause.interrupts[0]["message"] == f"Pay {item}?"
    old = tab.duplicate()
    done = tab.run(there, **pause.answer({"approved": True, "account": "travel"}))
    assert (done.ending, done.text, tab.pending) == ("success", f"paid {item}", [])
    assert done.all("CUSTOM") == [{"type": "CUSTOM", "name": "workflow_output", "value": done.last["result"]}]
    assert done.last["result"] == {"item": item, "account": "travel"}
    repeat = old.run(here, **pause.answer({"account": "travel", "approved": True}))
    assert (repeat.events[1:-1], old.messages, payments(item)) == (done.events[1:-1], tab.messages, 1)


def test_a_pause_resumes_on_the_other_worker_and_a_later_repeat_replays(browser, a, b):
    pause_here_and_resume_there(browser, a, b)
    pause_here_and_resume_there(browser, b, a)


def test_a_pause_resumes_on_the_other_worker_on_temporal(browser, temporal_url, directory):
    with workers(temporal_url, directory, ["uvicorn", "hypercorn-asyncio"]) as (a, b):
        pause_here_and_resume_there(browser, a, b)


@pytest.mark.parametrize("pinned", [True, False], ids=["with checkpoint id", "without"])
@pytest.mark.parametrize("threads", [10, pytest.param(50, marks=pytest.mark.slow)])
def test_each_double_click_pays_once(browser, a, b, pinned, threads):
    tabs = {unique(): browser.tab("expense") for _ in range(threads)}
    pauses = browser.together(*(tab.prepare(a, item) for item, tab in tabs.items()))
    clicks = [
        tab.duplicate().prepare(worker, **pause.answer(YES, pinned=pinned))
        for tab, pause in zip(tabs.values(), pauses, strict=True)
        for worker in (a, b)
    ]
    streams = browser.together(*clicks)
    assert [(each.ending, each.text) for each in streams] == [
        ("success", f"paid {item}") for item in tabs for _ in "ab"
    ]
    assert [payments(item) for item in tabs] == [1] * threads


def test_of_two_different_answers_at_once_exactly_one_stands(browser, a, b):
    for item in (unique() for _ in range(10)):
        tab = browser.tab("expense")
        pause = tab.run(a, item)
        yes, no = browser.together(tab.prepare(a, **pause.answer(YES)), tab.duplicate().prepare(b, **pause.answer(NO)))
        assert sorted([yes.ending, no.ending]) == ["WORKFLOW_RESUME_INVALID", "success"]
        assert payments(item) == (yes.ending == "success")


def test_a_first_message_that_is_sent_twice_starts_one_run(browser, a, b):
    tab = browser.tab("expense")
    tab.messages = [user(unique())]
    first, second = browser.together(tab.prepare(a), tab.duplicate().prepare(b))
    assert first.interrupts == second.interrupts


@pytest.mark.parametrize("pinned", [True, False])
def test_an_old_tab_cannot_approve_what_was_rejected(browser, a, b, pinned):
    tab, item = browser.tab("expense"), unique()
    pause, old = tab.run(a, item), tab.duplicate()
    assert tab.run(a, **pause.answer(NO)).text == f"rejected {item}"
    assert old.run(b, **pause.answer(YES, pinned=pinned)).ending == "WORKFLOW_RESUME_INVALID"
    assert payments(item) == 0


@pytest.mark.parametrize("answers", [(CANCEL, CANCEL), ("yes", CANCEL)], ids=["all", "one of two"])
def test_cancelling_ends_the_run_and_the_thread_starts_again(browser, a, b, answers):
    tab = browser.tab("pair")
    pause, old = tab.run(a, "one"), tab.duplicate()
    cancelled = tab.run(b, **pause.answer(*answers))
    assert (cancelled.ending, cancelled.text, cancelled.all("STEP_STARTED")) == ("cancelled", "", [])
    assert tab.reloaded().run(a).ending == "cancelled"
    second = tab.run(a, "two")
    assert old.duplicate().run(a, **pause.answer(*answers)).ending == "cancelled"
    assert old.run(b, **pause.answer("x", "y", pinned=False)).ending == "WORKFLOW_RESUME_INVALID"
    assert tab.run(b, **second.answer("x", "y", pinned=False)).text == "heard xheard y"


def test_a_retry_after_a_disconnect_during_the_payment_joins_it(browser, a, b):
    tab, item = browser.tab("expense"), unique("slow")
    pause = tab.run(a, item)
    tab.leave(b, {"type": "STEP_STARTED", "stepName": "desk"}, **pause.answer(YES))
    when = {"event": {"type": "STEP_STARTED", "stepName": "desk"}, "touch": str(flows.shared_file(item))}
    assert tab.run(a, when=when, **pause.answer(YES)).text == f"paid {item}"
    assert payments(item) == 1


def test_a_reload_with_the_thread_id_alone_gives_the_messages_and_an_interrupt_that_works(browser, a, b):
    tab, item = browser.tab("expense"), unique()
    pause = tab.run(a, item)
    for worker in (a, b):
        fresh = tab.reloaded()
        loaded = fresh.run(worker)
        assert (loaded.interrupts, fresh.messages) == (pause.interrupts, tab.messages)
    assert fresh.run(a, **loaded.answer(YES)).ending == "success"
    assert [tab.reloaded().run(worker).ending for worker in (a, b)] == ["success", "success"]


def test_a_refresh_in_mid_sentence_joins_the_run(browser, a, b):
    tab, gate = browser.tab("waiting"), unique()
    tab.leave(b, {"type": "TEXT_MESSAGE_CONTENT"}, gate)
    assert tab.duplicate().run(a, "more").ending == "THREAD_BUSY"
    fresh = tab.reloaded()
    joined = fresh.run(a, when={"event": {"type": "MESSAGES_SNAPSHOT"}, "touch": str(flows.shared_file(f"{gate}-go"))})
    assert (joined.ending, joined.text) == ("success", " done")
    assert said(fresh.messages) == [("user", gate), ("assistant", "half done")]


def test_a_thread_that_finished_on_one_worker_takes_a_new_message_on_the_other(browser, a, b):
    tab = browser.tab("expense")
    tab.run(b, **tab.run(a, unique()).answer(YES))
    assert tab.run(a, "lunch").interrupts[0]["message"] == "Pay lunch?"


def test_a_handler_that_raises_ends_in_one_error_which_tells_nothing(browser, a, b):
    tab = browser.tab("expense")
    pause = tab.run(a, unique("broken"))
    for worker in (b, a):
        failed = tab.run(worker, **pause.answer(YES))
        assert failed.last == {"type": "RUN_ERROR", "code": "WORKFLOW_FAILED", "message": "The workflow failed."}
        assert "vault" not in json.dumps(failed.events)
    fresh = tab.reloaded()
    assert fresh.run(a).ending == "WORKFLOW_FAILED"
    assert fresh.run(b, "lunch").ending == "THREAD_FAILED"


def test_a_pause_that_cannot_be_saved_is_an_error(browser, a):
    assert browser.tab("expense").run(a, "unsavable").ending == "WORKFLOW_FAILED"


def test_a_string_answer_stays_a_string(browser, a, b):
    tab = browser.tab("again")
    assert tab.run(b, **tab.run(a, "price?").answer("1.10")).text == "heard 1.10"


def test_asking_again_under_one_id_with_that_save_failing_never_advertises_the_old_checkpoint(browser, a, b):
    tab = browser.tab("again")
    pause = tab.run(a, "well?")
    streams = [tab.run(b, **pause.answer("unsavable")), tab.run(a, **pause.answer("unsavable")), tab.reloaded().run(a)]
    assert [each.ending for each in streams] == ["WORKFLOW_FAILED"] * 3
    assert pause.checkpoint_id not in json.dumps([each.events for each in streams])


@pytest.mark.parametrize("pinned", [True, False])
def test_a_double_click_does_not_answer_the_question_that_is_asked_again(browser, a, b, pinned):
    tab = browser.tab("again")
    first, old = tab.run(a, "well?"), tab.duplicate()
    second = tab.run(b, **first.answer("no", pinned=pinned))
    assert second.checkpoint_id != first.checkpoint_id
    assert old.duplicate().run(a, **first.answer("no", pinned=pinned)).interrupts == second.interrupts
    assert old.duplicate().run(a, **first.answer("done", pinned=pinned)).ending == "WORKFLOW_RESUME_INVALID"
    third = tab.run(a, **second.answer("no", pinned=pinned))
    assert third.checkpoint_id != second.checkpoint_id
    assert tab.run(b, **third.answer("done", pinned=pinned)).ending == "success"
    assert old.run(a, **first.answer("no", pinned=True)).interrupts == second.interrupts


def test_owners_who_pause_at_once_under_the_same_ids_each_get_their_own_checkpoint(browser, both):
    thread = unique()
    tabs = [browser.tab("again", thread, f"owner-{number}") for number in range(30)]
    pauses = browser.together(*(tab.prepare(both[n % 2], tab.owner) for n, tab in enumerate(tabs)))
    assert len({pause.checkpoint_id for pause in pauses}) == 30
    assert [pause.interrupts[0]["message"] for pause in pauses] == [tab.owner for tab in tabs]
    assert tabs[0].run(both[0], **pauses[1].answer("done")).ending == "WORKFLOW_RESUME_NOT_FOUND"
    done = browser.together(*(tab.prepare(both[1 - n % 2], **pauses[n].answer("done")) for n, tab in enumerate(tabs)))
    assert {each.ending for each in done} == {"success"}


@pytest.mark.parametrize("finished", [False, True], ids=["pending", "nothing pending"])
def test_others_get_the_same_answer_as_for_ids_that_never_existed(browser, a, b, finished):
    tab, item = browser.tab("expense"), unique()
    pause = tab.run(a, item)
    if finished:
        tab.run(a, **pause.answer(NO))
    before = tab.reloaded().run(a, runId="r").events
    real = (tab.thread, pause.checkpoint_id, pause.interrupts[0]["id"])

    def attempts(owner, thread, checkpoint, interrupt):
        props, answers = {"forwardedProps": {"checkpoint_id": checkpoint}}, []
        resumes = [
            {"status": "resolved", "payload": YES},
            {"status": "resolved", "payload": NO},
            {"status": "cancelled"},
        ]
        asks = [{}, *({"resume": [{"interruptId": interrupt, **each}]} for each in resumes)]
        for params in [*asks, *({**ask, **props} for ask in asks)]:
            (report,) = browser.exchange(browser.tab("expense", thread, owner).prepare(b, runId="r", **params))
            answers.append(json.dumps(report).replace(thread, "THREAD"))
        return answers

    for owner, expected in (("owner-b", "WORKFLOW_RESUME_NOT_FOUND"), (None, "401")):
        answers = attempts(owner, *real)
        assert answers == attempts(owner, unique(), unique(), unique())
        assert all(expected in answer for answer in answers[1:])
        assert item not in "".join(answers)
    assert (tab.reloaded().run(b, runId="r").events, payments(item)) == (before, 0)


@pytest.mark.parametrize(
    ("workflow", "steps"),
    [("parallel", ["left", "right"]), ("twins", ["left", "left.speaker", "right", "right.speaker"])],
)
def test_executors_that_speak_at_once_keep_their_own_steps_and_messages(browser, a, b, workflow, steps):
    tab = browser.tab(workflow)
    fresh = tab.reloaded()
    stream = tab.run(b, unique())
    assert sorted(stream.all("STEP_STARTED", "stepName")) == [*steps, "start"]
    assert sorted(said(tab.messages[1:])) == [("assistant", "left done"), ("assistant", "right done")]
    assert (fresh.run(a).ending, fresh.messages) == ("success", tab.messages)


def test_a_child_workflow_asks_and_is_answered(browser, a, b):
    tab, item = browser.tab("nested"), unique()
    pause = tab.run(a, item)
    assert pause.all("STEP_STARTED", "stepName") == ["start", "child", "child.desk", "child.approval"]
    assert (tab.run(b, **pause.answer(YES)).ending, payments(item)) == ("success", 1)


def test_a_group_chat_shows_each_turn_once(browser, a, b):
    tab = browser.tab("group")
    fresh = tab.reloaded()
    assert [tab.run(a, "a slogan").ending, tab.run(b, "another").ending] == ["success", "success"]
    assert [each.get("name") for each in tab.messages] == [None, "writer", "critic", "writer"] * 2
    assert said(tab.messages[:3]) == [("user", "a slogan"), ("assistant", "draft 1"), ("assistant", "too long")]
    fresh.run(a)
    assert fresh.messages == tab.messages


@pytest.mark.parametrize("workflow", ["tool", "handoff"])
def test_a_tool_approval_names_the_streamed_call_and_its_resume_sends_only_the_result(browser, a, b, workflow):
    tab, payee, edited = browser.tab(workflow), unique(), unique()
    pause = tab.run(a, payee)
    (interrupt,), call = pause.interrupts, pause.all("TOOL_CALL_START", "toolCallId")[-1]
    about = interrupt["metadata"]["agent_framework"]
    assert (interrupt["reason"], interrupt["toolCallId"], about["type"]) == (
        "tool_call",
        call,
        "function_approval_request",
    )
    assert about["function_call"] == {"call_id": call, "name": "transfer", "arguments": {"to": payee}}
    done = tab.run(b, **pause.answer({"approved": True, "editedArgs": {"to": edited}}))
    assert (done.all("TOOL_CALL_START"), done.all("TOOL_CALL_RESULT", "toolCallId")) == ([], [call])
    assert (payments(payee), payments(edited)) == (0, 1)
    assert said(tab.messages[-3:]) == [
        ("assistant", "one moment"),
        ("tool", f"sent to {edited}"),
        ("assistant", "settled"),
    ]
    assert tab.run(a, **tab.run(b, payee).answer(NO)).text == "refused"
    calls = [call["id"] for each in tab.messages for call in each.get("toolCalls", ())]
    assert calls == [each["toolCallId"] for each in tab.messages if each["role"] == "tool"]
    assert len({*calls, *(each["id"] for each in tab.messages)}) == len(calls) + len(tab.messages)
    fresh = tab.reloaded()
    fresh.run(a)
    assert (fresh.messages, payments(payee)) == (tab.messages, 0)


def test_resuming_with_the_whole_transcript_or_with_none_stores_the_same_thread(browser, a, b):
    for forgets in (False, True):
        tab = browser.tab("again")
        pause = tab.run(a, "well?")
        (tab.reloaded() if forgets else tab).run(b, **pause.answer("done"))
        stored = tab.reloaded().run(a).messages
        assert said(stored) == [("user", "well?"), ("user", "done"), ("assistant", "heard done")]
        assert forgets or stored == tab.messages


def test_what_a_failed_attempt_said_is_taken_back(browser, a):
    tab = browser.tab("flaky")
    stream = tab.run(a, unique())
    assert (stream.text, stream.ending, said(tab.messages[1:])) == ("voidgood", "success", [("assistant", "good")])


def test_a_run_whose_worker_is_killed_in_mid_sentence_finishes_on_the_other(browser, tmp_path):
    url, tab, gate = f"sqlite:///{tmp_path}/runs.db?lease=1", browser.tab("waiting"), unique()
    with workers(url, tmp_path, ["uvicorn"]) as (doomed,):
        tab.leave(doomed, {"type": "TEXT_MESSAGE_CONTENT"}, gate)
    with workers(url, tmp_path, ["hypercorn-asyncio"]) as (heir,):
        when = {"event": {"type": "MESSAGES_SNAPSHOT"}, "touch": str(flows.shared_file(f"{gate}-go"))}
        assert tab.run(heir, when=when).ending == "success"
    assert said(tab.messages) == [("user", gate), ("assistant", "half done")]


@pytest.mark.parametrize("threads", [20, pytest.param(200, marks=pytest.mark.slow)])
def test_many_threads_finish_while_a_reader_on_each_worker_is_stalled(browser, both, threads):
    flows.shared_file(flood := unique()).touch()
    with socket.socket() as first, socket.socket() as second:
        for reader, worker in zip((first, second), both, strict=True):
            body = json.dumps({"threadId": unique(), "runId": "r", "messages": [user(flood)]})
            head = f"host: app\r\nx-user: owner-a\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
            reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            reader.connect(("127.0.0.1", worker.port))
            reader.sendall(f"POST /flood/ HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        while payments(flood) < 2:
            time.sleep(0.02)
        tabs = [(unique(), browser.tab("expense"), number % 3 > 0) for number in range(threads)]
        pauses = browser.together(*(tab.prepare(both[n % 2], item) for n, (item, tab, _) in enumerate(tabs)))
        resumes = [
            tab.prepare(both[1 - n % 2], **pauses[n].answer({"approved": yes})) for n, (_, tab, yes) in enumerate(tabs)
        ]
        streams = browser.together(*resumes)
    assert [(each.ending, each.text) for each in streams] == [
        ("success", f"{'paid' if yes else 'rejected'} {item}") for item, _, yes in tabs
    ]
    assert [payments(item) for item, _, _ in tabs] == [yes for _, _, yes in tabs]


def test_a_retry_by_a_tab_that_saw_its_answer_but_not_the_next_question_does_not_answer_that(browser, a, b):
    tab = browser.tab("again")
    first, other = tab.run(a, "well?"), tab.duplicate()
    answer = first.answer("yes", pinned=False)
    second = other.run(a, **answer)
    tab.messages = second.all("MESSAGES_SNAPSHOT", "messages")[0]  # all that it has if the connection breaks here
    assert tab.duplicate().run(b, **first.answer("no", pinned=False)).ending == "WORKFLOW_RESUME_INVALID"
    assert tab.run(b, **answer).interrupts == second.interrupts
    assert tab.run(a, **answer).checkpoint_id != second.checkpoint_id
    assert said(tab.messages).count(("assistant", "heard yes")) == 2


def test_typed_input_that_the_client_retries_or_reloads_with_pays_once(browser, a, b):
    tab, item = browser.tab("expense"), unique()
    props = {"forwardedProps": {"input": item}}
    tab.run(b, **tab.run(a, **props).answer(YES))
    for each in (tab, tab.reloaded()):
        assert each.run(a, **props).ending == "success"
        assert said(each.messages).count(("assistant", f"paid {item}")) == 1
    assert payments(item) == 1


def test_a_front_end_tool_is_called_on_one_worker_and_answered_on_the_other(browser, a, b):
    tab = browser.tab("chat")
    called = tab.run(a, "dark", tools=[flows.SET_THEME])
    (call,) = tab.messages[-1]["toolCalls"]
    assert (called.last["outcome"], tab.pending) == ({"type": "success", "pendingToolCallIds": [call["id"]]}, [])
    tab.messages = [*tab.messages, {"id": "result", "role": "tool", "toolCallId": call["id"], "content": "done"}]
    old = tab.duplicate()
    assert tab.run(b, tools=[flows.SET_THEME]).text == "the page says done"
    old.run(a, tools=[flows.SET_THEME])
    assert old.messages == tab.messages


def test_state_goes_both_ways_across_workers(browser, a, b):
    tab = browser.tab("cart")
    tab.state = {"currency": "EUR"}
    first = tab.run(a, "tea")
    assert (first.text, tab.state) == ("1 in EUR", {"currency": "EUR", "a/b~": ["tea"]})
    assert first.all("STATE_DELTA", "delta") == [[{"op": "remove", "path": "/adding"}]]
    tab.state = {"currency": "CHF", "a/b~": ["tea", "jam"]}
    assert tab.run(b, "oil").text == "3 in CHF"
    tab.messages = tab.messages[:-1]
    assert tab.run(a).text == "3 in CHF"
    reloaded = tab.reloaded()
    reloaded.run(a)
    assert reloaded.state == tab.state == {"currency": "CHF", "a/b~": ["tea", "jam", "oil"]}


def test_a_double_click_on_an_edit_answers_once_from_there(browser, a, b):
    tab = browser.tab("chat")
    for worker, text in [(a, "one"), (b, "two"), (a, "three")]:
        tab.run(worker, text)
    tab.messages = [*tab.messages[:2], {**tab.messages[2], "content": "2"}]
    twin, run_id = tab.duplicate(), unique()
    browser.together(tab.prepare(a, runId=run_id), twin.prepare(b, runId=run_id))
    reloaded = tab.reloaded()
    reloaded.run(b)
    assert said(tab.messages) == [("user", "one"), ("assistant", "one"), ("user", "2"), ("assistant", "one+2")]
    assert reloaded.messages == twin.messages == tab.messages
    tab.messages = tab.messages[:1]
    assert (tab.run(b).text, len(tab.messages)) == ("one", 2)


def test_a_run_is_stopped_from_the_other_worker_and_the_conversation_goes_on(browser, a, b):
    tab = browser.tab("chat")
    tab.run(a, "one")
    tab.leave(a, {"delta": "on and on"}, "ramble")
    assert browser.tab("chat", tab.thread, "owner-b").run(b, forwardedProps={"cancel_run": True}).ending == "success"
    assert tab.run(b, forwardedProps={"cancel_run": True}).ending == "cancelled"
    assert tab.run(a, "two").text == "one+two"
    assert tab.run(b, forwardedProps={"cancel_run": True}).ending == "success"


@pytest.mark.slow
def test_the_official_client_goes_on_past_an_interrupt_that_has_expired(browser, a, b):
    tab = browser.tab("hurried")
    pause = tab.run(a, "Pay?")
    while tab.reloaded().run(b).interrupts == pause.interrupts:
        time.sleep(0.2)
    (refused,) = browser.exchange(tab.duplicate().prepare(b, **pause.answer(True)))
    assert "expired at" in str(refused["problems"])
    escalated = tab.run(b, **pause.answer(CANCEL))
    assert [each["message"] for each in escalated.interrupts] == ["Pay after all?"]
    assert tab.run(a, **escalated.answer(True)).ending == "success"
