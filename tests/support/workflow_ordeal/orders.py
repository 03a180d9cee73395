"""The work: an even message is an order's workflow, and an odd one is a plain job. Both take turns by customer."""

from enum import Enum, auto

from tests.support.ordeal import CONCURRENCY, TIMEOUT
from tests.support.site import endpoint, orchestration, parameter, request, rest

STAMPS = ["S1", "S2", "S3"]
UNDOABLE = ("reserve", "lines", "stamps", "pack", "join")
_OUTPUTS = '<output name="Token">token</output><output name="Lines">lines</output>'


class Fate(Enum):
    SHIPPED = auto()
    LINE_FAILS = auto()
    REFUSED = auto()
    CANCELLED = auto()
    SHIPPING_FAILS = auto()


# The cycles below have lengths with no common factor, so every fate meets every kind of order.
def fate_of(number):
    return (Fate.SHIPPED, Fate.SHIPPED, *Fate)[number % 7]


def lines_of(number):
    count = 5 if fate_of(number) is Fate.LINE_FAILS else (0, 1, 2, 5, 8)[number % 5]
    return [f"L{each}" for each in range(1, count + 1)]


def is_gift(number):
    return number % 3 == 0


def is_paid(number):
    return fate_of(number) in (Fate.SHIPPED, Fate.SHIPPING_FAILS)


def is_paid_early(number):
    return is_paid(number) and number % 4 == 0


def customer_of(number):
    """One customer is much busier than the others."""
    return "busy" if number % 11 < 2 else f"C{number % 13}"


def failing_call_of(number):
    return {Fate.LINE_FAILS: ("lines", "L2"), Fate.SHIPPING_FAILS: ("ship", "")}.get(fate_of(number))


def has_audit(version):
    """Every edit changes the graph."""
    return version % 2 == 1


def request_for(number):
    identifier = "TURN" if number % 2 else "ORDER"
    return request(identifier, N=number, Customer=customer_of(number), Gift="yes" if is_gift(number) else "no")


def signal_for(number):
    fields = f"<N>{number}</N><Receipt>receipt-{number}</Receipt>"
    return f"<Signal><Identifier>ORDER</Identifier><Name>paid</Name>{fields}</Signal>".encode()


def configuration(version, **_):
    def job(name, got, *more, extra=""):
        values = {"step": "Step", "item": "Item", "graph": "Graph", "got": got}
        optional = (parameter(key, field, "dynamic", default="") for key, field in values.items())
        action = rest(
            parameter("job", name),
            parameter("n", "N", "dynamic"),
            *optional,
            url="/",
            more=f'{extra}<track enabled="false"/>{_OUTPUTS}',
            attributes='endpoint="server"',
        )
        return orchestration(name, *more, action)

    def step(name, attributes="", got="", starts="DO", graph=f"'v{version}'"):
        """`Got` shows the job server what the step was given by those before it."""
        fields = {"Step": f"'{name}'", "Graph": graph, "Got": f"join(' ', [{got}][])" if got else "''"}
        content = "".join(f'<field name="{field}">{value}</field>' for field, value in fields.items())
        undo = 'undo="UNDO"' if name in UNDOABLE else ""
        return f'<step name="{name}" starts="{starts}" {attributes} {undo}>{content}</step>'

    stamps = ", ".join(f"'{each}'" for each in STAMPS)
    order = [
        step("reserve"),
        step("lines", 'after="reserve" for_each="reserve.Lines" parallel="3"', "reserve.Token"),
        step("stamps", f'after="reserve" for_each="[{stamps}]" parallel="1"', "reserve.Token"),
        step("pack", 'after="reserve"', starts="PACK"),
        step("wrap", """after="reserve" when="fields.Gift == 'yes'" """, "reserve.Token"),
        step("join", 'after="lines stamps pack wrap"', "lines[].Token, stamps[].Token, pack.Token, wrap.Token"),
        step("audit", 'after="join"', "join.Token") * has_audit(version),
        f'<approval name="review" after="{"audit" if has_audit(version) else "join"}">Ship {{N}}?</approval>',
        '<wait name="paid" after="review" match="N" timeout="P1D"/>',
        step("ship", 'after="paid"', "review.Comment, paid.Receipt"),
    ]
    pack = [
        step("box", graph="fields.Graph"),
        step("label", 'after="box"', "box.Token", graph="fields.Graph"),
        '<output name="Token">label.Token</output>',
    ]
    in_turn = '<concurrency per="Customer">1</concurrency>'
    return (
        endpoint(f"<concurrency>{CONCURRENCY}</concurrency><timeout>PT{TIMEOUT}S</timeout>"),
        job("DO", "Got"),
        job("UNDO", "Token"),
        job("TURN", "Got", in_turn, extra="<idempotent>true</idempotent>"),
        orchestration("ORDER", in_turn, f"<workflow>{''.join(order)}</workflow>"),
        orchestration("PACK", f"<workflow>{''.join(pack)}</workflow>"),
    )
