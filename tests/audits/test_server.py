import random
from dataclasses import asdict
from datetime import timedelta

from lucky_local.supervisor import Supervisor
from tests.audits.samples import NOON, Policy, add_raw, decide, old_database
from tests.samples import add_invocation, add_version

LAG = "/rest/v1/rpc/lucky_decision_lag"


def supervisor_of(laptop):
    return Supervisor(laptop.store, default=Policy(laptop.store))


def test_audits_are_pushed_verified_and_pulled_unchanged(server, mine, theirs):
    decide(mine.store, 1.5, "block")
    mine.store.audits.write_audit_event(task_id="t", event_type="NOTE", payload=[0, ""])
    mine.sync()
    assert mine.verify().matches
    theirs.pull()
    assert theirs.store.audits.list("t") == mine.store.audits.list("t") != []
    assert theirs.verify().matches


def test_verify_finds_an_audit_that_the_server_lost_and_repairs_it(server, mine):
    decide(mine.store, 1)
    mine.sync()
    server.sql("truncate task_audits")
    decide(mine.store, 2)
    assert not mine.verify().matches
    mine.verify(repair=True)
    mine.sync()
    assert server.sql("select count(*) from task_audits") == [(2,)]


def test_teammates_who_decide_one_event_do_not_clash(server, mine, theirs):
    add_version(mine.store)
    add_invocation(mine.store)
    mine.sync()
    assert supervisor_of(theirs).poll() == []
    theirs.pull()
    for laptop in (mine, theirs):
        assert len(supervisor_of(laptop).poll()) == 2
    for laptop in (mine, theirs, mine):
        laptop.sync(pull=True)
        status = laptop.store.sync_status()
        assert (status.pending, status.set_aside) == (0, 0)
    assert len(mine.store.audits.list()) == len(theirs.store.audits.list()) == 4


def test_a_pulled_decision_counts_and_a_pulled_ending_is_an_event(mine, theirs):
    add_version(mine.store)
    mine.store.create_workflow_invocation(wf_invocation_id="a", wf_version_id="v1")
    supervisor_of(mine).poll()
    mine.sync()
    theirs.pull(workflow_id="qa")
    assert supervisor_of(theirs).poll() == []
    mine.store.update_workflow_invocation("a", status="completed")
    mine.sync()
    theirs.pull()
    assert [event.event_type for event, _ in supervisor_of(theirs).poll()] == ["TASK_COMPLETED"]


def test_teammates_who_import_one_database_share_its_rows(server, mine, theirs, lucky):
    old_database("old.db", {}, {"created_at": None})
    for laptop in (mine, theirs):
        lucky("audits", "import", "old.db", env=laptop.env)
        laptop.sync()
        assert laptop.store.sync_status().set_aside == 0
    assert server.sql("select count(*) from task_audits") == [(2,)]


def test_postgres_gives_the_same_lag(server, accounts, mine):
    chance = random.Random(1)
    spellings = [
        *("2026-01-20 12:10:00", "2026-01-20T12:20", "2026-01-20T20:30:00+08", "2026-01-20"),
        *("2026-01-20T12:00:00.9999999Z", "2026-01-20T07:40:00.5-0500", "2026-01-20T12:00+16:00"),
        *("2026-02-30T12:00:00Z", "2026-01-20T24:00:00Z", "2026-01-20T12:00:60Z", "now", ""),
        *("2026-01-20T12:00:00Z\n", "1/2/2026", 1768910400, None, {"at": 1}),
    ]
    with mine.store.transaction():
        for _ in range(200):
            source = NOON + timedelta(minutes=chance.randrange(-90, 90))
            kind = chance.choice(["allow", "pause", "block", "retry", "require_review"])
            decide(mine.store, chance.uniform(-5, 5000), kind, source)
        for spelling in spellings:
            late = {"source_event_ts": spelling, "supervisor_processed_at": "2026-01-20T13:00Z"}
            add_raw(mine.store, late)
            add_raw(mine.store, late, processed="2026-01-20T14:00:00.000000Z")
            early = {"supervisor_processed_at": spelling}
            add_raw(mine.store, early, source="2026-01-20T11:00:00.000000Z")
        add_raw(mine.store, ["source_event_ts"])
        for event_type in ("SUPERVISOR_ERROR", "NOTE"):
            mine.store.audits.write_audit_event(
                task_id="t", event_type=event_type, source_event_ts=NOON
            )
    mine.sync()
    for window in (
        {},
        {"since": "2026-01-20T12:00:00Z"},
        {"until": "2026-01-20T12:00:00Z"},
        {"since": "2026-01-20T12:00:00.999999Z", "until": "2026-01-20T12:00:01Z"},
        {"since": "2026-01-20T12:10:00Z", "until": "2026-01-20T12:40:00Z"},
        {"since": "2027-01-01T00:00:00Z"},
    ):
        overall = asdict(mine.store.audits.decision_lag(**window))
        expected = {None: overall, **overall.pop("by_event_type")}
        reply = server.request("POST", LAG, token=accounts[1].token, json=window)
        assert {row.pop("event_type"): row for row in reply.raise_for_status().json()} == expected


def test_the_servers_lag_shows_an_outsider_nothing(server, mine):
    decide(mine.store, 1)
    mine.sync()
    outsider = server.sign_up(member=False)
    (overall,) = server.request("POST", LAG, token=outsider.token, json={}).json()
    assert (overall["count"], overall["max_ms"]) == (0, None)
    assert server.request("POST", LAG, json={}).status_code in (401, 403)
    assert server.request("POST", LAG, key=server.secret_key, json={}).json()[0]["count"] == 1
