"""WSDLs of the shapes that vendors publish: each works or is refused in words, and no given value is lost."""

import json
import subprocess
import sys

import pytest
from lxml import etree

from tests.support.site import orchestration, parameter

XS = "http://www.w3.org/2001/XMLSchema"
BODY = '<input><soap:body use="literal"/></input>'
SERVICE = (
    '<service name="S"><port name="P" binding="t:B"><soap:address location="http://127.0.0.1:9/"/></port></service>'
)
EMPTY = '<xs:complexType name="Empty"/>'


def wsdl(types, *, schema=f'<xs:schema xmlns:xs="{XS}"', binding=BODY, abstract="", messages="", service=SERVICE):
    """Its operation `Run` takes the element of that name."""
    return f"""<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/"
        xmlns:mime="http://schemas.xmlsoap.org/wsdl/mime/" xmlns:enc="http://schemas.xmlsoap.org/soap/encoding/"
        xmlns:w="http://schemas.xmlsoap.org/wsdl/" xmlns:t="urn:pay" targetNamespace="urn:pay">
      <types>{schema} targetNamespace="urn:pay">{types}</{schema[1:].split()[0]}></types>
      <message name="In"><part name="in" element="t:Run"/></message>{messages}
      <portType name="Pay"><operation name="Run"><input message="t:In"/>{abstract}</operation></portType>
      <binding name="B" type="t:Pay"><soap:binding transport="http://schemas.xmlsoap.org/soap/http"/>
        <operation name="Run">{binding}</operation></binding>{service}</definitions>"""


def element(name, kind="xs:string", more=""):
    return f'<xs:element name="{name}" type="{kind}" {more}/>'


def sequence(*members, more=""):
    return f"<xs:sequence {more}>{''.join(members)}</xs:sequence>"


def choice(*members, more=""):
    return f"<xs:choice {more}>{''.join(members)}</xs:choice>"


def complex_type(name, content="", base=None, more=""):
    if base:
        content = f'<xs:complexContent><xs:extension base="t:{base}">{content}</xs:extension></xs:complexContent>'
    return f'<xs:complexType name="{name}" {more}>{content}</xs:complexType>'


def run(content, *types):
    return f'<xs:element name="Run"><xs:complexType>{content}</xs:complexType></xs:element>{EMPTY}{"".join(types)}'


def array_of(name, item):
    attribute = f'<xs:attribute ref="enc:arrayType" w:arrayType="{item}[]"/>'
    restriction = f'<xs:restriction base="enc:Array">{attribute}</xs:restriction>'
    return complex_type(name, f"<xs:complexContent>{restriction}</xs:complexContent>")


def configure(site, description, *parameters):
    path = site.put("pay.wsdl", description)
    settings = f"<url>${{SERVER}}</url><wsdl>{path}</wsdl><operation>Run</operation>"
    site.write(
        orchestration("RUN", f"<webservice>{settings}<parameters>{''.join(parameters)}</parameters></webservice>")
    )


def outline(node):
    """As in `Run(a=1 b[@id=2])`."""
    attributes = " ".join(f"@{etree.QName(name).localname}={value.split(':')[-1]}" for name, value in node.items())
    inner = f"({' '.join(map(outline, node))})" if len(node) else f"={node.text}" if node.text else ""
    return f"{etree.QName(node).localname}{f'[{attributes}]' if attributes else ''}{inner}"


def envelope(site, *arguments):
    return etree.XML(site.preview("RUN", *arguments)["body"].encode())


def body(site, *arguments):
    return outline(envelope(site, *arguments).find("{*}Body")[0])


def scaffolded(site, description, *fields):
    site.write(site.cli("scaffold", site.put("pay.wsdl", description), "Run", "--url", "http://127.0.0.1:9/").stdout)
    site.cli("check")
    return body(site, *fields)


def check_in_a_process(site):
    """A crash in C would take the tests with it."""
    command = [sys.executable, "-m", "orchestrator", "check", "--config", site.config, "--db", site.db]
    return subprocess.run(command, capture_output=True, text=True, check=False)


SHORT = """<xs:element name="Run"><xs:complexType><xs:sequence><xs:element name="Plant"><xs:simpleType>
    <xs:restriction base="xs:string"><xs:maxLength value="4"/></xs:restriction></xs:simpleType></xs:element>
    <xs:element name="Days" minOccurs="0"><xs:simpleType><xs:list itemType="xs:int"/></xs:simpleType></xs:element>
  </xs:sequence></xs:complexType></xs:element>
  <xs:simpleType name="Either"><xs:union memberTypes="xs:int xs:date"/></xs:simpleType>"""


