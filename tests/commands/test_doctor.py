"""Each finding comes with a fix."""

import json

import pytest

import lucky_local
from lucky_sync.maintenance.doctor import has_wal_reset_fix
from tests.samples import add_invocation, add_version


def findings(lucky, *arguments, **options):
    found = json.loads(lucky("doctor", "--json", *arguments, **options).stdout)
    assert all(finding["fix"] for finding in found if finding["level"] != "ok")
    return {finding["check"]: finding for finding in found}


def test_a_members_laptop_passes_every_check(lucky, mine):
    found = findings(lucky, env=mine.env)
    checks = ("file", "settings", "login", "membership", "schema")
    assert [found[check]["level"] for check in checks] == ["ok"] * 5


def test_working_offline_is_no_problem_and_no_file_is_made(lucky, tmp_path):
    found = findings(lucky)
    assert found["file"]["level"] == found["settings"]["level"] == "warning"
    assert list(tmp_path.iterdir()) == []


def test_login_membership_and_a_reset_are_told_apart(lucky, server, mine):
    signed_out = mine.env | {"LUCKY_EMAIL": ""}
    assert "lucky login" in findings(lucky, code=1, env=signed_out)["login"]["fix"]
    outsider = server.sign_up(member=False).settings()
    assert "add-member" in findings(lucky, code=1, env=outsider)["membership"]["fix"]
    add_version(mine.store)
    mine.sync()
    server.empty()
    assert "--resend" in findings(lucky, code=1, env=mine.env)["link"]["fix"]


def test_a_damaged_file_in_a_synced_folder_gets_both_findings(lucky, tmp_path):
    path = tmp_path / "Dropbox" / "lab.db"
    with lucky_local.open(path) as store:
        add_version(store)
        add_invocation(store)
    content = bytearray(path.read_bytes())
    content[4096 * 3 : 4096 * 9] = b"\xff" * 4096 * 6
    path.write_bytes(content)
    found = findings(lucky, "--db", path, code=1)
    assert (found["file"]["level"], found["location"]["level"]) == ("problem", "warning")
    assert "lucky backup" in found["file"]["fix"]


@pytest.mark.parametrize(
    ("version", "fixed"),
    [
        ((3, 40, 1), False),
        ((3, 44, 5), False),
        ((3, 44, 6), True),
        ((3, 45, 9), False),
        ((3, 50, 7), True),
        ((3, 51, 2), False),
        ((3, 51, 3), True),
        ((3, 53, 0), True),
    ],
)
def test_sqlite_versions_with_the_wal_reset_fix_are_known(version, fixed):
    assert has_wal_reset_fix(version) is fixed


def test_a_finding_is_not_named_after_a_word_in_an_address(lucky, mine):
    found = findings(lucky, code=1, env=mine.env | {"LUCKY_EMAIL": "setup@example.com"})
    assert found["login"]["level"] == "problem"
    found = findings(
        lucky, code=1, env=mine.env | {"SUPABASE_URL": f"{mine.env['SUPABASE_URL']}/login"}
    )
    assert "login" not in found
