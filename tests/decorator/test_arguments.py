"""Which arguments a recorded call keeps."""

from dataclasses import dataclass

import httpx
import pytest

KEY = "sk-" + "A1b2C3d4" * 6


@dataclass
class Settings:
    model: str
    openai_api_key: str


class Connection:
    def __repr__(self):
        return "Connection(password='hunter2')"


@pytest.fixture
def captured(record, file_store):
    def call(*args, exclude=(), **kwargs):
        record(lambda first=None, *rest, **options: None, exclude=exclude)(*args, **kwargs)
        return file_store.list_invocations()[0].workflow_input

    return call


def test_they_are_kept_by_name_as_they_were_on_entry(record, file_store, captured):
    record(lambda history: history.append("later"))(["first"])
    assert file_store.list_invocations()[0].workflow_input == {"history": ["first"]}
    assert captured(1, 2, 3, seed=4) == {"first": 1, "rest": [2, 3], "seed": 4}


def test_exclude_leaves_out_some_or_all(captured):
    assert captured(1, seed=4, size=5, exclude=["first", "seed"]) == {"size": 5}
    assert captured(1, seed=4, exclude="options") == {"first": 1}
    assert captured(1, seed=4, exclude=True) is None


def test_clients_and_keys_are_left_out(captured, caplog):
    with httpx.Client() as http:
        kept = captured(http, llm_client=object(), api_key="a", token="b", dbPassword="c", n=1)
    assert kept == {"n": 1}
    assert captured(db=Connection()) == {"db": "[not JSON: <Connection>]"}
    assert not caplog.records


def test_keys_inside_other_values_are_masked(captured):
    kept = captured(Settings("small", "a"), headers={"X-Api-Key": "b"}, note=f"use {KEY}")
    assert kept == {
        "first": {"model": "small", "openai_api_key": "[REDACTED]"},
        "headers": {"X-Api-Key": "[REDACTED]"},
        "note": "use [REDACTED]",
    }


def test_names_that_only_resemble_those_are_kept(captured):
    data = {"max_tokens": 5, "tokens": ["a"], "key": "k", "client": "Acme", "secretary": "s"}
    assert captured(**data) == data


def test_an_iterator_is_left_for_the_function(record):
    assert record(lambda items: list(items))(iter("ab")) == ["a", "b"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"openai_key": "a", "XAPIKey": "b", "jwt": "c"}, None),
        ({"github_token": "a1" * 10, "eos_token": "</s>"}, {"eos_token": "</s>"}),
        ({"auth": ("me", "secret")}, None),
        ({"auth": "basic"}, {"auth": "basic"}),
        ({"url": "postgres://me:hunter2@db/x"}, {"url": "postgres://me:[REDACTED]@db/x"}),
        ({"url": "http://host:80/a@b"}, {"url": "http://host:80/a@b"}),
        ({"note": f"Bearer {'a1' * 10} sent"}, {"note": "Bearer [REDACTED] sent"}),
        ({"note": "Bearer responsibilities"}, {"note": "Bearer responsibilities"}),
    ],
)
def test_secrets_are_told_from_data_by_name_and_form(captured, given, kept):
    assert captured(**given) == kept


def test_a_result_that_is_self_or_a_client_is_stored_as_its_type(record, file_store):
    @dataclass
    class Client:
        name: str

        @record
        def chained(self):
            return self

    Client("Acme").chained()
    record(lambda: httpx.Client())().close()
    record(lambda: Client("Acme"))()
    outputs = [row.workflow_output for row in file_store.list_invocations()]
    assert outputs == [{"name": "Acme"}, "[not JSON: <Client>]", "[not JSON: <Client>]"]
