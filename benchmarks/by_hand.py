"""The jobs as the user of a task queue would write them, with a kept-alive session for each thread."""

import os
import threading

import requests
from lxml import etree

from orchestrator.bundled import SCHEMAS

BINDING = "{http://xml.spss.com/prms/remote}ProcessManagementBinding"
_local = threading.local()


def post_job(body: str) -> str:
    if not hasattr(_local, "session"):
        _local.session = _session()
    reply = _local.session.post(f"{os.environ['JOB_SERVER']}/jobs", json=parameters_of(body), timeout=60)
    reply.raise_for_status()
    return reply.json()["jobId"]


def call_service(body: str) -> str:
    if not hasattr(_local, "service"):
        import zeep

        client = zeep.Client(str(SCHEMAS / "spss.wsdl"), transport=zeep.Transport(session=_session()))
        _local.service = client.create_service(BINDING, f"{os.environ['JOB_SERVER']}/soap")
    return _local.service.submitJobWithOptions(*arguments_of(body))


def arguments_of(body: str) -> tuple[str, dict[str, object]]:
    values = [{"name": name, "value": value} for name, value in parameters_of(body).items()]
    return "spsscr:///job", {"notificationEnabled": False, "jobParameterValue": values}


def parameters_of(body: str) -> dict[str, str]:
    request = etree.fromstring(body)
    return {"Region": "EU", "Mode": "full"} | {name: request.findtext(name) for name in ("Account", "Day", "Plant")}


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # Or requests looks for proxies and a .netrc at every call.
    return session
