"""The jobs as the user of a task queue would write them, with a kept-alive session for each thread."""

import os
import threading

import requests
from lxml import etree

from orchestrator.bundled import SCHEMAS

_local = threading.local()


def post_job(body: str) -> str:
    if not hasattr(_local, "session"):
        _local.session = _session()
    reply = _local.session.post(f"{os.environ['JOB_SERVER']}/jobs", json=_parameters(body), timeout=60)
    reply.raise_for_status()
    return reply.json()["jobId"]


def call_service(body: str) -> str:
    if not hasattr(_local, "service"):
        import zeep

        client = zeep.Client(str(SCHEMAS / "spss.wsdl"), transport=zeep.Transport(session=_session()))
        binding = "{http://xml.spss.com/prms/remote}ProcessManagementBinding"
        _local.service = client.create_service(binding, f"{os.environ['JOB_SERVER']}/soap")
    values = [{"name": name, "value": value} for name, value in _parameters(body).items()]
    options = {"notificationEnabled": False, "jobParameterValue": values}
    return _local.service.submitJobWithOptions("spsscr:///job", options)


def _parameters(body: str) -> dict[str, str]:
    request = etree.fromstring(body)
    return {"Region": "EU", "Mode": "full"} | {name: request.findtext(name) for name in ("Account", "Day", "Plant")}


def _session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # Or requests looks for proxies and a .netrc at every call.
    return session
