"""No setting is accepted and ignored: each has an effect, and `check` says where it has none.

A new setting fails the first test until tests/samples/every-setting.xml has it. It must then change what is compiled
or, if the daemon takes it straight from the element, be read while `run_everything` runs.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import contextmanager
from copy import deepcopy
from traceback import walk_stack

import pytest
import trustme
from aiohttp import web
from lxml import etree

from orchestrator.actions.http.exchange import Reply
from orchestrator.actions.http.selectors import Selector
from orchestrator.actions.http.servers import HttpCall, Server
from orchestrator.actions.local import LocalAction
from orchestrator.actions.remote.action import HttpAction
from orchestrator.batches.configuration.orchestrations import CALLBACK_FIELDS
from orchestrator.compiler.compiler import compile_file, compile_snapshot
from orchestrator.compiler.request_schema import RequestSchema
from orchestrator.compiler.revision import Compiled
from orchestrator.compiler.settings import Root
from orchestrator.config.elements import Element, Extension, SlotForm, slots_of
from orchestrator.config.sources import Snapshot
from orchestrator.model.problems import Position
from orchestrator.model.runs import Job, Step
from orchestrator.monitoring.schedules import matching_names
from orchestrator.operations.preview import preview
from tests.support.clock import at
from tests.support.job_server import DROP, envelope
from tests.support.site import DATA, REPOSITORY, endpoint, orchestration, parameter, rest, scheduler
from tests.support.waiting import until

SOAP_CALL = (
    "<wsdl>jobs.wsdl|other.wsdl</wsdl><service>A|B</service><port>Soap11|Soap12</port><operation>status|other</operation>"
    "<parameters>{}</parameters>"
)
FRAGMENTS = {
    "{call}": SOAP_CALL.format(parameter(".", "submission_key", "context")),
    "{login}": SOAP_CALL.format(parameter(".", "me")),
    "{body}": f"<method>PUT|PATCH</method><body>form</body><parameters>{parameter('a', '1')}</parameters>",
    "{work}": rest(parameter("a", "Arguments", "dynamic", default="none"), more='<track enabled="false"/>'),
    "{flow}": "<flow>flow.py:a</flow>",
}
UNKNOWN_NAME = "not declared|no <Secret>|has no preset"
FIELDS = dict.fromkeys(CALLBACK_FIELDS, "x")
JOB = Job(1, "JOB", at("2027-01-04T10:00"), FIELDS, "key", "7", secrets=defaultdict(str, a="1", b="2"), token="token")
REPLIES = [
    Reply(200, "OK", {}, b'{"id": "J1", "other": "J2"}'),
    Reply(200, "OK", {}, envelope("<id>1</id><state>2</state>").encode()),
]


def slots(element):
    return (*slots_of(element), *element.prepared_slots())


def is_walked(kind):
    return isinstance(kind, type) and not re.search(
        r"(\.place_|\.sql\.|\.files\.)settings$|file_triggers", kind.__module__
    )


def declared(element=Root):
    found = {(element, slot) for slot in slots(element)}
    return found.union(*(declared(slot.kind) for slot in slots(element) if is_walked(slot.kind)))


def written(node, element=Root, around=()):
    """Each place where the sample has a setting, innermost first: the slots that lead to it, and its node."""
    for slot in slots(element):
        trail = (*around, (element, slot))
        if slot.form is SlotForm.CHILD:
            for child in node.iterchildren(slot.name):
                yield from written(child, slot.kind, trail) if is_walked(slot.kind) else ()
                yield trail, child
        elif node.text if slot.form is SlotForm.TEXT else slot.name in node.attrib:
            yield trail, node


def text_of(sample, slot=None, node=None):
    """With the first value of each `this|other`, except that this one setting is changed or removed."""
    tree = deepcopy(sample).getroottree()
    if slot:
        (node,) = tree.xpath(sample.getroottree().getpath(node))
        other = ((node.get(slot.name) if slot.form is SlotForm.ATTRIBUTE else node.text) or "").partition("|")[2]
        if slot.form is SlotForm.ATTRIBUTE:
            node.set(slot.name, other) if other else node.attrib.pop(slot.name)
        elif other or slot.form is SlotForm.TEXT:
            node.text = other
        else:
            node.getparent().remove(node)
    return re.sub(r'\|[^<"]*', "", etree.tostring(tree, encoding="unicode"))


def observed(thing):
    """What a compiled thing holds, sends and finds, without the elements that it was compiled from."""
    match thing:
        case Element() | Position() | Snapshot():
            return None
        case HttpCall():
            return thing.server.name, repr(thing.render(JOB, {}))
        case Selector():
            return [thing.find(reply) for reply in REPLIES], thing.expression
        case LocalAction():
            task = thing.task(JOB) if thing.noun in ("flow", "command", "mail") else thing.noun
            return observed([task, thing.group, thing.is_idempotent, thing.grace, thing.secrets])
        case HttpAction():
            return observed(
                {name: vars(thing)[name] for name in thing.__dataclass_fields__}
                | {
                    "can_settle_doubt": thing.can_settle_doubt,
                    "repeats": thing.is_idempotent,
                    "lookup_policy": thing.lookup_policy,
                }
            )
        case Server():
            return observed([thing.group, thing.probe_url, thing.certificates, thing.proxy_secret, thing.credentials])
        case Compiled():
            # A callback's <retry> becomes that of the orchestration which stands for it.
            callback_retries = thing.identifier == "B.callback" and bool(thing.settings.retry)
            parts = [thing.zone, thing.timer, thing.steps, thing.request_schema, thing.trigger]
            return observed([*parts, thing.tags, thing.followers_of(Step.ACTION), callback_retries])
        case RequestSchema():
            return thing.name
        case Mapping():
            return {key: observed(value) for key, value in thing.items()}
        case list() | tuple():
            return [each for each in map(observed, thing) if each is not None]
        case _ if hasattr(thing, "__dataclass_fields__"):
            return {name: observed(getattr(thing, name)) for name in thing.__dataclass_fields__}
    return thing


def behaviour(revision):
    folders = {os.path.dirname(name) for _, name in revision.snapshot.answers}
    with_credentials = preview(revision, "SPSS", {}, JOB.due_at)
    return observed(revision), with_credentials, folders, revision.timers.keys(), revision.renamed


@pytest.fixture
def sample(local, server, monkeypatch):
    wsdl = (DATA / "jobs.wsdl").read_text()
    for operation in set(re.findall(r'<operation name="status">.*?</operation>', wsdl, re.DOTALL)):
        copies = (
            operation.replace('"status"', f'"{name}"').replace(':status"', f':{name}"') for name in ("start", "other")
        )
        wsdl = wsdl.replace(operation, operation + "".join(copies))
    service = re.search(r"<service.*</service>", wsdl, re.DOTALL)[0]
    swapped = service.replace("JobService", "B").replace("j:Soap11", "j:Soap12")
    wsdl = wsdl.replace(service, service.replace("JobService", "A") + swapped)
    local.put("jobs.wsdl", wsdl)
    local.put("other.wsdl", wsdl.replace('soapAction="urn:', 'soapAction="urn:other:'))
    local.put("jobs.xsd", (DATA / "jobs.xsd").read_bytes())
    local.put("request.xsd", (REPOSITORY / "schemas" / "request.xsd").read_bytes())
    local.put("ca.pem", trustme.CA().cert_pem.bytes())
    local.put("flow.py", "def a(context): ...\ndef b(context): ...\n")
    local.put("included.xml", orchestration("INCLUDED", rest()))
    server.answer = lambda received: web.Response(body=(local.folder / received.path[1:]).read_bytes())
    monkeypatch.setenv("TEST_PATH", "/submit")
    monkeypatch.setenv("TEST_SECRET", "a-long-password")
    text = (DATA / "every-setting.xml").read_text()
    for name, fragment in (FRAGMENTS | {"{server}": server.url}).items():
        text = text.replace(name, fragment)
    return etree.fromstring(text)


def changes_what_is_compiled(local, sample, usual, slot, node):
    local.put(local.config.name, text_of(sample, slot, node))
    changed = compile_file(local.config, after=usual.memo)
    if changed.revision:
        return behaviour(changed.revision) != behaviour(usual.revision)
    # The effect of a declaration is that others can refer to it. No other refusal is evidence.
    declares = slot.name == "name" or (slot.form is SlotForm.CHILD and "name" in node.attrib)
    return (declares or slot.name == "preset") and bool(re.search(UNKNOWN_NAME, changed.error_text))


@contextmanager
def noting_reads(monkeypatch):
    """Of settings, other than by compiling, comparing, copying or printing."""
    reads = set()

    def note(element, name):
        if (key := (type(element), name)) not in reads:
            files = [os.path.basename(frame.f_code.co_filename) for frame, _ in walk_stack(sys._getframe(2))]
            if files[0] not in ("dataclasses.py", "<string>") and {"compiler.py", "difference.py"}.isdisjoint(files):
                reads.add(key)

    def read(element, name):
        note(element, name)
        return object.__getattribute__(element, name)

    def read_registered(extension, element, usual=Extension.of):
        note(element, extension.name)
        return usual(extension, element)

    with monkeypatch.context() as patch:
        patch.setattr(Element, "__getattribute__", read)
        patch.setattr(Extension, "of", read_registered)
        yield reads


def run_everything(local, server):
    """A job is refused, lost, looked up and tracked; a night fails and is repaired."""
    answers = {"/submit": [400, DROP], "/v1/find": [400, {"gone": True}], "/flaky": [400]}

    def answer(received):
        waiting = next((each for path, each in answers.items() if path in received.path), None)
        return waiting.pop(0) if waiting else {"id": "J1"}

    def has_ended():
        local.clock.jump(seconds=1)
        return all(local.runs(name, "--state", "succeeded") for name in ("REST", "B.night"))

    before, server.answer = server.answer, answer
    local.clock.set("2027-01-04T10:59:00")
    daemon = local.serve()
    local.cli("start", "REST")
    local.clock.set("2027-01-04T11:00:00")
    (failed,) = until(lambda: local.runs("FLAKY", "--state", "failed"))
    local.cli("retry", failed["id"])
    until(has_ended, pause=0.1)
    daemon.stop()
    server.answer = before


def names(settings):
    return sorted(f"{element.__name__}: {slot.name}" for element, slot in settings)


def test_the_sample_has_every_setting(sample):
    assert names(declared() - {trail[-1] for trail, _ in written(sample)}) == []


def test_every_setting_is_read_when_it_runs_or_changes_what_is_compiled(local, server, sample, monkeypatch):
    local.put(local.config.name, text_of(sample))
    usual = compile_file(local.config)
    assert [str(each) for each in usual.problems if "bundled WSDL" not in each.text] == []
    assert behaviour(usual.revision) == behaviour(compile_file(local.config).revision), "any change would pass"

    with noting_reads(monkeypatch) as reads:
        run_everything(local, server)
        assert matching_names(usual.revision, "for people") == ["REST"]
    unproven = {(element, slot) for element, slot in declared() if (element, slot.setting) not in reads}
    for trail, node in written(sample):
        if trail[-1] in unproven and changes_what_is_compiled(local, sample, usual, trail[-1][1], node):
            unproven -= set(trail)
    assert not unproven, f"nothing shows that these have an effect: {', '.join(names(unproven))}"


A, RUN_ID, SECRET = parameter("a", "1"), parameter(".", "run_id", "context"), '<Secret name="s"/>'
DONE, POLL = "<succeeded>//state</succeeded>", "<url>${SERVER}/jobs/{job_id}</url>"
STATUS = f"<wsdl>{DATA}/jobs.wsdl</wsdl><operation>status</operation><parameters>{RUN_ID}</parameters>"
UNTRACKED, COMMAND = rest(more='<track enabled="false"/>'), "<command><arg>true</arg></command>"
DAILY, OUT = "<scheduled_time>02:00</scheduled_time>", '<queue_name consumer="external">OUT</queue_name>'
POM = "<schedule>S</schedule><cycleName>C</cycleName>"


def job(*parts):
    return orchestration("JOB", *parts)


def group(attributes, items=A):
    return f"<parameters {attributes}>{items}</parameters>"


def tracked(inside="", attributes="", more=""):
    return job(rest(more=f"<job_id>id</job_id><track {attributes}>{POLL}{DONE}{inside}</track>{more}"))


def preset(name, inside, url="<url>${SERVER}</url>"):
    return job(f'<rest preset="{name}">{url}{inside}</rest>')


def login(inside="", attributes=""):
    return endpoint(f'<auth type="login" {attributes}><url>/login</url>{inside}</auth>')


def mail(url="smtp://localhost", attributes="", inside=""):
    addresses = "<from>a@example.com</from><to>b@example.com</to>"
    return job(f"<email {attributes}><url>{url}</url>{addresses}<subject>Hello</subject>{inside}</email>")


def timed(inside, *parts):
    return job(f"<scheduler>{DAILY}{inside}</scheduler>", *parts)


def batch(attributes="", inside="", cycle='kind="hourly"', when="", of_job=""):
    flow = f'<job_flow name="f"><job name="j" starts="JOB" {of_job}/></job_flow>'
    return job(UNTRACKED) + f'<Batch name="B" {attributes}>{inside}<cycle name="c" {cycle}>{when}{flow}</cycle></Batch>'


REFUSED = [
    (
        job(rest(more=group('name_field="k"'))),
        "name_field has no effect, because these parameters form no list; add into",
    ),
    (
        job("<flow>flow.py:a</flow>", group('joined_by=","')),
        "joined_by has no effect, because these parameters form no",
    ),
    (job(rest(more=group('into="x" joined_by="," value_field="v"'))), "value_field has no effect, because joined_by"),
    (job(rest(more="<method>GET</method>" + group('into="x"'))), "into has no effect, because it gathers the"),
    (job(rest(more="<body>form</body>" + group('into="x"'))), "into has no effect, because a form cannot hold a list"),
    (job("<command><arg>echo</arg><arg>{a}</arg>" + group('into="x"') + "</command>"), "into has no effect"),
    (mail(inside="<body>{a}</body>" + group('into="x"')), "into has no effect"),
    (batch(inside="<callback><url>${SERVER}</url>" + group('name_field="k"') + "</callback>"), "name_field has no"),
    (preset("oracle-pom", POM + group('name_field="k"')), "name_field has no effect, because joined_by"),
    (preset("oracle-pom", POM, '<url hole="true">${SERVER}</url>'), 'no attribute "hole"; did you mean "whole"?'),
    (preset("oracle-pom", POM, '<url whole="perhaps">${SERVER}</url>'), 'whole "perhaps" is neither true nor false'),
    (preset("oracle-pom", POM, "<url>${SERVER}<path/></url>"), "<url> holds a value, not <path>"),
    (preset("oracle-pom", POM + "<url>${SERVER}/other</url>"), "<url> is already on line 2; keep one"),
    (tracked("<body>form</body>"), "<body> has no effect, because a GET request has no body"),
    (tracked("<port>Soap12</port>"), "<port> has no effect, because a call without an <operation> is REST"),
    (tracked(STATUS + "<method>GET</method>"), "<method> has no effect, because a call with an <operation> is SOAP"),
    (tracked(more=f"<cancel>{STATUS}<body>json</body></cancel>"), "<body> has no effect, because a call with an"),
    (
        tracked(more="<lookup><url>${SERVER}/{submission_key}</url><wsdl>a</wsdl><job_id>id</job_id></lookup>"),
        "<wsdl> has no",
    ),
    (tracked("<method>HEAD</method>"), "<succeeded> has no effect, because the reply to a HEAD request has no body"),
    (job(rest(more='<method>HEAD</method><output name="A">a</output>')), "<output> has no effect, because the reply"),
    (login("<service>A</service>"), "<service> has no effect, because a call without an <operation> is REST"),
    (login("<token>id</token>", 'prefix="Bearer"'), "prefix has no effect, because no header carries the token"),
    (
        SECRET + endpoint('<auth type="api_key" secret="s"/><auth type="api_key" secret="s" header="x-api-key"/>'),
        "both use",
    ),
]
WARNED_OF = [
    (job(COMMAND, '<retry on="submission"/>'), 'on="submission" has no effect, because only <rest> and <webservice>'),
    (job(UNTRACKED, '<retry on="job"/>'), 'on="job" has no effect, because a call without tracking'),
    (job(UNTRACKED, '<retry on="timeout"/>'), 'on="timeout" has no effect, because a timeout leaves this run unknown'),
    (mail().replace("</email>", '</email><retry on="timeout"/>'), 'on="timeout" has no effect'),
    (batch(inside='<callback><url>${SERVER}</url><retry on="job"/></callback>'), 'on="job" has no effect'),
    (job(rest(more=group('into="x"', parameter("a", "1", in_="header")))), "into has no effect"),
    (job(rest(parameter("a", "Identifier", "dynamic", default="x"))), "<default> has no effect, because every run has"),
    (job(rest(more="<method>GET</method><body>json</body>")), "<body> has no effect, because a GET request"),
    (job(rest(more="<method>DELETE</method><body>xml</body>")), "<body> has no effect, because no parameter"),
    (tracked(STATUS + "<method>POST</method>"), "<method> has no effect"),
    (tracked(attributes='every="P2D"'), "every has no effect, because the timeout comes before that poll"),
    (tracked('<failed from="status">410 503</failed>'), "the status 503 in <failed> has no effect"),
    (
        job(rest(more=f'<track enabled="false">{DONE}</track>')),
        "<succeeded> has no effect, because <track> has enabled",
    ),
    (job(rest(more=f'<track enabled="false"/><cancel>{POLL}</cancel>')), "<cancel> has no effect"),
    (
        preset("oracle-utilities", '<batchControl>B</batchControl><runStatus>r</runStatus><track enabled="no"/>'),
        "<runStatus> has no",
    ),
    (
        preset("oracle-pom", POM + "<flowName>F</flowName>" + group('into=""', parameter("flowName", "G"))),
        "<flowName> has no",
    ),
    (endpoint('<tls certificate="a.pem"/>'), "<tls> has no effect, because this endpoint is called without TLS"),
    (endpoint('<proxy user="me"/>'), "user has no effect, because <proxy> has no URL"),
    (SECRET + endpoint('<auth type="wsse" user="me" secret="s"/>') + job('<rest endpoint="server"/>'), "only in SOAP"),
    (endpoint("<rate>5</rate>") + tracked(attributes='endpoint="server"'), "<rate> has no effect, because it counts"),
    (mail("smtps://localhost", 'tls="false"'), "tls has no effect, because smtps:// always uses TLS"),
    (mail(attributes='ca="ca.pem"'), "ca has no effect, because this mail is sent without TLS"),
    (mail("smtp://localhost?starttls=true"), "the path or query of this URL has no effect"),
    (mail(inside=group("")), 'parameter "a" has no effect, because no <to>, <subject> or <body> has {a}'),
    (job(COMMAND, '<retry attempts="1" backoff="PT1M"/>'), 'backoff has no effect, because attempts="1"'),
    (job(COMMAND, '<retry max_backoff="PT1S"/>'), "max_backoff has no effect, because backoff is longer"),
    (job(COMMAND, '<retry on="job submission"/>'), 'on="submission" has no effect'),
    *(
        (timed(OUT, setting), "has no effect, because this orchestration only publishes firings")
        for setting in (
            "<retry/>",
            "<concurrency>1</concurrency>",
            "<history>minimal</history>",
            "<start_within>PT1H</start_within>",
        )
    ),
    (timed(OUT, "<then>NEXT</then>") + orchestration("NEXT", COMMAND), "<then> has no effect"),
    (
        timed(OUT, f"<request_schema>{REPOSITORY}/schemas/request.xsd</request_schema>"),
        "<request_schema> has no effect",
    ),
    (timed(OUT + "<overlap>skip</overlap>", COMMAND), "<overlap> has no effect, because these firings are for another"),
    (
        timed(OUT, "<flow>flow.py:a</flow>", COMMAND),
        "<flow> has no effect, because the firings are for another program",
    ),
    (timed(OUT.replace("external", "internal")), "consumer has no effect"),
    (timed("<jitter>PT0.5S</jitter>", COMMAND), "<jitter> has no effect, because firings are sent at whole seconds"),
    (
        timed("<business_day>1</business_day><duration_in_days>1</duration_in_days>", COMMAND),
        "<duration_in_days> has no",
    ),
    ('<Calendar name="c" complete_through="2040"/>', "complete_through has no effect"),
    ('<Instance name="A" product="billing"/>', 'instance "A" has no effect, because no orchestration has for_each'),
    (job(COMMAND) + '<Alert on="failed" for="JOB" starts="JOB"/>', "this alert has no effect"),
    (
        job(COMMAND, "<deadline>PT1H</deadline>")
        + orchestration("B", COMMAND)
        + '<Alert on="overdue" for="B" starts="JOB"/>',
        'on="overdue" has no effect',
    ),
    (batch('advance_once_repaired="true"'), "advance_once_repaired has no effect, because this batch has no nightly"),
    (batch(cycle='kind="hourly" for_day="same"', when=f"<scheduler>{DAILY}</scheduler>"), "for_day has no effect"),
    (batch(cycle='kind="nightly" for_day="same"'), "for_day has no effect"),
    (batch(cycle='kind="nightly" for_day="same"', when=scheduler(every="PT6H")), "for_day has no effect"),
    (
        batch(inside='<application name="a" throttle="2"/>'),
        'throttle has no effect, because no job has application="a"',
    ),
    (batch(of_job='arguments="-x"'), 'arguments has no effect, because "JOB" does not read the field Arguments'),
]
SUPPLIED = [
    preset("oracle-pom", POM + '<track enabled="false"/>'),
    preset("oracle-pom", POM + '<track timeout="PT10S"/>' + group("", parameter("a", "1", in_="header"))),
    preset("oracle-utilities", "<batchControl>B</batchControl>" + group('joined_by=","')),
    f'<Schedule name="s">{DAILY}<overlap>skip</overlap></Schedule>' + job(f'<scheduler schedule="s">{OUT}</scheduler>'),
]


def checked(local, text, **options):
    local.put("flow.py", "def a(context): ...\n")
    local.write(text, **options)
    return compile_file(local.config)


@pytest.mark.parametrize(("text", "message"), REFUSED + WARNED_OF, ids=lambda each: each[:40] * ("</" not in each))
def test_check_reports_a_setting_where_it_has_no_effect_but_a_stored_revision_compiles(local, text, message):
    compilation = checked(local, text)
    assert [(message in each.text, each.is_error) for each in compilation.problems] == [
        (True, (text, message) in REFUSED)
    ], compilation.problems
    assert compile_snapshot(compilation.snapshot).revision


def test_a_console_url_without_an_alert_is_reported_with_its_line_and_the_way_out(local):
    (problem,) = checked(local, "", attributes='timezone="UTC" console_url="https://jobs.example.com"').problems
    assert str(problem).endswith(
        "orchestration.xml:1: warning: the attribute console_url has no effect, because it is for the links in "
        "alerts, and there is no alert; add an <Alert>, or remove it"
    )


@pytest.mark.parametrize("text", SUPPLIED, ids=range(len(SUPPLIED)))
def test_what_a_preset_or_a_named_schedule_supplies_is_not_reported(local, text):
    assert checked(local, text).problems == ()


def test_whole_on_the_url_of_a_preset_takes_any_truth_value(local, server):
    local.write(preset("oracle-pom", POM, '<url whole="yes">${SERVER}/other</url>'))
    assert local.preview()["url"] == f"{server.url}/other"
