"""Where RabbitMQ is, and how to reach it."""

import ssl
from urllib.parse import parse_qsl, urlencode

import pika

from orchestrator.model.problems import Refusal, hint

_FORM = "the broker's URL must look like amqp://user:password@host:5672/vhost, with a comma between several hosts"
_OF_TLS = ("cacertfile", "certfile", "keyfile", "server_name_indication")
_OF_PIKA = ("heartbeat", "blocked_connection_timeout", "socket_timeout", "stack_timeout", "frame_max", "channel_max")
_USUAL = {"heartbeat": "30", "blocked_connection_timeout": "60"}
_QUEUE_TYPES = ("classic", "quorum")


class Broker:
    """A parsed broker URL. Its `str` has no credentials, and is what the logs and the store see."""

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        place, _, query = rest.partition("?")
        authority, _, vhost = place.partition("/")
        login, at, hosts = authority.rpartition("@")
        if scheme not in ("amqp", "amqps") or "@" in vhost + query or "#" in url or not all(hosts.split(",")):
            raise Refusal(_FORM)
        options = dict(parse_qsl(query))
        self._check_options(options, scheme)
        passed_on = urlencode(_USUAL | {name: options[name] for name in _OF_PIKA if name in options})
        try:
            self._hosts = [
                pika.URLParameters(f"{scheme}://{login}{at}{host}/{vhost}?{passed_on}") for host in hosts.split(",")
            ]
        except (ValueError, TypeError):
            raise Refusal(_FORM) from None
        self._scheme, self._options, self._turn = scheme, options, 0
        self.host_count = len(self._hosts)
        self.queue_arguments = {"x-queue-type": options["queue_type"]} if "queue_type" in options else {}
        self.parameters()

    def __str__(self) -> str:
        hosts = ",".join(f"{each.host}:{each.port}" for each in self._hosts)
        return f"{self._scheme}://{hosts}/{self._hosts[0].virtual_host.lstrip('/')}"

    def parameters(self) -> pika.URLParameters:
        """The parameters of the current host. Certificates are read each time, so that renewed ones apply."""
        parameters = self._hosts[self._turn]
        if self._scheme == "amqps":
            parameters.ssl_options = pika.SSLOptions(
                self._tls(), self._options.get("server_name_indication", parameters.host)
            )
        return parameters

    def has_failed(self, parameters: pika.URLParameters) -> None:
        if parameters is self._hosts[self._turn]:
            self._turn = (self._turn + 1) % len(self._hosts)

    def _tls(self) -> ssl.SSLContext:
        options = self._options
        try:
            context = ssl.create_default_context(cafile=options.get("cacertfile"))
            if "certfile" in options:
                context.load_cert_chain(options["certfile"], options.get("keyfile"), "")
        except OSError as error:
            raise Refusal(f"a certificate file that the broker's URL names does not load: {error.strerror}") from None
        return context

    @staticmethod
    def _check_options(options: dict[str, str], scheme: str) -> None:
        known = ("queue_type", *_OF_TLS, *_OF_PIKA)
        for name, value in options.items():
            if name not in known:
                raise Refusal(f"the broker's URL has an option that is not supported{hint(name, known)}")
            if name in _OF_TLS and scheme != "amqps":
                raise Refusal(f"the broker's URL has {name}, but would not use TLS; start it with amqps://")
            if name == "keyfile" and "certfile" not in options:
                raise Refusal("the broker's URL has a keyfile but no certfile; add that")
            if name == "queue_type" and value not in _QUEUE_TYPES:
                raise Refusal("the broker's queue_type must be classic or quorum")