@pytest.mark.parametrize(
    "description",
    [
        wsdl(SHORT, schema=f'<xs:schema xmlns:xs="{XS}" xmlns="urn:pay"'),
        wsdl(SHORT.replace("xs:", ""), schema=f'<schema xmlns="{XS}"'),
        wsdl(SHORT.replace('base="xs:', f'xmlns:q1="{XS}" base="q1:')),
        wsdl(SHORT, schema='<xs:schema xmlns:xs="http://www.w3.org/1999/XMLSchema"'),
    ],
    ids=["its own by default", "XSD's by default", "a prefix for one use", "XSD's of 1999"],
)
def test_unnamed_types_keep_their_facets_however_namespaces_are_declared(local, description):
    configure(local, description, parameter("Plant", "Hamburg"), parameter("Days", "1 x"))
    checked = check_in_a_process(local)
    assert checked.returncode == 1
    assert "maximum length of '4'" in checked.stderr
    assert '"1 x"' in checked.stderr
    assert scaffolded(local, description, "Plant=1000") == "Run(Plant=1000)"


def test_the_reported_wsdls_work(local, shared):
    def sent(name, *parameters):
        configure(local, (shared / "inputs" / name).read_text().replace("Count", "Run"), *parameters)
        assert check_in_a_process(local).returncode == 0
        return body(local)

    assert sent("default-namespace.wsdl", parameter("Depot", "North")) == "Run(Depot=North)"
    assert sent("empty-branch.wsdl", parameter("All", "")) == "Run(All)"


A, B, C, ALL = element("a"), element("b"), element("c"), element("all", "t:Empty")
OPTIONAL, REPEATED = 'minOccurs="0"', 'maxOccurs="unbounded"'
GROUP = f'<xs:group name="G">{sequence(A)}</xs:group>'
PRICE = complex_type(
    "Price",
    '<xs:simpleContent><xs:extension base="xs:decimal"><xs:attribute name="unit"/></xs:extension></xs:simpleContent>',
)
GIVEN = {
    "an empty branch": (run(choice(ALL, A)), {"all": ""}, "Run(all)"),
    "an empty branch of an inner choice": (run(choice(A, choice(B, ALL))), {"all": ""}, "Run(all)"),
    "a branch that is a sequence of empty elements": (run(choice(A, sequence(ALL))), {"all": ""}, "Run(all)"),
    "a branch that is a group": (run(choice(B, '<xs:group ref="t:G"/>'), GROUP), {"a": 1}, "Run(a=1)"),
    "a branch beside a wildcard": (run(choice("<xs:any/>", ALL)), {"all": ""}, "Run(all)"),
    "branches that share an element": (
        run(choice(sequence(A, B), sequence(A, C), A)),
        {"c": 2, "a": 1},
        "Run(a=1 c=2)",
    ),
    "the shortest of such branches": (run(choice(sequence(A, B), A)), {"a": 1}, "Run(a=1)"),
    "an optional empty element": (run(sequence(element("all", "t:Empty", OPTIONAL))), {"all": ""}, "Run(all)"),
    "a repeated empty element": (
        run(sequence(element("all", "t:Empty", REPEATED))),
        {"all[1]": "", "all[2]": ""},
        "Run(all all)",
    ),
    "a repeated choice": (
        run(choice(A, ALL, choice(B, C), more=REPEATED)),
        {"_value_1[1]/all": "", "_value_1[2]/c": 1, "_value_1[3]/a": 2},
        "Run(all c=1 a=2)",
    ),
    "a repeated sequence of one element": (run(sequence(A, more=REPEATED)), {"a[1]": 1, "a[2]": 2}, "Run(a=1 a=2)"),
    "one occurrence of a repeated sequence": (run(sequence(A, B, more=REPEATED)), {"b": 2, "a": 1}, "Run(a=1 b=2)"),
    "an inner repeated choice of one element": (
        run(sequence(choice(A, more=REPEATED))),
        {"_value_1[1]/a": 1, "_value_1[2]/a": 2},
        "Run(a=1 a=2)",
    ),
    "a repeated group": (
        run(sequence(B, f'<xs:group ref="t:G" {REPEATED}/>'), GROUP),
        {"b": 0, "_value_1[1]/a": 1, "_value_1[2]/a": 2},
        "Run(b=0 a=1 a=2)",
    ),
    "a name that occurs twice": (run(sequence(A, choice(B, A))), {"a": 1, "a__1": 2}, "Run(a=1 a=2)"),
    "an empty subtype": (
        run(sequence(element("to", "t:Empty")), complex_type("Nobody", base="Empty")),
        {"to/@xsi:type": "Nobody"},
        "Run(to[@type=Nobody])",
    ),
    "a subtype of the message itself": (
        element("Run", "t:Empty") + EMPTY + complex_type("Full", sequence(A), "Empty"),
        {"@xsi:type": "Full", "a": 1},
        "Run[@type=Full](a=1)",
    ),
    "an inherited group": (
        element("Run", "t:Top")
        + GROUP
        + complex_type("Base", '<xs:group ref="t:G"/>')
        + complex_type("Top", sequence(B), "Base"),
        {"a": 1, "b": 2},
        "Run(a=1 b=2)",
    ),
    "a choice added to a choice": (
        element("Run", "t:Top")
        + EMPTY
        + complex_type("Base", choice(A, B))
        + complex_type("Top", choice(C, ALL), "Base"),
        {"b": 1, "c": 2},
        "Run(b=1 c=2)",
    ),
    "what is inherited among types that refer to each other": (
        element("Run", "t:Mid")
        + complex_type("Base", sequence(A, element("next", "t:Top", OPTIONAL)))
        + complex_type("Mid", sequence(B), "Base")
        + complex_type("Top", sequence(C), "Mid"),
        {"a": 1, "b": 2, "next/a": 3, "next/b": 4, "next/c": 5},
        "Run(a=1 next(a=3 b=4 c=5) b=2)",
    ),
    "a branch with only an attribute": (
        run(choice(A, element("all", "t:Marked")), complex_type("Marked", '<xs:attribute name="id"/>', "Empty")),
        {"all/@id": 7},
        "Run(all[@id=7])",
    ),
    "inherited text": (
        run(
            sequence(element("net", "t:Net")),
            PRICE,
            complex_type("Net", '<xs:simpleContent><xs:extension base="t:Price"/></xs:simpleContent>'),
        ),
        {"net/#text": 5, "net/@unit": "EUR"},
        "Run(net[@unit=EUR]=5)",
    ),
    "an array of arrays": (
        run(sequence(element("rows", "t:Rows")), array_of("Row", "xs:int"), array_of("Rows", "t:Row")),
        {"rows[1][1]": 1, "rows[1][2]": 2, "rows[2][1]": 3},
        "Run(rows(Row(item[@type=int]=1 item[@type=int]=2) Row(item[@type=int]=3)))",
    ),
}


