"""`<webservice>`: a job submitted as a SOAP call. zeep is imported only once a configuration has one."""

from dataclasses import dataclass

from orchestrator.actions.http.action import HttpAction
from orchestrator.actions.http.endpoints import Endpoints
from orchestrator.actions.http.selectors import Part, compile_selector
from orchestrator.actions.http.settings import HttpSettings
from orchestrator.actions.http.target import Target
from orchestrator.actions.parameters import Place, compile_parameters
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import child
from orchestrator.config.values import WORDS


@dataclass(frozen=True, kw_only=True)
class Webservice(HttpSettings):
    """Submits the job as a SOAP call. The address in the WSDL is never used."""

    tag = "webservice"

    wsdl: str = child(WORDS, "The file that describes the service.")
    service: str | None = child(WORDS, "Needed only where several offer the operation.", None)
    port: str | None = child(WORDS, "By default the first SOAP port that offers the operation.", None)
    operation: str = child(WORDS, "")


def compile_webservice(webservice: Webservice, endpoints: Endpoints, scope: Scope) -> HttpAction | None:
    from orchestrator.actions.soap.call import SoapCall
    from orchestrator.actions.soap.wsdl import find_operation, load_wsdl

    bindings = compile_parameters(webservice.parameters, scope, list(Place))
    job_id = compile_selector(webservice.job_id, Part.XML, scope.problems) if webservice.job_id else None
    located = endpoints.locate_for(webservice)
    wsdl = load_wsdl(webservice.wsdl, webservice.position("wsdl"), scope)
    operation = wsdl and find_operation(wsdl, webservice.service, webservice.port, webservice, scope.problems)
    if not operation:
        return None
    operation.check(bindings, webservice.at, scope.problems)
    if not located:
        return None
    endpoint, url = located
    target = Target(url, webservice.position("url"), bindings, scope)
    return HttpAction(endpoint, SoapCall(operation, target, bindings), job_id)
