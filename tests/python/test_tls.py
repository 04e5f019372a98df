"""TLS and mutual TLS between the server and each client, with files that rotate as a Kubernetes secret's do."""

import asyncio
import contextlib
import socket
import ssl
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

import aftermath
from aftermath import AsyncClient, Client, Tls
from servers import ServerExitedError, launched_server, monitored_server, wait_until
from test_command_line import Command

NAME = "aftermath.test"
HOME, OTHER = trustme.CA(), trustme.CA()


class Secret:
    """Its files are links into `..data`, a link that is swapped in one step."""

    def __init__(self, folder, **contents):
        self.folder = folder
        folder.mkdir()
        self.ca, self.cert, self.key = (folder / name for name in ("ca", "cert", "key"))
        for file in (self.ca, self.cert, self.key):
            file.symlink_to(Path("..data", file.name))
        self.rotate(**contents)

    def rotate(self, signer=HOME, trusts=HOME, **leaf_options):
        version = Path(tempfile.mkdtemp(dir=self.folder))
        leaf = signer.issue_cert(NAME, **leaf_options)
        trusts.cert_pem.write_to_path(version / "ca")
        leaf.cert_chain_pems[0].write_to_path(version / "cert")
        leaf.private_key_pem.write_to_path(version / "key")
        (self.folder / "..next").symlink_to(version)
        (self.folder / "..next").replace(self.folder / "..data")

    def flags(self, mutual):
        return [f"--tls-cert={self.cert}", f"--tls-key={self.key}", *([f"--tls-client-ca={self.ca}"] if mutual else [])]

    @property
    def tls(self):
        return Tls(self.ca, self.cert, self.key, NAME)


@pytest.fixture
def servers(tmp_path):
    return Secret(tmp_path / "server")


@pytest.fixture
def clients(tmp_path):
    return Secret(tmp_path / "client")


def from_python(address, tls):
    try:
        with Client(address, tls=tls) as client:
            return client.info().device
    except aftermath.AftermathError as error:
        return str(error)


def from_asyncio(address, tls):
    async def ask():
        async with AsyncClient(address, tls=tls) as client:
            return (await client.info()).device

    try:
        return asyncio.run(ask())
    except aftermath.AftermathError as error:
        return str(error)


def from_command(address, tls, *more_flags):
    given = {name: value for name, value in vars(tls or Tls()).items() if value}
    flags = [f"--tls-{name}={value}" for name, value in given.items()]
    result = Command(address).run("health", *(flags or (["--tls"] if tls else [])), *more_flags)
    return "cpu" if result.returncode == 0 else result.stderr


@pytest.fixture(params=[from_python, from_asyncio, from_command])
def ask(request):
    """Gives "cpu" for an answer, or else the error's text."""
    return request.param


def presents(server, authority):
    """Whether OpenSSL, without gRPC, accepts the server's certificate."""
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    context.set_alpn_protocols(["h2"])
    host, port = server.tcp_address.split(":")
    with (
        contextlib.suppress(OSError),
        socket.create_connection((host, int(port)), timeout=2) as plain,
        context.wrap_socket(plain, server_hostname=NAME),
    ):
        return True
    return False


def test_a_client_verifies_the_server(ask, servers, tmp_path):
    with monitored_server(*servers.flags(mutual=False)) as server:
        assert ask(server.tcp_address, Tls(servers.ca, server_name=NAME)) == "cpu"
        stranger = Secret(tmp_path / "stranger", trusts=OTHER)
        for wrong in (None, Tls(), Tls(servers.ca), stranger.tls, Tls(None, stranger.cert, stranger.key, NAME)):
            assert "Check the TLS settings" in ask(server.tcp_address, wrong), wrong


def test_a_client_never_falls_back_to_plaintext(ask, clients):
    with monitored_server() as server:
        assert "Check the TLS settings" in ask(server.tcp_address, clients.tls)


def test_mutual_tls_admits_only_the_authoritys_clients(ask, servers, clients):
    with monitored_server(*servers.flags(mutual=True)) as server:
        assert ask(server.tcp_address, clients.tls) == "cpu"
        assert ask(server.tcp_address, Tls(clients.ca, server_name=NAME)) != "cpu"
        clients.rotate(signer=OTHER)
        assert ask(server.tcp_address, clients.tls) != "cpu"


def test_the_unix_socket_and_the_probes_need_no_certificate(ask, servers, clients):
    with monitored_server(*servers.flags(mutual=True)) as server:
        assert [ask(server.address, tls) for tls in (None, clients.tls)] == ["cpu", "cpu"]
        assert server.get("/readyz")[0] == 200


def test_variables_configure_the_clients(ask, servers, clients, monkeypatch):
    with monitored_server(*servers.flags(mutual=True)) as server:
        for name, value in vars(clients.tls).items():
            monkeypatch.setenv(f"AFTERMATH_CLIENT_TLS_{name.upper()}", str(value))
        assert ask(server.tcp_address, None) == "cpu"
        monkeypatch.setenv("AFTERMATH_CLIENT_TLS", "ture")
        assert "expected true or false" in ask(server.tcp_address, None)


def test_a_client_names_the_file_that_is_wrong(ask, servers, clients, tmp_path):
    with monitored_server() as server:
        for tls, culprit in [
            (Tls(ca=tmp_path / "absent"), "absent"),
            (Tls(ca=clients.key), str(clients.key)),
            (Tls(cert=clients.cert, key=servers.key), str(servers.key)),
            (Tls(cert=clients.cert), "expected both"),
        ]:
            assert culprit in ask(server.tcp_address, tls)


