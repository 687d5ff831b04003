import json
from pathlib import Path

import pytest

from lucky_local import InvalidInput
from tests.samples import DSL


def test_a_dsl_file_gives_one_version_however_it_was_saved(file_store, lucky):
    Path("qa.json").write_text(json.dumps(DSL))
    Path("copy").write_bytes(json.dumps(DSL, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    version = file_store.files.import_workflow("qa.json")
    done = lucky("workflows", "import", "copy", "--workflow", "qa", "--db", "lab.db", "--json")
    assert json.loads(done.stdout)["wf_version_id"] == version.wf_version_id
    assert len(file_store.nodes.list_versions(version.wf_version_id)) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ('{\n"nodes": [,]}', "line 2"),
        ("[]", "JSON object"),
        ("{}\n{}", "line 2: more follows"),
        ('{"nodes": [{"nodeId": "a"}, {"nodeId": "a"}]}', "two nodes"),
    ],
)
def test_a_bad_dsl_file_adds_nothing(file_store, content, message):
    Path("qa.json").write_text(content)
    with pytest.raises(InvalidInput, match=f"qa.json.*{message}"):
        file_store.files.import_workflow("qa.json")
    assert file_store.sync_status().rows == 0
