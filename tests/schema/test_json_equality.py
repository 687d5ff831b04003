"""Two JSON values are equal when Postgres says so."""

from itertools import combinations

from lucky_schema.kinds import JSON

TEXTS = [
    *("1", "1.0", "1e0", "10e-1", "true", '"1"', "[1]", "0", "-0.0", "false", '""', "[]", "{}"),
    *("100", "1e2", "1e22", "10000000000000000000000", "10000000000000000000001", "0.1"),
    *("0.10000000000000000001", '"é"', '"\\u00e9"', '"e\\u0301"', "[1,2]", "[2,1]", "[null]"),
    *('{"a":1,"b":2}', '{"b": 2.0, "a": 1}', '{"a":1}', '{"a":1,"b":null}', '{"a":0,"a":1}'),
]


def test_equality_is_that_of_jsonb(running_server):
    equal = running_server.sql(
        "select a, b from unnest(%s::text[]) a, unnest(%s::text[]) b where a::jsonb = b::jsonb",
        (TEXTS, TEXTS),
    )
    for pair in combinations(TEXTS, 2):
        assert JSON.same(*pair) == (pair in equal), pair
