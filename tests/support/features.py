"""Short forms for tests in which several features meet."""

from orchestrator.model.fields import to_json
from orchestrator.model.messages import JSON, Message
from tests.support.site import endpoint, orchestration, rest

SERVER = endpoint("<concurrency>1000</concurrency>")
BEFORE, AFTER, FLOW = (f'<{tag} concurrency="64">code.py:work</{tag}>' for tag in ("before", "after", "flow"))
CALL = rest(url="/jobs", attributes='endpoint="server"', more='<track enabled="false"/>')
THREE_DAYS = '<slices start="2027-01-01T00:00" duration="P1D" parallel="3" keep_pace="false"/>'
SCHEMA = "<request_schema>number.xsd</request_schema>"
_XSD = """<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema"><xs:element name="Request"><xs:complexType>
  <xs:sequence>
    <xs:element name="Identifier" type="xs:string"/>
    <xs:element name="{}" type="xs:integer" minOccurs="{}"/>
  </xs:sequence>
</xs:complexType></xs:element></xs:schema>"""


def write_files(site, integer_field="N", is_required=False):
    """The Python file of flows and exits, and a schema that allows one field, an integer."""
    site.put("code.py", "def work(context):\n    return {}\n")
    site.put("number.xsd", _XSD.format(integer_field, int(is_required)))


def calling(identifier, *parts, **options):
    return orchestration(identifier, *parts, CALL, **options)


def yielded(identifier, **fields):
    return Message("", to_json({"Identifier": identifier, **fields}), JSON)


def steps(claims):
    return [f"{claim.identifier} {claim.step}" for claim in claims]


def succeed_in_turn(desk, most=100):
    """Lets all that can start succeed, and returns the attempts that ran together in each round."""
    rounds = []
    while (claims := desk.tick()) and len(rounds) < most:
        rounds.append(steps(claims))
        desk.finish(claims)
    return rounds