@pytest.mark.parametrize(("types", "values", "sent"), GIVEN.values(), ids=GIVEN)
def test_all_that_is_given_is_sent(local, types, values, sent):
    configure(local, wsdl(types), *(parameter(*each) for each in values.items()))
    assert body(local) == sent


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        ({"all": {}, "a": "1"}, "Run(all a=1)"),
        ({"all": [{}, {}], "a": "1"}, "Run(all all a=1)"),
        ({"all": [], "a": "1"}, "Run(a=1)"),
        ({"ids": []}, "Run(ids)"),
        ({"net": {"@unit": "EUR", "#text": None}}, "Run(net[@nil=true @unit=EUR])"),
        ({"net": {"@xsi:type": None, "#text": "5"}}, "Run(net=5)"),
    ],
)
def test_empty_and_nil_fields_of_a_request_are_sent_as_that(local, fields, sent):
    members = (
        element("all", "t:Empty", f"{OPTIONAL} {REPEATED}"),
        element("a", more=OPTIONAL),
        element("ids", "t:Ids", OPTIONAL),
        element("net", "t:Price", f'{OPTIONAL} nillable="true"'),
    )
    types = run(sequence(*members), PRICE, array_of("Ids", "xs:int"))
    configure(local, wsdl(types), parameter(".", "Given", "dynamic", as_="json"))
    request = local.put("request.json", json.dumps({"Identifier": "RUN", "Given": fields}))
    assert body(local, "--request", request) == sent


def test_headers_keep_empty_branches_and_the_prefixes_of_their_types(local):
    types = run("", element("Mode", "t:Mode"), complex_type("Mode", choice(ALL, element("any", "xs:anyType"))))
    header = '<soap:header message="t:H" part="{}" use="literal"/>'
    description = wsdl(
        types,
        messages='<message name="H"><part name="one" element="t:Mode"/><part name="two" element="t:Mode"/></message>',
        binding=BODY.replace("</input>", f"{header.format('one')}{header.format('two')}</input>"),
    ).replace('message="t:In"', 'message="t:In" xmlns:a="http://www.w3.org/2007/05/addressing/metadata" a:Action="run"')
    values = {"one/all": "", "two/any/@xsi:type": "int", "two/any/#text": 5}
    configure(local, description, *(parameter(*each, in_="soap_header") for each in values.items()))
    one, two, action, *_ = envelope(local).find("{*}Header")
    assert [outline(each) for each in (one, two, action)] == ["Mode(all)", "Mode(any[@type=int]=5)", "Action=run"]
    assert two[0].nsmap[two[0].values()[0].partition(":")[0]] == XS


