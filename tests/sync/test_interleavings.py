"""Two stores and one server under random writes, pushes, pulls, faults and restarts.

SYNC_SEEDS=50 tries more seeds.
"""

import os
import random
from contextlib import suppress

import pytest

import lucky_local
from lucky_local import Conflict, NotFound, Offline
from lucky_schema.catalog import TABLES
from lucky_sync.inbound import pull
from lucky_sync.outbound import push
from lucky_sync.remote import server as calls
from tests.proxy import Proxy, Request, drop, during, lose_reply
from tests.samples import DSL, add_version
from tests.sync.records import say, start
from tests.sync.sides import in_file, on_server, shell

STEPS = 80
NOON = "2026-01-01T12:00:00Z"


def comparable(rows):
    """A definition has the times of whoever made it first."""
    for (table, _), row in rows.items():
        if TABLES[table].is_definition:
            row.update(created_at=None, updated_at=None)
    return rows


class Team:
    def __init__(self, laptops, proxy, chance, names_collide):
        self.laptops, self.proxy, self.chance = laptops, proxy, chance
        self.names_collide = names_collide
        self.standing = []
        """Every write that nobody has knowingly replaced: its laptop, key and row."""
        self.late = []

    def write(self, laptop):
        before = comparable(in_file(laptop.path))
        with suppress(Conflict, NotFound):
            self.some_write(laptop)()
        after = comparable(in_file(laptop.path))
        for key in before.keys() | after.keys():
            if before.get(key) != after.get(key):
                self.standing = [w for w in self.standing if w[1:] != (key, before.get(key))]
                if key in after:
                    self.standing.append((laptop, key, after[key]))

    def some_write(self, laptop):
        store, pick = laptop.store, self.chance.choice
        prefix = "" if self.names_collide else laptop.path.stem

        def known(table):
            found = shell(laptop.path, f'select "{TABLES[table].key}" from "{table}" order by 1')
            return pick([row[0] for row in found] or ["none"])

        def fresh():
            return f"{prefix}{self.chance.randrange(6)}"

        version, invocation = known("WorkflowVersion"), known("WorkflowInvocation")
        dsl, unique = {"nodes": DSL["nodes"][: pick([1, 2])]}, str(self.chance.random())
        evolution = store.evolution

        def generation():
            evolution.create_run(run_id=prefix + "r", goal_text="", config={}, start_time=NOON)
            evolution.create_generation(run_id=prefix + "r", generation_id=fresh(), start_time=NOON)

        return pick(
            [
                lambda: add_version(store, fresh(), dsl=dsl),
                lambda: start(store, fresh(), version, start_time=NOON),
                lambda: start(store, fresh(), version, start_time=NOON, feedback=unique),
                lambda: store.update_workflow_invocation(invocation, feedback=unique),
                lambda: store.update_workflow_invocation(invocation, extras=unique),
                lambda: store.update_workflow_invocation(invocation, status="completed"),
                lambda: say(store, unique, wf_invocation_id=invocation),
                generation,
                lambda: evolution.complete_generation(
                    known("Generation"), best_workflow_version_id=version
                ),
            ]
        )

    def push(self, laptop):
        def delay(request):
            self.late.append(request)

        faults = [Request.forward, lose_reply, delay, during(lambda: self.write(laptop))]
        self.through("lucky_push", self.chance.choice(faults), laptop.sync)

    def pull(self, laptop):
        faults = [Request.forward, drop, during(lambda: self.write(laptop))]
        self.through("lucky_pull", self.chance.choice(faults), laptop.pull)

    def through(self, function, fault, call):
        self.proxy.on(function, fault, after=self.chance.randrange(3) // 2)
        with suppress(Offline):
            call()
        self.proxy.heal()

    def land_a_late_request(self, _):
        if self.late:
            self.late.pop(self.chance.randrange(len(self.late))).forward()

    def restart(self, laptop):
        laptop.store.close()
        laptop.store = lucky_local.open(laptop.path, durability="process")

    def step(self):
        actions = [self.write, self.push, self.pull, self.land_a_late_request, self.restart]
        [action] = self.chance.choices(actions, [16, 5, 1.5, 1.5, 1])
        action(self.chance.choice(self.laptops))

    def settle(self):
        for laptop in self.laptops:
            assert laptop.sync().pending == 0
        while self.late:
            self.land_a_late_request(None)
        return [laptop.sync(pull=True) for laptop in self.laptops]


@pytest.mark.filterwarnings("ignore::lucky_local.LuckyWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SYNC_SEEDS", 1))))
@pytest.mark.parametrize("names", ["apart", "colliding"])
@pytest.mark.parametrize("users", ["one user", "two users"])
def test_the_server_ends_with_what_was_written_or_a_conflict_is_reported(
    server, accounts, laptop, monkeypatch, users, names, seed
):
    chance = random.Random(f"{users} {names} {seed}")
    monkeypatch.setattr(calls, "ATTEMPTS", 1)
    monkeypatch.setattr(push, "MAX_IN_FLIGHT", 1)  # so that a seed decides the order of all events
    monkeypatch.setattr(push, "MAX_BATCH_ROWS", chance.choice([3, 2000]))
    monkeypatch.setattr(pull, "PAGE_ROWS", chance.choice([4, 2000]))
    with Proxy(server.url) as proxy:
        owners = accounts if users == "two users" else accounts[:1] * 2
        laptops = [laptop(owner.settings() | {"SUPABASE_URL": proxy.url}) for owner in owners]
        team = Team(laptops, proxy, chance, names == "colliding")
        for _ in range(STEPS):
            team.step()
        reports = team.settle()

    there = comparable(on_server(server))
    files = {each: comparable(in_file(each.path)) for each in laptops}
    assert team.standing
    for writer, key, row in team.standing:
        if there.get(key) != row:
            assert files[writer].get(key) == row, f"{key} was lost."
            assert key in shell(writer.path, "select tbl, row_id from lucky_held")
            assert reports[laptops.index(writer)].set_aside
    for each, report in zip(laptops, reports, strict=True):
        if report.complete:
            assert files[each] == there
