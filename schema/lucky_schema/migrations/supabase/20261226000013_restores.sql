-- Makes sync safe across a restore from a backup and a move to another cluster. Both make Postgres
-- use transaction IDs again, so lucky_xid now holds a position that never goes back: the
-- transaction ID plus the offset of the current epoch.
--
-- An epoch begins whenever Postgres has restarted (as every physical restore does) or this table has
-- been loaded anew (as from a dump). Its first position is the time in microseconds, which is past
-- every position that was ever handed out, even by a history that the backup does not contain.
-- A client that sees a new epoch checks the rows whose positions are not known to have survived.

create table lucky_private.epochs (
  start bigint primary key,
  xid_offset bigint not null,
  -- Every transaction of this epoch before this position has ended, so any backup that contains
  -- this value contains them too.
  settled bigint not null,
  -- The last position that the database held when this epoch began.
  previous_end bigint not null,
  postgres_started_at timestamptz not null,
  filenode oid not null,
  unique (postgres_started_at, filenode)
);

create view lucky_private.current_epoch as
select * from lucky_private.epochs
where postgres_started_at = pg_postmaster_start_time()
  and filenode = pg_relation_filenode('lucky_private.epochs');

grant select on lucky_private.epochs, lucky_private.current_epoch to authenticated, service_role;

-- The current epoch's offset. The first caller after a restart begins the epoch.
create function lucky_private.ensure_epoch() returns bigint
language plpgsql security definer set search_path = '' as $$
declare
  newest bigint;
  first bigint;
begin
  if not exists (select from lucky_private.current_epoch) then
    execute (
      select format('select greatest(0, (select max(settled) - 1 from lucky_private.epochs), %s)',
        string_agg(format('(select max(lucky_xid) from public.%I)', name), ', '))
      -- Checkpoints have no index for this. Only pushes write them, and those advance `settled`.
      from lucky_private.tables
      where system_pusher is null or not exists (select from lucky_private.epochs))
    into newest;
    first := greatest(newest + 2, (extract(epoch from clock_timestamp()) * 1e6)::bigint);
    insert into lucky_private.epochs values (
      first, first - pg_snapshot_xmin(pg_current_snapshot())::text::bigint, first, newest,
      pg_postmaster_start_time(), pg_relation_filenode('lucky_private.epochs'))
    on conflict do nothing;
  end if;
  return (select xid_offset from lucky_private.current_epoch);
end $$;

-- This transaction's position. It is kept in a setting, where a trigger reads it for each row.
create function lucky_private.position() returns bigint
language plpgsql set search_path = '' as $$
begin
  return coalesce(nullif(current_setting('lucky.position', true), ''), set_config('lucky.position',
    (lucky_private.ensure_epoch() + pg_current_xact_id()::text::bigint)::text, true));
end $$;

-- Called at the end of a push. It skips its turn rather than wait for another push to commit.
create function lucky_private.advance_settled() returns void
language sql security definer set search_path = '' as $$
  update lucky_private.epochs
  set settled = greatest(settled, xid_offset + (
    select oldest::text::bigint + (oldest = pg_current_xact_id())::int
    from pg_current_snapshot() snapshot,
      -- The list of running transactions leaves out this one.
      coalesce((select xid from pg_snapshot_xip(snapshot) xid order by 1 limit 1),
        pg_snapshot_xmax(snapshot)) oldest))
  where start = (select start from lucky_private.current_epoch for update skip locked)
$$;

revoke all on function lucky_private.advance_settled from public;
grant execute on function lucky_private.advance_settled to authenticated, service_role;

-- The lock waits for writers that still stamp plain transaction IDs, which a pull would pass over.
do $$
declare
  tbl lucky_private.tables;
begin
  for tbl in select * from lucky_private.tables loop
    execute format('lock table public.%I in share mode', tbl.name);
    if tbl.system_pusher is not null then
      execute format('alter table public.%I alter lucky_xid set default lucky_private.position()',
        tbl.name);
    end if;
  end loop;
  perform lucky_private.ensure_epoch();
