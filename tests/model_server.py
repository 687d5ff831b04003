"""A scripted, OpenAI-compatible model server on loopback, which keeps a record of every call.

    def script(messages):
        return "4" if messages[-1].role == "tool" else [ToolCall("add", {"a": 2, "b": 2})]

    with ModelServer(script) as server:
        OpenAI(base_url=server.url, api_key="none")  # or a process with server.environment
    server.calls[0].input_tokens

It serves Chat Completions, plain or streamed, and the Responses API, plain.
"""

import json
import threading
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict
    id: str = ""
    """The server fills it in."""


@dataclass(frozen=True)
class Message:
    """The same for both APIs."""

    role: str
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None

    @property
    def tokens(self):
        return 3 + len(self.text.split()) + 5 * len(self.tool_calls)


@dataclass(frozen=True)
class Call:
    id: str
    model: str
    messages: list[Message]
    answer: Message
    cached_tokens: int
    """Part of the input tokens."""
    request: dict = field(repr=False)

    @property
    def input_tokens(self):
        return sum(message.tokens for message in self.messages)

    @property
    def output_tokens(self):
        return self.answer.tokens


class HttpError(Exception):
    """A script raises it to make a call fail."""

    def __init__(self, status, message="The script refused this call."):
        super().__init__(message)
        self.status = status


class ModelServer:
    """`script` gets a call's messages, and returns text or a list of ToolCall.

    With `caching`, all the input before the model's last answer is reported as cached.
    """

    def __init__(self, script, *, caching=False):
        self.calls = []
        """Those that were answered, in order."""
        self._script, self._caching = script, caching
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.answer = self._answer
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.environment = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_BASE": self.url,
            "OPENAI_API_KEY": "none",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, request, messages):
        reply = self._script(messages)
        answered = [place for place, message in enumerate(messages) if message.role == "assistant"]
        cached = messages[: answered[-1]] if answered and self._caching else []
        with self._lock:
            number = len(self.calls) + 1
            if isinstance(reply, str):
                answer = Message("assistant", reply)
            else:
                named = (replace(c, id=f"call_{number}_{n}") for n, c in enumerate(reply))
                answer = Message("assistant", tool_calls=tuple(named))
            cached_tokens = sum(message.tokens for message in cached)
            self.calls.append(
                Call(f"resp_{number}", request["model"], messages, answer, cached_tokens, request)
            )
            return self.calls[-1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            if self.path == "/v1/chat/completions":
                call = self.server.answer(request, [_chat_message(m) for m in request["messages"]])
                if request.get("stream"):
                    events = (*map(json.dumps, _chunks(call)), "[DONE]")
                    self._send(200, "".join(f"data: {e}\n\n" for e in events), "text/event-stream")
                else:
                    self._send(200, json.dumps(_completion(call)))
            elif self.path == "/v1/responses" and not request.get("stream"):
                call = self.server.answer(request, _response_input(request))
                self._send(200, json.dumps(_response(call)))
            else:
                raise HttpError(404, f"The model server does not serve this call to {self.path}.")
        except HttpError as error:
            self._send(error.status, json.dumps({"error": {"message": str(error)}}))

    def _send(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body := text.encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _tool_call(function, call_id):
    return ToolCall(function["name"], json.loads(function["arguments"]), call_id)


def _function(tool_call):
    return {"name": tool_call.name, "arguments": json.dumps(tool_call.arguments)}


def _chat_message(given):
    calls = tuple(_tool_call(c["function"], c["id"]) for c in given.get("tool_calls") or ())
    return Message(given["role"], _text(given.get("content")), calls, given.get("tool_call_id"))


def _completion(call):
    message = {"role": "assistant", "content": call.answer.text or None}
    if calls := call.answer.tool_calls:
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": _function(c)} for c in calls
        ]
    finish_reason = "tool_calls" if calls else "stop"
    return {
        "id": call.id,
        "object": "chat.completion",
        "created": 1_750_000_000,
        "model": call.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": call.input_tokens,
            "completion_tokens": call.output_tokens,
            "total_tokens": call.input_tokens + call.output_tokens,
            "prompt_tokens_details": {"cached_tokens": call.cached_tokens},
        },
    }


def _chunks(call):
    whole = _completion(call) | {"object": "chat.completion.chunk"}
    usage, [choice], text = whole.pop("usage"), whole.pop("choices"), call.answer.text
    deltas = [{"role": "assistant"}]
    deltas += [{"content": text[start : start + 4]} for start in range(0, len(text), 4)]
    for index, tool_call in enumerate(choice["message"].get("tool_calls", ())):
        deltas.append({"tool_calls": [tool_call | {"index": index}]})
    for delta in deltas:
        yield whole | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield whole | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if call.request.get("stream_options", {}).get("include_usage"):
        yield whole | {"choices": [], "usage": usage}


def _response_input(request):
    """The Responses API gives each of an answer's tool calls as an item of its own."""
    messages = [Message("system", request["instructions"])] if request.get("instructions") else []
    items = request["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if item.get("type") == "function_call":
            earlier = messages.pop().tool_calls if messages[-1].tool_calls else ()
            calls = (*earlier, _tool_call(item, item["call_id"]))
            messages.append(Message("assistant", tool_calls=calls))
        elif item.get("type") == "function_call_output":
            messages.append(Message("tool", _text(item["output"]), tool_call_id=item["call_id"]))
        else:
            messages.append(Message(item["role"], _text(item["content"])))
    return messages


def _response(call):
    output = [
        {"type": "function_call", "id": f"fc_{c.id}", "call_id": c.id, **_function(c)}
        for c in call.answer.tool_calls
    ]
    if not output:
        content = [{"type": "output_text", "text": call.answer.text, "annotations": []}]
        output = [
            {"type": "message", "id": f"msg_{call.id}", "role": "assistant", "content": content}
        ]
    return {
        "id": call.id,
        "object": "response",
        "created_at": 1_750_000_000,
        "model": call.model,
        "status": "completed",
        "instructions": call.request.get("instructions"),
        "output": [item | {"status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": call.request.get("tools", []),
        "usage": {
            "input_tokens": call.input_tokens,
            "input_tokens_details": {"cached_tokens": call.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": call.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": call.input_tokens + call.output_tokens,
        },
    }
