"""Reaching RabbitMQ: TLS, virtual hosts, several hosts and quorum queues."""

from urllib.parse import quote

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.model.problems import Refusal
from tests.support import rabbit as rabbitmq
from tests.support.installed import needs
from tests.support.site import REQUESTS, orchestration, request, rest
from tests.support.tunnel import Tunnel
from tests.support.waiting import free_port, until


def client_certificate(authority):
    """Without the critical extensions of trustme's own, which Erlang does not know."""
    usual = authority.issue_cert("client")
    model = x509.load_pem_x509_certificate(usual.cert_chain_pems[0].bytes())
    dates = model.not_valid_before_utc, model.not_valid_after_utc
    builder = x509.CertificateBuilder(model.issuer, model.subject, model.public_key(), 1, *dates)
    builder = builder.add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=False)
    signed = builder.sign(load_pem_private_key(authority.private_key_pem.bytes(), None), SHA256())
    return usual.private_key_pem.bytes() + signed.public_bytes(Encoding.PEM)


def test_tls_with_a_client_certificate_a_virtual_host_quorum_queues_and_a_second_host(local, tmp_path):
    needs(rabbitmq.programs(), rabbitmq.INSTALL)
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    (tmp_path / "client.pem").write_bytes(client_certificate(authority))
    settings = f"""
        listeners.ssl.1 = 127.0.0.1:{port}
        ssl_options.cacertfile = {tmp_path}/ca.pem
        ssl_options.certfile = {tmp_path}/both.pem
        ssl_options.keyfile = {tmp_path}/both.pem
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = true
        default_vhost = pay/roll
    """
    with rabbitmq.Rabbit(tmp_path, settings, "pay%2Froll") as rabbit:
        hosts = f"amqps://guest:guest@127.0.0.1:{free_port()},127.0.0.1:{port}/pay%2Froll"
        files = f"cacertfile={quote(f'{tmp_path}/ca.pem')}&certfile={quote(f'{tmp_path}/client.pem')}"
        url = f"{hosts}?{files}&queue_type=quorum"
        local.write(orchestration("JOB", rest()))
        local.spawn("--broker", url)
        file = local.put("a.xml", request())
        local.cli("publish", file, "--broker", url)
        assert local.ended()[0]["state"] == "succeeded"
        assert f"{REQUESTS}\tquorum" in rabbit.control("list_queues", "-p", "pay/roll", "name", "type")
        assert "certificate verify failed" in local.cli("publish", file, "--broker", hosts, exit_code=1).stderr
        assert "guest" not in local.log + local.cli("status").stdout


def test_a_node_fails_over_to_the_next_host(brokered):
    rabbit = brokered.rabbit
    brokered.write(orchestration("JOB", rest()))
    brokered.rabbit = None
    with Tunnel(rabbit.port) as first:
        brokered.spawn("--broker", rabbit.url.replace("@", f"@127.0.0.1:{first.server_address[1]},"))
        until(lambda: len(first.connections) == 2)
    brokered.cli("publish", brokered.put("a.xml", request()))
    assert brokered.ended()[0]["state"] == "succeeded"


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("amqp://u:hun/ter2@127.0.0.1/", "must look like"),
        ("amqp://u:hunter2@127.0.0.1:x/", "must look like"),
        ("http://127.0.0.1", "must look like"),
        ("amqp://127.0.0.1/?cacertfile=ca.pem", "would not use TLS"),
        ("amqps://127.0.0.1/?cacertfile=/nowhere.pem", "does not load"),
        ("amqp://127.0.0.1/?queuetype=quorum", 'did you mean "queue_type"'),
    ],
)
def test_a_wrong_url_is_refused_without_showing_its_password(url, said):
    with pytest.raises(Refusal, match=said) as refusal:
        Broker(url)
    assert "ter2" not in str(refusal.value)
