"""Nobody gets in uninvited."""

import asyncio
import stat
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rarefed import Client
from rarefed_aggregator.access.authority import Authority
from rarefed_node.link import identity as identities
from rarefed_node.link.doctor import examine
from rarefed_node.link.identity import Identity, dial
from rarefed_proto.v1 import federation_pb2 as pb
from rarefed_proto.v1.federation_pb2_grpc import FederationServiceStub
from rarefed_shared.errors import ConflictError, InputError, UnavailableError
from rarefed_shared.service.serving import HttpOptions
from rarefed_shared.wire import keys
from rarefed_shared.wire.invitation import Invitation
from rarefed_shared.wire.link import PROTOCOL_VERSION
from tests.support import cohorts
from tests.support.processes import rarefed
from tests.support.relay import Relay
from tests.support.services import call
from tests.support.waiting import free_port, until

ONE = {"north": 100}
Code = grpc.StatusCode


def ask(credential, action, stub=FederationServiceStub):
    """The response, or the code with which it was refused."""

    async def attempt():
        async with dial(credential, credential.addresses[0], None) as channel:
            try:
                return await action(stub(channel))
            except grpc.aio.AioRpcError as error:
                return error.code()

    return call(attempt())


def attend(credential, version=PROTOCOL_VERSION):
    hello = pb.NodeFrame(hello=pb.Hello(protocol_version=version))
    return ask(credential, lambda stub: stub.Attend(iter([hello]), timeout=10).read())


def enrol(invitation, folder):
    request = pb.EnrolRequest(
        protocol_version=PROTOCOL_VERSION, signing_request=identities.enrolment_key(folder)[1]
    )
    return ask(invitation, lambda stub: stub.Enrol(request, timeout=10))


def identity_of(stack, name="north"):
    return Identity.load(stack.folder / name / "state")


def reissued(identity, authority, lifetime=timedelta(1), site=None):
    key = identity.private_key.public_key()
    certificate = authority.for_site(key, site or identity.site, keys.SITE, lifetime)
    return identity.model_copy(update={"certificate": keys.certificate_pem(certificate)})


def test_an_invitation_works_once_and_only_for_enrolment(stack, tmp_path):
    client = stack.aggregator()
    voided, invitation = (Invitation.from_token(client.invite("a").invitation) for _ in range(2))
    assert enrol(voided, tmp_path / "first") == Code.PERMISSION_DENIED
    assert attend(invitation) == Code.PERMISSION_DENIED
    first = enrol(invitation, tmp_path / "first")
    assert enrol(invitation, tmp_path / "first").certificate == first.certificate
    assert enrol(invitation, tmp_path / "second") == Code.PERMISSION_DENIED
    with pytest.raises(ConflictError, match="already enrolled"):
        client.invite("a")


def test_an_expired_invitation_is_refused(stack, tmp_path):
    client = stack.aggregator()
    invitation = Invitation.from_token(client.invite("a", valid_hours=1e-7).invitation)
    until(lambda: next(client.sites()).state == "expired")
    assert enrol(invitation, tmp_path) in (Code.UNAVAILABLE, Code.PERMISSION_DENIED)


def test_only_a_current_certificate_of_this_federation_gets_in(stack):
    stack.federation(sizes={"north": 100, "south": 100})
    stack.stop("north")
    identity, ours = identity_of(stack), stack.service.leading.sites._authority
    assert attend(reissued(identity, Authority.create())) == Code.UNAVAILABLE
    assert attend(reissued(identity, ours, timedelta(minutes=-1))) == Code.UNAVAILABLE
    assert attend(reissued(identity, ours, site="south")) == Code.PERMISSION_DENIED
    assert attend(identity, version=PROTOCOL_VERSION - 1) == Code.FAILED_PRECONDITION
    assert not isinstance(attend(identity), Code)

    bare = grpc.ssl_channel_credentials(identity.authority.encode())
    with grpc.secure_channel(identity.addresses[0], bare) as channel, pytest.raises(grpc.RpcError):
        FederationServiceStub(channel).Probe(
            pb.ProbeRequest(protocol_version=PROTOCOL_VERSION), timeout=10
        )
    check = health_pb2.HealthCheckRequest(service="rarefed_proto.v1.FederationService")
    health = ask(identity, lambda stub: stub.Check(check), health_pb2_grpc.HealthStub)
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_a_site_cannot_touch_a_run_that_it_is_not_in(stack):
    client = stack.federation(sizes={"north": 100})
    stack.stop("north")
    client.invite("away")
    run = client.start(cohorts.quick(federation={"sites": ["away"]}))
    ticket = pb.Ticket(
        run_id=run.id,
        request_id=stack.service.leading.coordinator.drivers[run.id].machine.request_id,
    )

    async def meddle(stub):
        stream = stub.Attend()
        await stream.write(pb.NodeFrame(hello=pb.Hello(protocol_version=PROTOCOL_VERSION)))
        welcome = await stream.read()
        await stream.write(pb.NodeFrame(refusal=pb.Refusal(ticket=ticket, reason="no")))
        await stream.done_writing()
        return welcome.welcome.run_ids, await stream.read()

    assert ask(identity_of(stack), meddle) == ([], grpc.aio.EOF)
    assert client.run(run.id).state == "waiting"


