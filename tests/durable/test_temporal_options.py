"""A local Temporal server has neither TLS nor keys, so a proxy in front of it ends TLS and notes the headers."""

import contextlib
import ssl
import subprocess

import anyio
import hpack
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.tls import TLSListener
from temporalio.service import TLSConfig

from agent_workflows import open_environment
from agent_workflows.durable import ServerUnreachableError
from agent_workflows.durable.temporal import TemporalExecutionEnvironment
from tests.durable.flows import approval, until_status
from tests.durable.own_servers import program

_PREFACE, _FRAME_HEADER, _HEADERS = 24, 9, 1


def authorizations(sent):
    """That header of each request in what a client sent over one HTTP/2 connection."""
    decoder, place = hpack.Decoder(), _PREFACE
    while place + _FRAME_HEADER <= len(sent):
        end = place + _FRAME_HEADER + int.from_bytes(sent[place : place + 3])
        if sent[place + 3] == _HEADERS and end <= len(sent):
            yield dict(decoder.decode(bytes(sent[place + _FRAME_HEADER : end]))).get("authorization")
        place = end


@contextlib.asynccontextmanager
async def proxy(temporal_url, tls=None):
    host, port = temporal_url.split("/")[2].split(":")
    connections = []

    async def relay(client):
        async def copy(source, target, record):
            with contextlib.suppress(anyio.BrokenResourceError, OSError):
                async for data in source:
                    record += data
                    await target.send(data)
            both.cancel_scope.cancel()

        connections.append(sent := bytearray())
        async with client, await anyio.connect_tcp(host, int(port)) as server, anyio.create_task_group() as both:
            both.start_soon(copy, client, server, sent)
            both.start_soon(copy, server, client, bytearray())

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as group:
        group.start_soon((TLSListener(listener, tls, standard_compatible=False) if tls else listener).serve, relay)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}", connections
        group.cancel_scope.cancel()


@pytest.fixture
def certificate(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=local"
    options += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([program("openssl"), *options.split(), "-out", certificate, "-keyout", key], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])
    return certificate.read_bytes(), context


async def pauses(environment):
    async with environment, await environment.run(approval(), "expense") as run:
        return len(run.pending_requests) == 1


async def test_the_api_key_goes_with_every_request_over_tls(temporal_url, postgres_url, certificate):
    pem, context = certificate
    async with proxy(temporal_url, context) as (address, connections):
        tls = TLSConfig(server_root_ca_cert=pem)
        assert await pauses(TemporalExecutionEnvironment(address, postgres_url, [approval], tls=tls, api_key="key-1"))
    assert {each for sent in connections for each in authorizations(sent)} == {"Bearer key-1"}


async def test_a_certificate_that_nobody_vouches_for_is_refused(temporal_url, postgres_url, certificate):
    async with proxy(temporal_url, certificate[1]) as (address, connections):
        with pytest.raises(ServerUnreachableError, match=r"(?i)certificate"):
            await pauses(open_environment(f"temporal://{address}/default?tls=true&store={postgres_url}", [approval]))
    assert connections == []


async def test_a_key_goes_without_tls_only_when_the_url_says_so(temporal_url, postgres_url):
    async with proxy(temporal_url) as (address, connections):
        url = f"temporal://{address}/default?api_key=key%2B2&store={postgres_url}"
        with pytest.raises(ServerUnreachableError):
            await pauses(open_environment(url, [approval]))
        assert {sent[:1].hex() for sent in connections if sent} == {"16"}  # a TLS handshake
        connections.clear()
        assert await pauses(open_environment(f"{url}&tls=false", [approval]))
    assert {each for sent in connections for each in authorizations(sent)} == {"Bearer key+2"}


async def test_a_session_goes_on_after_its_deployment_moves_to_another_task_queue(temporal_url):
    async with open_environment(f"{temporal_url}&lease=3&task_queue=old", [approval], worker=False) as environment:
        await environment.submit(approval(), "s", messages=["expense"])
    async with open_environment(f"{temporal_url}&lease=3&task_queue=new", [approval]) as environment:
        assert (await until_status(environment, "s", "paused")).head is not None
