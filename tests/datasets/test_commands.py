import json
from pathlib import Path


def test_import_list_and_show(lucky):
    lucky("datasets", "list", code=1)
    assert not Path(".lucky").exists()
    Path("x.csv").write_text("q,a\n\x1b[2J[red]one,1\ntwo,2\ntwo,2\n")
    command = ("datasets", "import", "x.csv", "--name", "d", "--input", "q", "--expected", "a")
    assert "Left out 1 repeat" in lucky(*command).stdout
    assert json.loads(lucky(*command, "--json").stdout)["added"] == 0
    [listed] = json.loads(lucky("datasets", "list", "--json").stdout)
    assert (listed["name"], listed["cases"], listed["versions"]) == ("d", 2, 1)
    assert "\\x1b[2J[red]one" in lucky("datasets", "show", "d").stdout
    shown = json.loads(lucky("datasets", "show", "d", "--offset", 1, "--json").stdout)
    assert [record["workflow_input"] for record in shown["records"]] == ["two"]