def start_failure(*flags):
    with launched_server("cpu", *flags) as server, pytest.raises(ServerExitedError) as failure:
        server.logged("listening on")
    assert failure.value.status == 2
    return str(failure.value)


def test_the_server_names_the_file_that_is_wrong(servers, clients, tmp_path):
    locked = tmp_path / "locked"
    key = serialization.load_pem_private_key(servers.key.read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    locked.write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"password")))
    for flag, message in [
        (f"--tls-cert={tmp_path}/absent", "absent: No such file"),
        (f"--tls-cert={servers.key}", "expected a certificate"),
        (f"--tls-key={clients.key}", f"expected the key of {servers.cert}"),
        (f"--tls-key={locked}", "without a password"),
        (f"--tls-client-ca={servers.key}", "expected certificates"),
    ]:
        assert message in start_failure(*servers.flags(mutual=True), flag)
    assert "expected both" in start_failure(f"--tls-cert={servers.cert}")
    assert "needs --tls-cert" in start_failure(f"--tls-client-ca={servers.ca}")


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0", "0:0"])
def test_plaintext_beyond_loopback_is_refused(address, monkeypatch):
    monkeypatch.setenv("AFTERMATH_ALLOW_PLAINTEXT", "false")
    assert "--allow-plaintext" in start_failure("--listen=localhost:0", f"--listen={address}")


def test_tls_or_the_flag_opens_other_addresses_whose_connections_then_age(servers):
    for flags, age in [
        (["--listen=127.0.0.2:0"], 2**31 - 1),
        (["--listen=0.0.0.0:0", "--allow-plaintext"], 60_000),
        (["--listen=0.0.0.0:0", *servers.flags(mutual=True)], 60_000),
    ]:
        with monitored_server(*flags) as server, Client(server.address) as client:
            assert client.info().limits["max-connection-age-ms"] == age


def test_the_server_takes_new_files_and_keeps_its_connections(servers, clients, tmp_path):
    with monitored_server(*servers.flags(mutual=True)) as server, Client(server.tcp_address, tls=clients.tls) as old:
        old.info()
        servers.rotate(signer=OTHER, trusts=OTHER)
        newcomer = Secret(tmp_path / "new", signer=OTHER, trusts=OTHER)
        wait_until(lambda: from_python(server.tcp_address, newcomer.tls) == "cpu")
        assert from_python(server.tcp_address, Secret(tmp_path / "stale", trusts=OTHER).tls) != "cpu"
        assert old.info().device == "cpu"


def test_the_server_recovers_from_a_broken_rotation(servers):
    with monitored_server(*servers.flags(mutual=False)) as server:
        assert presents(server, HOME)
        servers.cert.write_text("half a certificate")
        server.logged("warning")
        servers.rotate(signer=OTHER)
        wait_until(lambda: presents(server, OTHER))


def test_the_cpp_client_takes_new_files(servers, clients):
    clients.rotate(signer=OTHER)
    with monitored_server(*servers.flags(mutual=True), "--log-level=debug") as server, ThreadPoolExecutor() as pool:
        answer = pool.submit(from_command, server.tcp_address, clients.tls, "--wait")
        server.logged("Handshake failed")
        clients.rotate()
        assert answer.result() == "cpu"


@contextlib.contextmanager
def long_lived(kind, address, tls):
    """A function that says whether one and the same client now gets an answer."""
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        run = loop.run_until_complete if kind is AsyncClient else lambda result: result
        client = kind(address, tls=tls)

        def answered():
            with contextlib.suppress(aftermath.UnavailableError):
                return run(client.info())

        yield answered
        run(client.close())


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_a_python_client_takes_new_files_but_not_broken_ones(kind, servers, clients, monkeypatch):
    monkeypatch.setattr("aftermath.tls.RELOAD_SECONDS", 0)
    clients.rotate(signer=OTHER, trusts=OTHER)
    with (
        monitored_server(*servers.flags(mutual=True)) as server,
        long_lived(kind, server.tcp_address, clients.tls) as answered,
    ):
        assert not answered()
        clients.rotate()
        assert answered()
        clients.key.write_text("half a key")
        assert answered()


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_rotation_loses_no_call_and_leaves_no_connection(kind, servers, clients, monkeypatch):
    monkeypatch.setattr("aftermath.tls.RELOAD_SECONDS", 0)

    async def load(server):
        client = kind(server.tcp_address, tls=clients.tls)
        call = client.info if kind is AsyncClient else lambda: asyncio.to_thread(client.info)
        await call()
        files = Path(f"/proc/{server.process.pid}/fd")
        at_first = len(list(files.iterdir()))
        calls = []
        for _ in range(20):
            calls += [asyncio.ensure_future(call()) for _ in range(4)]
            await asyncio.sleep(0)
            clients.rotate()
        assert {info.device for info in await asyncio.gather(*calls)} == {"cpu"}
        await asyncio.to_thread(wait_until, lambda: len(list(files.iterdir())) <= at_first + 2)
        await client.close() if kind is AsyncClient else client.close()

    with monitored_server(*servers.flags(mutual=True)) as server:
        asyncio.run(load(server))
