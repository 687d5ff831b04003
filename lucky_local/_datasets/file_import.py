"""Importing a dataset from JSON Lines, JSON, CSV or TSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from lucky_local._core.long_running import Progress, Steps
from lucky_local._core.operation import store_method
from lucky_local._datasets.versions import DatasetImport, add_placed
from lucky_local._readers import columns, delimited, json_stream
from lucky_local._readers.text import FilePath, Text, open_text
from lucky_schema.errors import InvalidInput, warn

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
_JSON = (".json", ".jsonl", ".ndjson")
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip")
_ADVICE = "Save the file as UTF-8, or name its encoding, such as --encoding cp1252."


@store_method("datasets.import_file")
def import_file(
    steps: Steps,
    path: FilePath,
    *,
    name: str,
    input: str | Sequence[str],
    expected: str | Sequence[str] = (),
    encoding: str | None = None,
    progress: Progress | None = None,
) -> DatasetImport:
    """Make a file's cases the latest version of a dataset. A bad file imports nothing.

    One `input` column gives its value as `workflow_input`, and several give an object. `expected`
    gives `ground_truth` in the same way.
    """
    inputs, answers = _names(input), _names(expected)
    if not inputs:
        raise InvalidInput("input must name at least one column.", "input")
    with open_text(path, encoding, _ADVICE) as text:
        return add_placed(steps, name, _cases(text, inputs, answers), str(text.path), progress)


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(given or ()))


def _cases(
    text: Text, inputs: list[str], answers: list[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    unanswered, first_unanswered = 0, ""
    read, blank = (_from_table, "") if _is_table(text) else (_from_json, None)
    for where, values in read(text, inputs + answers):
        place = f"{text.path}, {where}"
        given = _joined(inputs, values, blank)
        truth = _joined(answers, values[len(inputs) :], blank)
        if given is None:
            cause = f"it has nothing in {columns.listed(inputs)}. Fill it in, or remove the row."
            raise InvalidInput(f"{place}: {cause}", "input")
        if answers and truth is None:
            unanswered, first_unanswered = unanswered + 1, first_unanswered or where
        yield place, {"workflow_input": given, "ground_truth": truth}
    if unanswered:
        warn(
            f"{text.path}: {columns.listed(answers)} is empty in {unanswered:,} of the cases, "
            f"first on {first_unanswered}. They have no ground truth."
        )


def _joined(names: list[str], values: list[Any], blank: str | None) -> Any:
    """Keys are spelled as they were asked for, so a header's letter case changes no ID."""
    members = dict(zip(names, values, strict=False))
    if all(value == blank for value in members.values()):
        return None
    return values[0] if len(names) == 1 else members


def _is_table(text: Text) -> bool:
    suffix = text.path.suffix.lower()
    if suffix in _NOT_TEXT:
        raise InvalidInput(f"{text.path} is not text. Save it as CSV or JSON Lines.", "path")
    return suffix in _DELIMITERS or not (suffix in _JSON or text.first_character() in ("{", "["))


def _from_table(text: Text, wanted: list[str]) -> Iterator[tuple[str, list[Any]]]:
    usual = _DELIMITERS.get(text.path.suffix.lower(), "\t")
    return ((f"line {line}", cells) for line, cells in delimited.read(text, wanted, usual))


def _from_json(text: Text, wanted: list[str]) -> Iterator[tuple[str, list[Any]]]:
    return ((where, _pick(text, where, it, wanted)) for where, it in _objects(text, wanted))


def _objects(text: Text, wanted: list[str]) -> Iterator[tuple[str, Any]]:
    for line, entry in json_stream.entries(text):
        if key := _wrapped_list(entry, wanted):
            for number, item in enumerate(entry[key], 1):
                yield f"line {line}, item {number} of {key!r:.40}", item
        else:
            yield f"line {line}", entry


def _wrapped_list(entry: object, wanted: list[str]) -> str | None:
    """The key of the cases in a file such as `{"examples": [...]}`."""
    if not isinstance(entry, dict) or any(columns.places(name, list(entry)) for name in wanted):
        return None
    keys = [k for k, v in entry.items() if v and isinstance(v, list) and isinstance(v[0], dict)]
    return keys[0] if len(keys) == 1 else None


def _pick(text: Text, where: str, entry: object, wanted: list[str]) -> list[Any]:
    if not isinstance(entry, dict):
        cause = f"a case must be a JSON object; got {entry!r:.40}."
        raise InvalidInput(f"{text.path}, {where}: {cause}", "path")
    keys, values = list(entry), []
    for name in wanted:
        places = columns.places(name, keys)
        if len(places) != 1:
            raise InvalidInput(f"{text.path}, {where}: {columns.why_not(name, keys)}", "path")
        values.append(entry[keys[places[0]]])
    return values