end $$;

create or replace function lucky_private.stamp_new_row() returns trigger
language plpgsql set search_path = '' as $$
begin
  new.lucky_xid := coalesce(
    nullif(current_setting('lucky.position', true), '')::bigint, lucky_private.position());
  new.lucky_rev := lucky_private.revision();
  if new.lucky_rev is not null then
    new.lucky_owner := nullif(current_setting('lucky.owner'), '');
  elsif tg_argv[0] = 'adopted' then
    new.lucky_owner := null;
  else
    new.lucky_owner := lucky_private.user_id();
    new.lucky_rev := 'direct:' || gen_random_uuid();
  end if;
  return new;
end $$;

-- Whether a change is one that Lucky's clean-up jobs make to work that they take to be stale. Such
-- a job may run as anyone, so without an admin's rights a mark can change nothing else.
create function lucky_private.is_stale_mark(
  tbl text, was jsonb, wanted jsonb, changed text[], is_admin boolean
) returns boolean language sql immutable set search_path = '' as $$
  select coalesce(case
    when tbl in ('WorkflowInvocation', 'NodeInvocation') then
      was ->> 'status' = 'running' and wanted ->> 'status' = 'failed'
      and (is_admin or changed <@ '{status,end_time,updated_at,error}')
    when tbl = 'EvolutionRun' and was ->> 'status' = 'running' then
      case wanted ->> 'status'
        when 'running' then changed = '{end_time}' and was ->> 'end_time' is null
        when 'failed' then changed <@ '{status,end_time}'
        when 'interrupted' then changed <@ '{status,end_time,notes}' end
    when tbl = 'Generation' then changed = '{end_time}' and was ->> 'end_time' is null
  end, false)
$$;

create or replace function lucky_private.guard_update() returns trigger
language plpgsql set search_path = '' set extra_float_digits = 1 as $$
declare
  pushing constant boolean := lucky_private.revision() is not null;
  is_admin constant boolean := not pushing and current_user not in ('anon', 'authenticated');
  tbl lucky_private.tables;
  was jsonb;
  wanted jsonb;
  changed text[];
  frozen text[];
begin
  new.lucky_xid := lucky_private.position();
  new.lucky_owner := old.lucky_owner;
  new.lucky_rev := old.lucky_rev;
  if old.lucky_rev is null then
    return new;
  end if;

  select * into tbl from lucky_private.tables where name = tg_table_name;
  was := to_jsonb(old);
  wanted := to_jsonb(new) - tbl.their_columns - 'lucky_xid';
  changed := array(select key from jsonb_each(wanted) where value is distinct from was -> key);
  -- A pushed row that gains a clerk_id keeps its token, so that its owner's next push still matches.
  if not pushing and (changed = '{}' or tbl.is_adopted
    and (changed = '{updated_at}' or is_admin and changed <@ '{clerk_id,updated_at}'))
  then
    return new;
  elsif (is_admin or tbl.is_adopted and not pushing)
    and lucky_private.is_stale_mark(tbl.name, was, wanted, changed, is_admin)
  then
    new.lucky_rev := 'marked:' || regexp_replace(old.lucky_rev, '^marked:', '');
    return new;
  elsif is_admin then
    new.lucky_rev := 'admin:' || gen_random_uuid();
    return new;
  end if;

  if old.lucky_owner is distinct from lucky_private.user_id()
    or old.lucky_owner is null and not pushing
  then
    raise exception 'It belongs to someone else.' using errcode = 'LK001';
  end if;
  -- The owner may undo what was done to the row from outside.
  if not (pushing and old.lucky_rev ~ '^(admin|marked):') then
    frozen := case when tbl.key = any (changed) then array[tbl.key]
      else lucky_private.frozen(tbl.name, was, wanted, changed) end;
    if frozen <> '{}' then
      raise exception 'The server''s copy has finished, has run or is append-only, so its % cannot change.',
        array_to_string(frozen, ', ') using errcode = 'LK001', detail = to_jsonb(frozen);
    end if;
  end if;
  new.lucky_rev := coalesce(lucky_private.revision(), 'direct:' || gen_random_uuid());
  return new;