@pytest.mark.parametrize(
    ("types", "parameters", "said"),
    [
        (run(sequence(C, choice(ALL, A))), [("c", 1), ("all", ""), ("a", 1)], "exclude each other: all, a"),
        (run(sequence(element("net", "t:Price")), PRICE), [("net/@unit", "EUR")], 'requires "net/#text"'),
        (run(choice(ALL, A)), [("all", "yes")], "all is always empty"),
        (run('<xs:attribute name="id"/>'), [("id", 1), ("@id", 2)], 'gives "@id" a second value'),
        (run(sequence(element("a", more='minOccurs="2" maxOccurs="3"'))), [("a", 1)], "gives 1 of the 2"),
        (run(sequence(A)), [("a", 1), parameter(".", 1, in_="soap_header")], "is not in the headers of Run"),
        (
            run('<xs:group ref="t:L"/>', f"""<xs:group name="L">{sequence('<xs:group ref="t:L"/>')}</xs:group>"""),
            [],
            "contains itself",
        ),
        (run(sequence(element("l", "t:L")), array_of("L", "t:L")), [("l", 1)], "without end"),
    ],
)
def test_what_cannot_be_sent_is_refused_in_words(local, types, parameters, said):
    configure(local, wsdl(types), *(each if isinstance(each, str) else parameter(*each) for each in parameters))
    assert said in local.cli("check", exit_code=1).stderr


WIDE = "".join(
    complex_type(f"L{level}", sequence(*(element(f"e{n}", f"t:L{level + 1}", OPTIONAL) for n in range(40))))
    for level in range(4)
) + complex_type("L4", sequence(A))
ONLY_A = run(sequence(A))
SCAFFOLDED = {
    "no service": (wsdl(ONLY_A, service=""), "Run(a=1)"),
    "a port without an address": (
        wsdl(ONLY_A, service='<service name="S"><port name="P" binding="t:B"/></service>'),
        "Run(a=1)",
    ),
    "a flaw in the reply": (wsdl(ONLY_A, abstract='<output message="t:Lost"/>'), "Run(a=1)"),
    "rpc in no namespace": (
        wsdl(ONLY_A, binding='<soap:operation style="rpc"/><input><soap:body namespace=""/></input>'),
        "Run(Run(a=1))",
    ),
    "a body inside a MIME part": (
        wsdl(
            ONLY_A,
            binding="<input><mime:multipartRelated><mime:part><soap:body/></mime:part></mime:multipartRelated></input>",
        ),
        "Run(a=1)",
    ),
    "a late annotation": (wsdl(run(sequence(A, "<xs:annotation/>"))), "Run(a=1)"),
    "a data set of .NET": (wsdl(run(sequence(A, '<xs:element ref="xs:schema"/><xs:any/>'))), "Run(a=1)"),
    "fixed values": (
        wsdl(run(sequence(A, element("b", more='fixed="pay"')) + '<xs:attribute name="v" fixed="2" use="required"/>')),
        "Run[@v=2](a=1 b=pay)",
    ),
    "a first branch that never ends": (
        wsdl(element("Run", "t:Term") + complex_type("Term", choice(element("not", "t:Term"), A))),
        "Run(a=1)",
    ),
    "an array inside its own items": (
        wsdl(
            element("Run", "t:Node")
            + complex_type("Node", sequence(A, element("more", "t:Nodes")))
            + array_of("Nodes", "t:Node")
        ),
        "Run(a=1 more)",
    ),
    "millions of optional paths": (wsdl(run(sequence(element("deep", "t:L0", OPTIONAL), A), WIDE)), "Run(a=1)"),
}


@pytest.mark.parametrize(("description", "sent"), SCAFFOLDED.values(), ids=SCAFFOLDED)
def test_what_scaffold_prints_can_be_sent(local, description, sent):
    assert scaffolded(local, description, "A=1") == sent


ATTACHED = '<mime:part><soap:body/></mime:part><mime:part><mime:content part="in" type="image/png"/></mime:part>'


@pytest.mark.parametrize(
    ("description", "said"),
    [
        (wsdl(ONLY_A, binding="<output><soap:body/></output>"), "operations with an <input>"),
        (
            wsdl(ONLY_A, binding=f"<input><mime:multipartRelated>{ATTACHED}</mime:multipartRelated></input>"),
            "attachment",
        ),
        (wsdl(EMPTY), "contains an invalid part"),
        (wsdl(run(sequence("<xs:element/>"))), "not valid WSDL 1.1 and XSD 1.0"),
        (wsdl(element("Run", "t:T") + complex_type("T", sequence(element("t", "t:T")))), "required inside itself"),
        (wsdl(run(sequence(element("to", "t:T")), complex_type("T", more='abstract="true"'))), "has no subtype"),
    ],
    ids=["no input", "an attachment", "a missing element", "a nameless element", "no end", "no subtype"],
)
def test_an_operation_that_cannot_be_called_is_refused_in_words(local, description, said):
    assert said in local.cli("scaffold", local.put("pay.wsdl", description), "Run", exit_code=1).stderr
    configure(local, description)
    assert local.problems()
