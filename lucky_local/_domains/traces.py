"""`store.nodes` and `store.messages`."""

from lucky_local._face import D, Face, read, write
from lucky_local._recording import messages, nodes


class Nodes(Face[D]):
    create_node_invocation_start = write(nodes.create_node_invocation_start)
    update_node_invocation_end = write(nodes.update_node_invocation_end)
    save_node_version = write(nodes.save_node_version)
    update_node_memory = write(nodes.update_node_memory)
    list_versions = read(nodes.list_versions)
    list_invocations = read(nodes.list_invocations)
    total_cost = read(nodes.total_cost)


class Messages(Face[D]):
    save = write(messages.save)
    set_target = write(messages.set_target)
    history = read(messages.history)
