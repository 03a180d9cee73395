"""`graph`."""

import re
from xml.sax.saxutils import escape

import pytest

from tests.support.batches import WORK, batch, cycle, hourly, job
from tests.support.features import SERVER, calling
from tests.support.site import orchestration

BATCHES = (
    WORK,
    batch(
        cycle(job("LAST", "FIRST RMS/POST", days="Mon Sun"), job("FIRST", external="TILLS", skip_on_error="true")),
        hourly(job("REFRESH", enabled="false", then="RMS")),
    ),
    batch(cycle(job("POST")), name="RMS"),
)


def drawn(site, name, *parts):
    site.write(*parts)
    return [line.strip() for line in site.cli("graph", name).stdout.splitlines()]


def test_a_workflow_shows_its_conditions_items_undos_approvals_and_waits_without_a_store(local):
    steps = """<workflow>
      <step name="read" starts="A" for_each="fields.Meters" parallel="5" undo="B"/>
      <approval name="end" after="read" when="length(read) > `2`" timeout="P2D">Bill {Who}?</approval>
      <wait name="paid" after="read" match="Customer" on_failure="continue"/>
      <wait name="grace" after="end paid" for="PT90M"/>
    </workflow>"""
    assert drawn(local, "BILL", SERVER, calling("A"), calling("B"), orchestration("BILL", steps)) == [
        "flowchart TD",
        's0[["read<br>for each of fields.Meters, 5 at a time<br>starts A"]]',
        'u0>"B"]',
        "s0 -. undo .-> u0",
        's1{{"end<br>when length(read) #62; #96;2#96;<br>waits for an approval<br>Bill {Who}?<br>fails after P2D"}}',
        "s0 --> s1",
        's2(["paid<br>waits for a Signal with the same Customer<br>counts as done if it fails"])',
        "s0 --> s2",
        's3(["grace<br>waits for PT1H30M"])',
        "s1 --> s3",
        "s2 --> s3",
    ]
    assert not (local.folder / ".orchestrator" / "store.db").exists()


def test_a_cycle_shows_its_jobs_and_what_they_wait_for_outside_it(local):
    assert drawn(local, "RSP.Nightly", *BATCHES) == [
        "flowchart TD",
        'subgraph f0 ["RSP/Nightly/Nightly"]',
        'j0["LAST<br>starts WORK<br>only on Mon, Sun"]',
        'j1["FIRST<br>starts WORK<br>is skipped if it fails"]',
        "end",
        'e3(["RMS/Nightly/Nightly/POST"])',
        "j1 --> j0",
        "e3 --> j0",
        'e4(["the outside event TILLS"])',
        "e4 --> j1",
    ]


def test_a_batch_shows_all_its_cycles_and_what_their_jobs_start(local):
    lines = drawn(local, "RSP", *BATCHES)
    assert {'subgraph f0 ["RSP/Nightly/Nightly"]', 'subgraph f1 ["RSP/Hourly/Hourly"]'} <= set(lines)
    assert 'j2["REFRESH<br>starts WORK<br>is disabled"]' in lines
    assert lines[-2:] == ['e7(["RMS/Nightly"])', "j2 -. then .-> e7"]


@pytest.mark.parametrize(
    ("text", "special"),
    [
        ('say "no" #35; &amp; <b>now</b>', '"'),
        ("<script>alert(1)</script>", "<"),
        ("`code` *stress* $$x$$", "*"),
        ("an _aside_", "_"),
        ("%%{init: 1}%% fa:fa-car", "%%"),
        ("go in direction LR", "direction LR"),
        ("see [this](that)", "]("),
        ("1. für Müller", "1."),
    ],
)
def test_text_that_means_something_to_mermaid_is_written_as_character_codes(local, text, special):
    steps = f'<workflow><approval name="ask">{escape(text)}</approval></workflow>'
    label = drawn(local, "ASK", orchestration("ASK", steps))[1].removesuffix('"}}').split("<br>")[-1]
    assert special not in label
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == text


@pytest.mark.parametrize(
    ("name", "said"),
    [("WORK", "has no <workflow> and is no cycle of a batch"), ("RSP.Nightyl", 'did you mean "RSP.Nightly"?')],
)
def test_what_has_no_graph_is_refused(local, name, said):
    local.write(*BATCHES)
    result = local.cli("graph", name, exit_code=1)
    assert (said in result.stderr, result.stdout) == (True, "")
