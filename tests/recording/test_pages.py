from itertools import combinations
from random import Random

import pytest

import lucky_local
from tests.recorded import add_cases, add_run, at, ran
from tests.samples import add_version


def test_any_mix_of_filters_gives_the_same_page_as_filtering_by_hand(file_store):
    store, random = file_store, Random(1)
    workflows = {"v1": "qa", "v2": "qa", "v3": "rare"}
    cases, runs = add_cases(store, 2), [add_run(store), add_run(store, "run_2"), {}]
    with store.transaction():
        for version, workflow in workflows.items():
            add_version(store, version, workflow)
        for _ in range(300):
            (version,) = random.choices(list(workflows), (10, 10, 1))
            status = random.choice(["completed", "failed"])
            when = at(random.randrange(40))
            ran(
                store,
                version,
                1,
                random.choice(cases),
                status=status,
                start_time=when,
                **random.choice(runs),
            )
    everything = store.list_invocations()
    for version in ("v1", "v3"):
        filters = {"workflow_id": workflows[version], "wf_version_id": version, "status": "failed"}
        filters |= {"dataset_record_id": cases[0], **runs[0]}
        for pair in (*combinations(filters.items(), 1), *combinations(filters.items(), 2)):
            wanted = [
                row
                for row in everything
                if at(5) <= row.start_time < at(35)
                and set(pair) <= {*vars(row).items(), ("workflow_id", workflows[row.wf_version_id])}
            ]
            page = store.list_invocations(
                **dict(pair), since=at(5), until=at(35), limit=3, offset=1
            )
            assert page == wanted[1:4], pair


@pytest.fixture(scope="module")
def small_and_large():
    with lucky_local.open(":memory:") as small, lucky_local.open(":memory:") as large:
        for store, versions in ((small, 25), (large, 125)):
            run = add_run(store)
            for number in range(versions):
                add_version(store, f"v{number}", "qa" if number else "old")
                for place in range(100):
                    name = ran(store, f"v{number}", name=f"i{number}-{place}.", **run)
                    store.messages.save(wf_invocation_id=name, role="user", payload="hello")
        yield small, large


def steps(store, ask):
    """How many instructions SQLite runs, which unlike time is the same on every machine."""
    ticks = []
    store._database.writer().set_progress_handler(lambda: ticks.append(1), 10)
    ask(store)
    store._database.writer().set_progress_handler(None, 0)
    return len(ticks)


@pytest.mark.parametrize(
    "filters",
    [
        {},
        {"workflow_id": "qa"},
        {"workflow_id": "qa", "since": at(-1e9)},
        {"workflow_id": "old", "status": "completed"},
        {"wf_version_id": "v0", "run_id": "run_1"},
        {"run_id": "run_1", "status": "failed"},
        {"search": "hello", "workflow_id": "qa"},
        {"search": "hello", "workflow_id": "old"},
    ],
)
def test_a_first_page_takes_no_more_steps_in_a_larger_file(small_and_large, filters):
    small, large = (
        steps(store, lambda s: s.list_invocations(limit=20, **filters)) for store in small_and_large
    )
    assert large <= 1.2 * small


def test_a_lookup_takes_no_more_steps_in_a_larger_file(small_and_large):
    small, large = (steps(s, lambda s: s.trace(s.find("i7-7.").id)) for s in small_and_large)
    assert large <= 1.2 * small
