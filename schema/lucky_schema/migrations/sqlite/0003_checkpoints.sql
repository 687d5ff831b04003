-- LangGraph's checkpoints. A row's ID starts with its lineage's, so the primary keys also serve
-- to find a thread's rows.

create table checkpoint_lineages (
  id text primary key check (length(cast(id as blob)) = 16),
  thread_id text not null check (length(cast(thread_id as blob)) between 1 and 255),
  status text not null default 'live' check (status in ('live', 'deleted')),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;
create unique index one_live_lineage on checkpoint_lineages (thread_id) where status = 'live';

create table checkpoint_blobs (
  id text primary key check (substr(id, 1, 16) = lineage_id),
  lineage_id text not null references checkpoint_lineages,
  thread_id text not null,
  size integer not null,
  depth integer not null,
  weight integer not null,
  sources text not null,
  pieces blob not null,
  data blob not null
) strict;

create table checkpoint_writes (
  id text primary key check (substr(id, 1, 16) = lineage_id),
  lineage_id text not null references checkpoint_lineages,
  thread_id text not null,
  checkpoint_ns text not null,
  checkpoint_id text not null,
  task_id text not null,
  task_path text not null,
  idx integer not null,
  blobs text not null,
  content blob not null,
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table checkpoints (
  id text primary key check (substr(id, 1, 16) = lineage_id),
  lineage_id text not null references checkpoint_lineages,
  thread_id text not null,
  checkpoint_ns text not null,
  checkpoint_id text not null,
  parent_checkpoint_id text,
  user_id text,
  run_id text,
  source text,
  step integer,
  blobs text not null,
  content blob not null,
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;
create index checkpoint_by_run on checkpoints (run_id) where run_id is not null;

-- Bookkeeping, which no pull or import carries: the checkpoints and writes that a saver on this
-- file made. Only those may be unpickled, and any other change to a row takes it off the list.
create table lucky_saved_here (row_id text primary key) strict, without rowid;

-- Pruned checkpoints that are kept because a later one's delta channels are rebuilt from them.
create table lucky_hidden_checkpoints (row_id text primary key) strict, without rowid;

create trigger checkpoint_lineages_inserted after insert on checkpoint_lineages begin
  insert into lucky_outbox (tbl, row_id) values ('checkpoint_lineages', new.id)
    on conflict do update set change = random();
end;
create trigger checkpoint_lineages_updated after update on checkpoint_lineages begin
  select raise(abort, 'id cannot change.') where new.id is not old.id;
  select raise(abort, 'A deleted thread stays deleted.')
    where old.status = 'deleted' and new.status = 'live';
  insert into lucky_outbox (tbl, row_id) values ('checkpoint_lineages', new.id)
    on conflict do update set change = random();
end;
-- Whoever marks a thread deleted, none of its rows stay behind.
create trigger checkpoint_lineages_deleted after update on checkpoint_lineages
when old.status = 'live' and new.status = 'deleted' begin
  delete from checkpoints where id > new.id and id < new.id || char(1114111);
  delete from checkpoint_writes where id > new.id and id < new.id || char(1114111);
  delete from checkpoint_blobs where id > new.id and id < new.id || char(1114111);
  delete from lucky_saved_here where row_id > new.id and row_id < new.id || char(1114111);
  delete from lucky_hidden_checkpoints where row_id > new.id and row_id < new.id || char(1114111);
  delete from lucky_outbox where tbl in ('checkpoint_blobs', 'checkpoint_writes', 'checkpoints')
    and row_id > new.id and row_id < new.id || char(1114111);
  delete from lucky_held where tbl in ('checkpoint_blobs', 'checkpoint_writes', 'checkpoints')
    and row_id > new.id and row_id < new.id || char(1114111);
  delete from lucky_ledger where tbl in ('checkpoint_blobs', 'checkpoint_writes', 'checkpoints')
    and row_id > new.id and row_id < new.id || char(1114111);
  delete from lucky_held where tbl = 'checkpoint_lineages' and row_id = new.id;
end;

create trigger checkpoint_blobs_inserted after insert on checkpoint_blobs begin
  select raise(abort, 'Its thread was deleted.') from checkpoint_lineages
    where id = new.lineage_id and status = 'deleted';
  insert into lucky_outbox (tbl, row_id) values ('checkpoint_blobs', new.id)
    on conflict do update set change = random();
end;
create trigger checkpoint_blobs_updated after update on checkpoint_blobs begin
  select raise(abort, 'id cannot change.') where new.id is not old.id;
  -- Any value of the thread may be built on this one.
  delete from lucky_saved_here
    where row_id > old.lineage_id and row_id < old.lineage_id || char(1114111);
  insert into lucky_outbox (tbl, row_id) values ('checkpoint_blobs', new.id)
    on conflict do update set change = random();
end;

create trigger checkpoint_writes_inserted after insert on checkpoint_writes begin
  select raise(abort, 'Its thread was deleted.') from checkpoint_lineages
    where id = new.lineage_id and status = 'deleted';
  delete from lucky_saved_here where row_id = new.id;
  insert into lucky_outbox (tbl, row_id) values ('checkpoint_writes', new.id)
    on conflict do update set change = random();
end;
create trigger checkpoint_writes_updated after update on checkpoint_writes begin
  select raise(abort, 'id cannot change.') where new.id is not old.id;
  delete from lucky_saved_here where row_id = new.id;
  insert into lucky_outbox (tbl, row_id) values ('checkpoint_writes', new.id)
    on conflict do update set change = random();
end;

create trigger checkpoints_inserted after insert on checkpoints begin
  select raise(abort, 'Its thread was deleted.') from checkpoint_lineages
    where id = new.lineage_id and status = 'deleted';
  delete from lucky_saved_here where row_id = new.id;
  insert into lucky_outbox (tbl, row_id) values ('checkpoints', new.id)
    on conflict do update set change = random();
end;
create trigger checkpoints_updated after update on checkpoints begin
  select raise(abort, 'id cannot change.') where new.id is not old.id;
  delete from lucky_saved_here where row_id = new.id;
  insert into lucky_outbox (tbl, row_id) values ('checkpoints', new.id)
    on conflict do update set change = random();
end;
