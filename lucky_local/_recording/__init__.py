"""Workflows, versions, invocations, nodes and messages, and the blocks that record them."""
