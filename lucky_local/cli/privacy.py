"""`lucky privacy`: what stays on the laptop, and what is redacted on its way up."""

from typing import Annotated, Literal

import typer

from lucky_local.cli import output
from lucky_local.cli.options import Db, Json, hand_down, open_store
from lucky_schema.catalog import TABLES
from lucky_schema.engine import rows
from lucky_schema.engine.jobs import Job
from lucky_sync.local import outbox
from lucky_sync.privacy import rules as privacy_rules

app = typer.Typer()
group = typer.Typer()
app.add_typer(group, name="privacy")

WorkflowId = Annotated[str, typer.Argument(metavar="WORKFLOW")]
Pattern = Annotated[str, typer.Argument(metavar="PATTERN", help="A Python regular expression.")]


@group.callback(invoke_without_command=True)
def show(context: typer.Context, db: Db = None, as_json: Json = False) -> None:
    """Show or change the rules for what leaves this laptop."""
    if not hand_down(context, db=db, as_json=as_json):
        with open_store(db) as store:
            _tell(store._database.read(privacy_rules.load), as_json)


@group.command("keep-local")
def keep_local(workflow: WorkflowId, db: Db = None, as_json: Json = False) -> None:
    """Never send this workflow, its versions, its invocations or their audits."""
    _change(db, lambda connection: privacy_rules.keep_local(connection, workflow), as_json)
    with open_store(db) as store:
        table = TABLES["Workflow"]
        if not store._database.read(lambda c: rows.exists(c, table, workflow)):
            output.note(f"No workflow is called {workflow!r} yet. The rule will apply once one is.")
        elif store._database.read(lambda c: outbox.entry(c, (table.name, workflow))).tokens:
            output.note("What was already sent stays on the server.")


@group.command()
def share(workflow: WorkflowId, db: Db = None, as_json: Json = False) -> None:
    """Undo keep-local: the workflow's rows go up with the next sync."""
    _change(db, lambda connection: privacy_rules.keep_local(connection, workflow, False), as_json)


@group.command()
def redact(pattern: Pattern, db: Db = None, as_json: Json = False) -> None:
    """Send [REDACTED] in place of text that matches. The file keeps the text."""
    _change(db, lambda connection: privacy_rules.redact(connection, pattern), as_json)


@group.command()
def unredact(pattern: Pattern, db: Db = None, as_json: Json = False) -> None:
    """Remove a pattern. Rows that were already sent stay as they are."""
    _change(db, lambda connection: privacy_rules.redact(connection, pattern, False), as_json)


@group.command()
def builtin(
    state: Annotated[Literal["on", "off"], typer.Argument(case_sensitive=False)],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Turn the redaction of well-known API key formats on or off."""
    _change(db, lambda connection: privacy_rules.use_builtin(connection, state == "on"), as_json)


def _change(db: str | None, job: Job[privacy_rules.Rules], as_json: bool) -> None:
    # A rule may come before the first row.
    with open_store(db, create=True) as store:
        _tell(store._database.write(job), as_json)


def _tell(rules: privacy_rules.Rules, as_json: bool) -> None:
    if as_json:
        output.as_json(rules)
        return
    output.facts(
        [
            ("API key formats", "redacted" if rules.builtin else "sent as they are"),
            *(("Redacted", pattern) for pattern in rules.patterns),
            *(("Stays local", workflow) for workflow in rules.workflows),
        ]
    )
