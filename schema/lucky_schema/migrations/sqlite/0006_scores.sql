-- Named scores of invocations, and names of versions. Both tables are append-only.

-- `value` is JSON, since SQLite would turn a NaN into null. Null means "does not apply".
create table "InvocationScore" (
  score_id text primary key check (length(cast(score_id as blob)) between 1 and 255),
  wf_invocation_id text not null references "WorkflowInvocation",
  name text not null,
  value text check (json_type(value) in ('integer', 'real')
    or value = '"NaN"' or value = '"Infinity"' or value = '"-Infinity"'),
  comment text,
  source text not null default 'code'
    check (source = 'code' or source = 'model' or source = 'person'),
  author text not null,
  evaluator_id text references "Evaluator",
  usd_cost real,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;
create index score_by_invocation on "InvocationScore" (wf_invocation_id, name);

create trigger invocation_score_inserted after insert on "InvocationScore" begin
  insert into lucky_outbox (tbl, row_id) values ('InvocationScore', new.score_id)
    on conflict do update set change = random();
end;
create trigger invocation_score_updated after update on "InvocationScore" begin
  select raise(abort, 'score_id cannot change.') where new.score_id is not old.score_id;
  select raise(abort, 'This InvocationScore was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'InvocationScore' and row_id = old.score_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('InvocationScore', new.score_id)
    on conflict do update set change = random();
end;

create trigger invocation_score_append_only before update on "InvocationScore"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'InvocationScore is append-only.'); end;

create trigger invocation_score_not_deleted before delete on "InvocationScore"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'InvocationScore is append-only.'); end;

create trigger invocation_score_not_replaced before insert on "InvocationScore"
when exists (select 1 from "InvocationScore" where score_id = new.score_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'InvocationScore already has a row with this score_id.'); end;

create table "VersionName" (
  name_id text primary key check (length(cast(name_id as blob)) between 1 and 255),
  workflow_id text not null references "Workflow",
  name text not null,
  wf_version_id text not null references "WorkflowVersion",
  replaces text not null check (json_type(replaces) = 'array'),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;
create index version_name_by_name on "VersionName" (name);
create index version_name_by_version on "VersionName" (wf_version_id);

create trigger version_name_inserted after insert on "VersionName" begin
  insert into lucky_outbox (tbl, row_id) values ('VersionName', new.name_id)
    on conflict do update set change = random();
end;
create trigger version_name_updated after update on "VersionName" begin
  select raise(abort, 'name_id cannot change.') where new.name_id is not old.name_id;
  select raise(abort, 'This VersionName was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'VersionName' and row_id = old.name_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('VersionName', new.name_id)
    on conflict do update set change = random();
end;

create trigger version_name_append_only before update on "VersionName"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'VersionName is append-only.'); end;

create trigger version_name_not_deleted before delete on "VersionName"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'VersionName is append-only.'); end;

create trigger version_name_not_replaced before insert on "VersionName"
when exists (select 1 from "VersionName" where name_id = new.name_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'VersionName already has a row with this name_id.'); end;