end $$;

-- A request names the epoch of its handshake, so that no sync carries on across a restore.
create or replace function lucky_private.admit(request jsonb) returns void
language plpgsql stable set search_path = '' as $$
begin
  if not lucky_private.may_sync() then
    raise exception 'You are not a member of this team.' using errcode = 'LK002';
  elsif (request ->> 'schema')::int > (select count(*) from lucky_private.migrations) then
    raise exception 'The server''s schema is older than this client.' using errcode = 'LK002';
  elsif request ->> 'instance' is distinct from (select instance::text from lucky_private.server)
  then
    raise exception 'The server was reset, or is another project.' using errcode = 'LK002';
  elsif request ->> 'epoch' is not null and not exists (
    select from lucky_private.current_epoch where start = (request ->> 'epoch')::bigint)
  then
    raise exception 'It restarted during the sync. Sync again.' using errcode = 'PT409';
  end if;
end $$;

-- `epoch` is null only if the database has been read-only since it started.
create or replace function public.lucky_hello(request text) returns text
language plpgsql set search_path = '' as $$
declare
  probe jsonb;
  tbl lucky_private.tables;
  remembered boolean;
begin
  if not lucky_private.may_sync() then
    return '{"member": false}';
  end if;
  if current_setting('transaction_read_only') = 'off' then
    perform lucky_private.ensure_epoch();
  end if;
  if request::jsonb ->> 'instance' = (select instance::text from lucky_private.server) then
    for probe in select jsonb_array_elements(request::jsonb -> 'recent') loop
      tbl := lucky_private.synced_table(probe ->> 0);
      execute format('select exists (select from public.%I where %I = %L)',
        tbl.name, tbl.key, probe ->> 1) into remembered;
      exit when remembered;
    end loop;
  end if;
  return jsonb_build_object(
    'member', true,
    'user', lucky_private.user_id(),
    'instance', (select instance from lucky_private.server),
    'epoch', (select start from lucky_private.current_epoch),
    'schema', (select count(*) from lucky_private.migrations),
    'adopted', (select bool_or(is_adopted) from lucky_private.tables),
    'private_messages', (select private_messages from lucky_private.server),
    'scrubs', (select coalesce(jsonb_agg(s order by created_at), '[]') from lucky_private.scrubs s),
    'remembered', coalesce(remembered, true));
end $$;

create or replace function public.lucky_push(request text) returns text
language plpgsql
-- public is in the path for an adopted table's own triggers, which may name things without it.
set search_path = public set timezone = 'UTC' set extra_float_digits = 1 set jit = off as $$
declare
  batch constant jsonb := request::jsonb;
  part jsonb;
  lines jsonb := '{}';
  total int := 0;
begin
  perform lucky_private.admit(batch);
  if coalesce(batch ->> 'revision', '') !~ '^[0-9a-f]{16,64}$' then
    raise exception 'A revision is 16 to 64 hexadecimal digits.' using errcode = 'LK002';
  end if;
  perform set_config('lucky.revision', batch ->> 'revision', true),
    set_config('lucky.owner', coalesce(lucky_private.user_id(), ''), true);
  perform lucky_private.position();
  for part in select jsonb_array_elements(batch -> 'tables') loop
    lines := lucky_private.push_table(part, lines);
    total := total + jsonb_array_length(part -> 'rows');
  end loop;
  perform set_config('lucky.revision', '', true);
  perform lucky_private.advance_settled();
  return jsonb_build_object('revision', batch ->> 'revision', 'rows', total, 'lines', lines,
    'xid', lucky_private.position());
end $$;

