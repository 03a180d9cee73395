"""The same jobs as a Dramatiq user would write them, with a kept-alive session for each thread."""

import os
import threading

import dramatiq
import requests
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from lxml import etree

from orchestrator.bundled import SCHEMAS

SERVER = os.environ["JOB_SERVER"]
dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER"]))
_local = threading.local()


def _parameters(body: str) -> dict[str, str]:
    request = etree.fromstring(body)
    return {"Region": "EU", "Mode": "full"} | {name: request.findtext(name) for name in ("Account", "Day", "Plant")}


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # Or requests looks for proxies and a .netrc at every call.
    return session


@dramatiq.actor(queue_name="jobs")
def rest(body: str) -> None:
    if not hasattr(_local, "session"):
        _local.session = _session()
    reply = _local.session.post(f"{SERVER}/jobs", json=_parameters(body), timeout=60)
    reply.raise_for_status()
    assert reply.json()["jobId"]


@dramatiq.actor(queue_name="jobs")
def soap(body: str) -> None:
    if not hasattr(_local, "service"):
        import zeep

        client = zeep.Client(str(SCHEMAS / "spss.wsdl"), transport=zeep.Transport(session=_session()))
        binding = "{http://xml.spss.com/prms/remote}ProcessManagementBinding"
        _local.service = client.create_service(binding, f"{SERVER}/soap")
    values = [{"name": name, "value": value} for name, value in _parameters(body).items()]
    assert _local.service.submitJobWithOptions(
        "spsscr:///job", {"notificationEnabled": False, "jobParameterValue": values}
    )
