import re
import socket

import httpx

from tests.cli.shell import FINISHED


def stop(process):
    process.terminate()
    errors = process.communicate()[1]
    assert process.returncode == FINISHED, errors
    assert "Traceback" not in errors


def say(client, url, text, **changed):
    message = {"id": "m", "role": "user", "content": text}
    body = {"threadId": "t", "runId": "r", "messages": [message], "tools": [], "context": [], "forwardedProps": {}}
    return client.post(url, json=body | changed)


def test_serve_keeps_threads_under_its_owner(shell):
    process = shell.start("serve", "flows:clerk", "--port", "0", "--owner", "owner-a")
    url = process.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:")
    with httpx.Client(trust_env=False, timeout=None) as client:
        assert client.post(url, json={}, headers={"host": "example.invalid"}).status_code == 400
        assert "RUN_FINISHED" in say(client, url, "give it back").text
    stop(process)
    (session,) = shell.json("sessions", "--all-owners")
    assert (session["session_id"], session["owner"], session["status"]) == ("t", "owner-a", "paused")


def test_inspect_prints_an_address_whose_token_opens_the_sessions(shell):
    shell.pause("waiting-order", "--owner", "owner-a")
    process = shell.start("inspect", "--all-owners")
    url, token = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)#token=(\S{32})\n", process.stdout.readline()).groups()
    with httpx.Client(trust_env=False, timeout=None, base_url=url) as client:
        assert client.get("api/sessions").is_client_error
        assert "waiting-order" in client.get("api/sessions", headers={"authorization": f"Bearer {token}"}).text
    stop(process)


def test_a_served_session_is_read_by_commands_that_did_not_serve_it(shell):
    shell.variables["AGENT_WORKFLOWS_WORKFLOW"] = "flows.py:clerk"
    url = shell.start("serve", "--port", "0").stdout.readline().strip()
    inspector, token = shell.start("inspect").stdout.readline().strip().split("#token=")
    with httpx.Client(trust_env=False, timeout=None) as client:
        say(client, url, "give it back")
        terminal = shell.at_terminal("attach", "t")
        terminal.expect("Answer (")
        (request,) = shell.json("show", "t")["requests"]
        resume = [{"interruptId": request["request_id"], "status": "resolved", "payload": {"approved": True}}]
        assert "RUN_FINISHED" in say(client, url, "give it back", runId="r2", resume=resume).text
        shown = client.get(f"{inspector}api/session?session=t", headers={"authorization": f"Bearer {token}"})
    kinds = [each["kind"] for each in shown.json()["events"]]
    assert (kinds.count("AgUiRequest"), kinds.count("WorkflowWarning")) == (2, 0)
    terminal.type("no\n")
    assert terminal.wait() == FINISHED
    assert "All settled." in terminal.text
    assert "cannot be read" not in terminal.text


def test_a_port_in_use_is_named(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in shell.refused("serve", "flows:clerk", "--port", str(port))
    assert not list(shell.directory.glob("*.db"))
