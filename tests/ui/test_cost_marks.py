"""Pages mark estimated and unknown costs, and spans that lost attributes."""

from tests.otel.recording import record, root, span


def test_pages_mark_estimates_unknown_costs_and_dropped_attributes(file_store, client):
    def call(number, model, **fields):
        attributes = {"gen_ai.request.model": model, "gen_ai.usage.input_tokens": 1000}
        return span(number, 1, attributes, **fields)

    spans = [call(2, "gpt-4o"), call(3, "home-made", dropped_attributes=9)]
    record(file_store, [*spans, root({"session.id": "chat-1"})])
    [row] = file_store.list_invocations()
    page = client.get("/invocation", params={"id": row.wf_invocation_id}).text
    assert "dropped 9 attributes" in page
    assert "/conversation?id=chat-1" in page
    for path in ("/", "/invocations?conversation=chat-1", f"/version?id={row.wf_version_id}"):
        assert "~$0.0025 + 1 unknown" in client.get(path).text, path
    assert "~$0.0025 + 1 unknown" in page
    assert "No invocation matches" in client.get("/invocations?conversation=other").text
