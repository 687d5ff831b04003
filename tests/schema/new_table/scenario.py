"""Uses the example table as two teammates. It adds to the catalog, so it needs its own process."""

import json
import sys
from pathlib import Path

from lucky_schema import migrate, tables
from tests.schema.new_table.model import Remark

tables.MODELS += (Remark,)
tables.base.REGISTRY.configure()
migrate.SQLITE_MIGRATIONS.append(Path(__file__).with_name("sqlite.sql"))
migrate.FORMAT += 1

from lucky_sync.maintenance import delete  # noqa: E402
from lucky_sync.privacy import rules  # noqa: E402
from tests.laptop import Laptop  # noqa: E402
from tests.samples import add_invocation, add_version  # noqa: E402
from tests.sync.records import add  # noqa: E402
from tests.sync.sides import shell  # noqa: E402


def remarks(laptop):
    return [name for (name,) in shell(laptop.path, "SELECT remark_id FROM Remark ORDER BY 1")]


mine, theirs = (
    Laptop(Path(f"{name}.db"), settings) for name, settings in json.load(sys.stdin).items()
)
mine.store._database.write(lambda db: rules.keep_local(db, "private"))
for name in ("shared", "other", "private", "later_private"):
    add_version(mine.store, f"v_{name}", name)
    add_invocation(mine.store, f"i_{name}", f"v_{name}")
mine.sync()
# The server has this invocation, so only the declaration can keep its remark back.
mine.store._database.write(lambda db: rules.keep_local(db, "later_private"))
for name in ("shared", "other", "private", "later_private"):
    add(mine.store, Remark(remark_id=name, wf_invocation_id=f"i_{name}", content="Hello"))
mine.sync()

theirs.pull(workflow_id="shared")
seen = {"pulled": remarks(theirs)}
add(theirs.store, Remark(remark_id="reply", wf_invocation_id="i_shared", content="Hi"))
theirs.sync()
mine.pull()
seen["verified"] = mine.verify().matches

mine.store.files.export_jsonl("shared.jsonl", workflow_id="shared")
copy = Laptop(Path("copy.db"), {})
copy.store.files.import_jsonl("shared.jsonl")
seen["exported"] = remarks(copy)

mine.store._database.write(lambda db: delete.delete_unsynced(db, ("Workflow", "private")))
seen["after_delete"] = remarks(mine)
print(json.dumps(seen))
