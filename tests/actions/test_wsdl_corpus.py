"""Real service descriptions: our messages are zeep's, and what `scaffold` prints loads."""

import csv
from xml.sax.saxutils import escape

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.actions.soap.scaffold import scaffold
from orchestrator.compiler.compiler import compile_file
from orchestrator.operations.preview import preview
from tests.support.clock import at
from tests.support.samples import Filler, canonical, loaded
from tests.support.site import SHARED, orchestration, parameter

_INDEX = SHARED / "corpus" / "wsdl" / "INDEX.tsv"
ROWS = list(csv.DictReader(_INDEX.read_text().splitlines(), delimiter="\t")) if _INDEX.exists() else []
URL = "http://127.0.0.1:9/soap"

each_wsdl = pytest.mark.parametrize(
    "path", [str(_INDEX.parent / row["folder"] / row["entry"]) for row in ROWS], ids=[row["folder"] for row in ROWS]
)


def filled(path, key, **options):
    """zeep's message, our orchestration and the Request's fields."""
    wsdl, client = loaded(path)
    binding = client.wsdl.services[key[0]].ports[key[1]].binding
    filler = Filler(wsdl, client, **options)
    ours, theirs = wsdl.operation(key).described.input, binding.get(key[2]).input
    positional, named = filler.message(ours.body, theirs.body)
    in_body = len(filler.parameters)
    filler.uses_nil = False  # zeep copies headers, and then no longer knows its own nil.
    headers = filler.children(ours.header.type, theirs.header.type, (), 1)
    envelope, http = binding._create(key[2], positional, named | {"_soapheaders": headers}, client, {"address": URL})
    parameters, fields = [], {}
    for number, (name, text) in enumerate(filler.parameters):
        place = "body" if number < in_body else "soap_header"
        if text == "" or name.endswith("@xsi:type"):
            parameters.append(parameter(name, escape(text), in_=place))
        else:
            parameters.append(
                parameter(name, f"F{number}", "dynamic", in_=place, as_="json" if text is None else "string")
            )
            fields[f"F{number}"] = text
    names = "".join(f"<{tag}>{name}</{tag}>" for tag, name in zip(("service", "port", "operation"), key, strict=True))
    settings = f"<url>{URL}</url><wsdl>{path}</wsdl>{names}<parameters>{''.join(parameters)}</parameters>"
    action = f"<webservice>{settings}</webservice>"
    return (canonical(envelope), http["SOAPAction"]), action, fields


def assert_same(site, cases):
    site.write(*(orchestration(f"O{number}", action) for number, (_, action, _) in enumerate(cases)))
    revision = compile_file(site.config).require()
    for number, (expected, _, fields) in enumerate(cases):
        sent = preview(revision, f"O{number}", fields, at("2027-01-01"))
        assert (canonical(sent.body), sent.headers["SOAPAction"]) == expected


@each_wsdl
def test_every_operation_with_every_field_filled_gives_zeeps_message(local, path):
    cases = [filled(path, key) for key in loaded(path)[0].offered]
    assert cases
    assert_same(local, cases)


@each_wsdl
def test_the_filled_rendering_is_zeeps_for_any_shape_and_any_text(local, path):
    texts = st.text(
        st.characters(exclude_categories=["Cc", "Cs", "Cn"]) | st.sampled_from("&<>\"'\r\n\t\ue000"), min_size=1
    )

    @settings(max_examples=5, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True), st.lists(texts, min_size=1, max_size=5))
    def check(random, some_texts):
        keys = random.choices(loaded(path)[0].offered, k=8)
        assert_same(
            local, [filled(path, key, choose=random.choice, text=lambda: random.choice(some_texts)) for key in keys]
        )

    check()


@each_wsdl
def test_the_scaffold_of_every_operation_passes_check(local, path):
    wsdl = loaded(path)[0]
    texts = [scaffold(wsdl, path, key, URL) for key in wsdl.offered]
    assert (
        local.problems(*(text.replace("<Identifier>", f"<Identifier>N{number}") for number, text in enumerate(texts)))
        == []
    )


def test_the_example_of_job_servers_loads_without_its_secrets(local, shared):
    local.config = shared / "examples" / "3-job-servers.xml"
    assert "5 orchestrations" in local.cli("check").stdout
    body = local.preview("SIMULATION", "Arguments=-v")["body"]
    assert "<argList>-v</argList><numProcs>4</numProcs>" in body
    assert ">***</wsse:Password>" in body
