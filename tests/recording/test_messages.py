"""Messages: rules 8 and 9."""

import pytest

from lucky_local import Conflict, InvalidInput, NotFound
from tests.support import day, refused, said, say, start_node, unchanged

ROLES = (
    "user assistant system function tool developer delegation result feedback data error control "
    "any result-error aggregated sequential"
)


def test_seq_counts_from_one_within_an_invocation(running):
    running.create_workflow_invocation(wf_invocation_id="x", wf_version_id="v1")
    saved = [say(running), say(running, wf_invocation_id="x"), say(running)]
    assert [message.seq for message in saved] == [1, 1, 2]
    assert running.messages.history("wfi_1") == [saved[0], saved[2]]


def test_a_refused_or_repeated_message_leaves_no_gap(running):
    say(running, msg_id="m")
    say(running, msg_id="m")
    with pytest.raises(NotFound, match="Node invocation 'absent'"):
        say(running, origin_invocation_id="absent")
    assert say(running).seq == 2


def test_a_callers_seq_may_repeat_and_history_is_then_in_order_of_writing(running):
    for number, (msg_id, seq) in enumerate([("z", 2), ("y", 2), ("x", 1), ("w", 2)]):
        say(running, msg_id, msg_id=msg_id, seq=seq, created_at=day(-number))
    assert said(running) == ["x", "z", "y", "w"]
    assert say(running).seq == 3


def test_seq_starts_at_one_after_a_callers_lower_one_and_stays_within_32_bits(running):
    say(running, seq=-5)
    assert say(running).seq == 1
    say(running, seq=2**31 - 1)
    with unchanged(running), pytest.raises(InvalidInput, match="seq"):
        say(running)


def test_every_role_is_accepted_and_no_other(running):
    assert [say(running, role=role).role for role in ROLES.split()] == ROLES.split()
    with refused(running, "role", "one of user, assistant"):
        say(running, role="human")


def test_a_message_needs_its_invocation(store):
    with pytest.raises(NotFound, match="Invocation 'wfi_1' does not exist"):
        say(store)


def test_the_target_is_filled_in_once(running):
    say(running, msg_id="m")
    first, second = (start_node(running).node_invocation_id for _ in range(2))
    with pytest.raises(NotFound):
        running.messages.set_target("m", "absent")
    with refused(running, "target_invocation_id"):
        running.messages.set_target("m", None)
    assert running.messages.set_target("m", first).target_invocation_id == first
    with unchanged(running), pytest.raises(Conflict, match="already has"):
        running.messages.set_target("m", second)