def test_revoking_cuts_one_stream_at_once_and_disturbs_no_other(stack):
    client = stack.federation()
    others = dict(stack.service.leading.coordinator.links)
    client.revoke("west")
    until(lambda: "revoked" in stack.nodes["west"].status().link, 5)
    assert attend(identity_of(stack, "west")) == Code.PERMISSION_DENIED
    assert stack.service.leading.coordinator.links.items() < others.items()
    assert list(stack.finish(cohorts.quick()).sites) == ["north", "south"]


def test_a_new_connection_supersedes_the_old_and_outlives_its_end(stack):
    client = stack.federation(sizes=ONE)

    async def second_node(stub):
        stream = stub.Attend()
        await stream.write(pb.NodeFrame(hello=pb.Hello(protocol_version=PROTOCOL_VERSION)))
        await stream.read()
        await asyncio.to_thread(until, lambda: "Another node" in stack.nodes["north"].status().link)
        return await asyncio.to_thread(lambda: next(client.sites()).state)

    assert ask(identity_of(stack), second_node) == "online"


@pytest.mark.slow
def test_certificates_renew_themselves_on_both_ends(stack):
    stack.federation(sizes=ONE, certificate_lifetime=timedelta(seconds=9))
    first = identities.expiry(identity_of(stack))
    until(lambda: datetime.now(UTC) > first + timedelta(seconds=0.5))
    stack.stop("north")
    stack.node("north")  # a fresh handshake, after both first certificates have expired
    assert stack.finish(cohorts.quick()).state == "finished"


def test_keys_and_tokens_are_private_files(stack):
    stack.federation(sizes=ONE)
    stack.finish(cohorts.quick())
    for state in (stack.folder / "aggregator", stack.folder / "north" / "state"):
        modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in state.rglob("*") if p.is_file()}
        assert len(modes) >= 5 and set(modes.values()) == {0o600}, modes


def test_http_beyond_loopback_needs_tls(stack):
    with pytest.raises(InputError, match="--behind-proxy"):
        stack.aggregator(http=HttpOptions(host="0.0.0.0"))


def test_the_api_over_https_with_a_certificate_that_is_renewed(stack, tmp_path, monkeypatch):
    monkeypatch.setattr("rarefed_shared.service.serving.RENEWAL_SECONDS", 0.05)
    authority, key = Authority.create(), keys.new_key()
    certificate = authority.for_server(key.public_key(), ["127.0.0.1"], timedelta(1))
    pems = {
        "ca": authority.pem,
        "cert": keys.certificate_pem(certificate),
        "key": keys.key_pem(key),
    }
    for name, pem in pems.items():
        (tmp_path / name).write_text(pem)
    untrusting = stack.aggregator(
        http=HttpOptions(tls_cert=tmp_path / "cert", tls_key=tmp_path / "key")
    )
    with pytest.raises(UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        list(untrusting.sites())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
    assert list(Client(untrusting.url, stack.token).sites()) == []
    rarefed("probe", "--state", tmp_path / "aggregator")

    authority, key = Authority.create(), keys.new_key()
    certificate = authority.for_server(key.public_key(), ["127.0.0.1"], timedelta(1))
    (tmp_path / "cert").write_text(keys.certificate_pem(certificate))
    time.sleep(0.2)  # the new certificate does not go with the old key, so the old one is served
    assert list(Client(untrusting.url, stack.token).sites()) == []
    (tmp_path / "key").write_text(keys.key_pem(key))
    (tmp_path / "ca").write_text(authority.pem)
    until(lambda: list(Client(untrusting.url, stack.token).sites()) == [], 10)


def test_the_doctor_names_the_failing_step(stack, monkeypatch):
    client = stack.federation(sizes=ONE, grpc_host="127.0.0.2", public_hosts=("127.0.0.2",))
    identity, closed = identity_of(stack), f"127.0.0.1:{free_port()}"

    def verdict(address=identity.addresses[0], proxy=None, who=identity):
        *_, last = examine(who, address, proxy)
        return "ok" if last.ok else last.step

    assert verdict() == "ok" and stack.nodes["north"].status().connected
    assert verdict("not a name:1") == "name look-up"
    assert verdict(closed) == "TCP"
    assert verdict(proxy=f"http://{closed}") == "proxy"
    with Relay(free_port(), connect=True) as forbidding:
        assert verdict(proxy=f"http://127.0.0.1:{forbidding.port}") == "proxy"
    assert verdict(client.url.removeprefix("http://")) == "TLS"
    assert verdict(who=identity.model_copy(update={"authority": Authority.create().pem})) == "TLS"
    with monkeypatch.context() as patch:
        patch.setattr("rarefed_node.link.doctor.PROTOCOL_VERSION", PROTOCOL_VERSION + 1)
        assert verdict() == "version"
    with monkeypatch.context() as patch:
        patch.setattr("rarefed_node.link.doctor.time", SimpleNamespace(time=lambda: 0))
        assert verdict() == "clock"
    client.revoke("north")
    assert verdict() == "identity"
    stack.stop("aggregator")
    stack.aggregator(grpc_host="127.0.0.2")
    assert verdict() == "TLS name"
