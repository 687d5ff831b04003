-- How many rows of each table the server had when an invocation was pruned, as JSON. It lets
-- `lucky verify` notice that the server has lost rows which this file no longer holds.
alter table lucky_ledger add column pruned_counts text;
