-- Makes a new table a matter of data. The table list holds each table's rules, add_table() registers
-- one, and a client says how a table's rows belong to the run, workflow or dataset that it pulls.

-- These repeat each model's Declaration. tests/schema/test_agreement.py holds the two together.
alter table lucky_private.tables
  add is_append_only boolean not null default false,
  add writable text[] not null default '{}',
  add write_once text[] not null default '{}';

update lucky_private.tables set is_append_only = true where name in (
  'Message', 'DatasetRecord', 'DatasetVersionRecord', 'WorkflowInvocationEval', 'task_audits');
update lucky_private.tables set write_once = '{target_invocation_id}' where name = 'Message';
update lucky_private.tables set writable = declared.columns::text[] from (values
  ('Workflow', '{description,updated_at}'),
  ('WorkflowVersion', '{commit_message,knowledge,updated_at}'),
  ('NodeVersion', '{memory,updated_at}'),
  ('WorkflowInvocation', '{fitness,actual_output,evaluator_id,feedback,extras}'),
  ('NodeInvocation', '{updated_at}'),
  ('EvolutionRun', '{end_time,notes}'),
  ('Generation', '{end_time,best_workflow_version_id,comment,feedback}'),
  ('DataSet', '{description,data_format,status,updated_at}'),
  ('feedback', '{status}')
) declared (tbl, columns) where name = declared.tbl;

-- Which of the changed columns the row's state forbids to change.
create or replace function lucky_private.frozen(tbl text, was jsonb, wanted jsonb, changed text[])
returns text[] language plpgsql stable set search_path = '' as $$
declare
  declared constant lucky_private.tables := lucky_private.synced_table(tbl);
  restricted constant text[] := lucky_private.less(changed, variadic declared.writable);
  finished constant boolean := was ->> 'status' in ('completed', 'failed', 'rolled_back');
  fixed text[] := '{}';
  has_run boolean;
begin
  if declared.is_append_only then
    return lucky_private.less(restricted, variadic array(
      select name from unnest(declared.write_once) name where was ->> name is null));
  elsif tbl in ('WorkflowInvocation', 'NodeInvocation') then
    if finished then
      return restricted;
    end if;
    fixed := array['wf_version_id', 'wf_invocation_id',
      case when wanted ->> 'status' = 'queued' then 'status' end];
  elsif tbl = 'EvolutionRun' and finished then
    fixed := '{status}';
  elsif tbl = 'Generation' then
    fixed := '{run_id}';
  elsif tbl in ('WorkflowVersion', 'NodeVersion') then
    execute format(
      'select exists (select from public."WorkflowInvocation" where wf_version_id = %L)',
      was ->> 'wf_version_id') into has_run;
    if has_run then
      return lucky_private.less(restricted, 'created_at',
        case when lucky_private.without_memory(was -> 'dsl')
          = lucky_private.without_memory(wanted -> 'dsl') then 'dsl' else '' end);
    end if;
  end if;
  return array(select unnest(changed) intersect select unnest(fixed));
end $$;

-- Registers a new table of the public schema, whose first column is its key, and gives it the
-- bookkeeping columns, triggers, grants and policies. Members read every row and write their own.
-- `foreign_keys` is {column: table}. They are added here because an adopted table's key may be a
-- uuid, and the column must then take that type.
create procedure lucky_private.add_table(
  table_name text, foreign_keys jsonb default '{}', definition boolean default false,
  append_only boolean default false, writable text[] default '{}', write_once text[] default '{}'
) language plpgsql set search_path = '' as $$
declare
  target constant regclass := format('public.%I', table_name);
  tbl lucky_private.tables;
  it record;
begin
  for it in
    select k.key as name, parent.name as parent, parent.key, parent.is_adopted, c.type
    from jsonb_each_text(foreign_keys) k, lucky_private.synced_table(k.value) parent,
      lucky_private.columns c
    where (c.schema_name, c.table_name, c.name) = ('public', parent.name, parent.key)
  loop
    execute format('alter table %1$s alter %2$I type %3$s using %2$I::%3$s', target, it.name, it.type);
    -- The cascade keeps an adopted table's own deletes working.
    execute format('alter table %s add foreign key (%I) references public.%I (%I) %s',
      target, it.name, it.parent, it.key, case when it.is_adopted then 'on delete cascade' end);
  end loop;
  insert into lucky_private.tables (name, key, is_definition, is_append_only, writable, write_once)
  select table_name, attname, definition, append_only, writable, write_once
  from pg_attribute where attrelid = target and attnum = 1
  returning * into tbl;
  call lucky_private.protect(tbl, 'true');
end $$;
revoke all on procedure lucky_private.add_table from public;

-- A step is [column, owner's table, whether the column is a foreign key]. This is the condition
-- for the rows whose owner meets `condition`.
create function lucky_private.owner_matches(step jsonb, condition text) returns text
language sql stable set search_path = '' as $$
  select format('%I in (select %I%s from public.%I where %s)', step ->> 0, owner.key,
    case step -> 2 when 'false' then '::text' end, owner.name, condition)
  from lucky_private.synced_table(step ->> 1) owner
$$;

-- The condition for the rows that belong to the row `id` through a list of steps.
create function lucky_private.along_path(path jsonb, id text) returns text
language plpgsql stable set search_path = '' as $$
begin
  if jsonb_array_length(path) < 2 then
    return format('%I = %L', path #>> '{0,0}', id);
  end if;
  return lucky_private.owner_matches(path -> 0, lucky_private.along_path(path - 0, id));
end $$;

-- A table that comes without a path is filtered by in_scope(). That covers the subject itself, a
-- thread, the runs and generations around a workflow, and clients that send no paths.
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
    pg_snapshot_xmin(pg_current_snapshot()), coalesce(to_json(tbl.name), 'null'), page);
end $$;

insert into lucky_private.migrations values ('20261226000008');