create or replace function public.lucky_pull(request text) returns text
language plpgsql stable
set search_path = '' set timezone = 'UTC' set extra_float_digits = 1 set jit = off as $$
declare
  asked constant jsonb := request::jsonb;
  most constant int := least((asked ->> 'limit')::int, 5000);
  part jsonb;
  tbl lucky_private.tables;
  scope text;
  step jsonb;
  changed text;
  page text := '[]';
begin
  perform lucky_private.admit(asked);
  for part in select jsonb_array_elements(asked -> 'tables') loop
    tbl := lucky_private.synced_table(part ->> 'table');
    scope := case jsonb_typeof(part -> 'path')
      when 'array' then lucky_private.along_path(part -> 'path', asked #>> '{scope,1}')
      else lucky_private.in_scope(tbl.name, asked #>> '{scope,0}', asked #>> '{scope,1}') end;
    continue when scope is null;
    changed := format('lucky_xid >= %s', (asked ->> 'since')::bigint);
    -- Without a foreign key, a row may be older than its owner, and enters a filter with it.
    step := coalesce(nullif(part -> 'path', 'null') -> 0, case
      when tbl.name = 'task_audits' and scope <> 'true'
      then '["task_id", "WorkflowInvocation", false]'::jsonb end);
    if step -> 2 = 'false' then
      changed := format('(%s or %s)', changed, lucky_private.owner_matches(step, changed));
    end if;
    page := lucky_private.page(format(
      'select %s from (select * from public.%I where (%s) and %s order by lucky_xid, %I limit %s) t',
      lucky_private.row_expression(tbl, part -> 'columns'), tbl.name, scope,
      case when part ? 'after'
        then format('(lucky_xid, %I) > (%s, %L)',
          tbl.key, (part #>> '{after,0}')::bigint, part #>> '{after,1}')
        else changed end,
      tbl.key, most), null);
    exit when page <> '[]';
  end loop;
  return format('{"horizon": %s, "table": %s, "rows": %s}',
    coalesce((select xid_offset + pg_snapshot_xmin(pg_current_snapshot())::text::bigint
      from lucky_private.current_epoch), (asked ->> 'since')::bigint),
    coalesce(to_json(tbl.name), 'null'), page);
end $$;

-- The positions that this database's history contains, as [start, settled, end] for each epoch.
-- The first entry is for the plain transaction IDs from before there were epochs. They may have been
-- used twice, so none of them counts as settled.
create function public.lucky_history(request text) returns text
language plpgsql stable set search_path = '' as $$
begin
  perform lucky_private.admit(request::jsonb);
  return jsonb_build_object('epochs', (
    select jsonb_agg(jsonb_build_array(start, settled, last) order by start) from (
      select start, settled, lead(previous_end) over (order by start) as last
      from (select start, settled, previous_end from lucky_private.epochs
        union all select 0, 0, 0) every_epoch) ranges));
end $$;

-- For each invocation in `ids`, how many rows of `table` name it in `column`: [all, finished].
create function public.lucky_count(request text) returns text
language plpgsql stable set search_path = '' set jit = off as $$
declare
  asked constant jsonb := request::jsonb;
  tbl lucky_private.tables;
  counts jsonb;
begin
  perform lucky_private.admit(asked);
  tbl := lucky_private.synced_table(asked ->> 'table');
  execute format(
    'select coalesce(jsonb_object_agg(lucky_id, (
       select array[count(*), count(*) filter (where %s)] from public.%I t where t.%I = %s)), ''{}'')
     from unnest($1) lucky_id',
    case tbl.name when 'NodeInvocation' then 'status::text not in (''queued'', ''running'')'
      else 'true' end,
    tbl.name, asked ->> 'column',
    lucky_private.as_key(lucky_private.synced_table('WorkflowInvocation'), 'lucky_id'))
  into counts using lucky_private.texts(asked -> 'ids');
  return jsonb_build_object('counts', counts);
end $$;

revoke all on function public.lucky_history, public.lucky_count from public, anon;
grant execute on function public.lucky_history, public.lucky_count to authenticated, service_role;

insert into lucky_private.migrations values ('20261226000013');
