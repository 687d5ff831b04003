-- Bookkeeping for the privacy rules. Neither table is synced.

-- The workflows inside whose invocations a thread was saved. It stays local if any of them does.
create table lucky_thread_workflows (
  lineage_id text not null,
  workflow_id text not null,
  primary key (lineage_id, workflow_id)
) strict, without rowid;

-- Rows whose copy on the server may have [REDACTED] where no stored pattern explains it: an
-- environment variable's value was redacted from them, or a secret was scrubbed.
create table lucky_masked (
  tbl text not null,
  row_id text not null,
  primary key (tbl, row_id)
) strict, without rowid;
