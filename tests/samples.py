"""Small records that many tests start from."""

DSL = {
    "entryNodeId": "solver",
    "nodes": [
        {
            "nodeId": "solver",
            "modelName": "small",
            "systemPrompt": "Solve it.",
            "handOffs": ["checker"],
        },
        {"nodeId": "checker", "codeTools": ["calculator"], "handOffs": ["end"]},
    ],
}


def add_version(store, wf_version_id="v1", workflow_id="qa", **columns):
    store.ensure_workflow_exists(workflow_id, "Answers questions")
    columns = {"dsl": DSL, "commit_message": "first", "operation": "init", **columns}
    return store.create_workflow_version(
        wf_version_id=wf_version_id, workflow_id=workflow_id, **columns
    )


def add_invocation(store, wf_invocation_id="wfi_1", version="v1", *, fitness=1, **columns):
    """A completed invocation, with one node and one message: three rows."""
    with store.invocation(wf_invocation_id, version, **columns) as run:
        with run.node("solver") as node:
            node.message("assistant", {"text": "4"})
            node.output, node.usd_cost = "4", 0.002
        run.output, run.fitness = "4", fitness
    return store.load_workflow_invocation(wf_invocation_id)
