-- Reading back: pulling, fetching by ID, and comparing digests.

-- The expression for a row `t` as clients get it: [owner, token, xid, nodes, columns…]. JSON goes
-- as text, which keeps its numbers exact. `nodes` lists a version's NodeVersions.
create function lucky_private.row_expression(tbl lucky_private.tables, names jsonb) returns text
language sql stable as $$
  select format('json_build_array(t.lucky_owner, t.lucky_rev, t.lucky_xid, %s, %s)::text',
    case tbl.name when 'WorkflowVersion' then 'array(select node_version_id
      from public."NodeVersion" where wf_version_id = t.wf_version_id)' else 'null' end,
    string_agg(format(case when c.holds_json then 'to_jsonb(t.%I)::text' else 't.%I' end, wanted),
      ', ' order by place))
  from jsonb_array_elements_text(names) with ordinality as asked (wanted, place)
  left join lucky_private.columns c
    on (c.schema_name, c.table_name, c.name) = ('public', tbl.name, wanted)
$$;

-- The expression that turns text into the table's key. An adopted table's may be a uuid, and then
-- any other ID matches nothing.
create function lucky_private.as_key(tbl lucky_private.tables, expression text) returns text
language sql stable as $$
  select format(case atttypid when 'uuid'::regtype
    then 'case when %1$s ~* ''^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$'' then %1$s::uuid end'
    else '%s' end, expression)
  from pg_attribute where attrelid = format('public.%I', tbl.name)::regclass and attname = tbl.key
$$;

-- A query's results as a JSON list, cut off once it passes 4 MB.
create function lucky_private.page(query text, ids text[]) returns text
language plpgsql stable as $$
declare
  item text;
  items text[] := '{}';
  size bigint := 0;
begin
  for item in execute query using ids loop
    items := items || coalesce(item, 'null');
    size := size + coalesce(octet_length(item), 0);
    exit when size > 4000000;
  end loop;
  return '[' || array_to_string(items, ',') || ']';
end $$;

-- The condition for the rows of a table that a filter takes in, or null if it takes in none.
-- The client fetches the parents that these need.
create function lucky_private.in_scope(tbl text, kind text, id text) returns text
language plpgsql immutable as $$
declare
  versions text;
  invocations text;
begin
  if kind is null then
    return 'true';
  elsif kind = 'thread' then
    return format('%I = %L', case tbl when 'agent_threads' then 'id' else 'thread_id' end, id);
  elsif kind = 'dataset' then
    return case
      when tbl in ('DataSet', 'DatasetVersion', 'DatasetRecord') then format('dataset_id = %L', id)
      when tbl = 'DatasetVersionRecord' then format('dataset_version_id in (
        select dataset_version_id from public."DatasetVersion" where dataset_id = %L)', id) end;
  elsif kind = 'run' then
    versions := format(
      'generation_id in (select generation_id from public."Generation" where run_id = %L)', id);
    invocations := format('run_id = %L', id);
  elsif kind = 'workflow' then
    versions := format('workflow_id = %L', id);
    invocations := format(
      'wf_version_id in (select wf_version_id from public."WorkflowVersion" where %s)', versions);
  else
    return null;
  end if;
  return case
    when tbl = 'Workflow' and kind = 'workflow' then format('wf_id = %L', id)
    when tbl in ('EvolutionRun', 'Generation') and kind = 'run' then format('run_id = %L', id)
    when tbl = 'Generation' then format(
      'generation_id in (select generation_id from public."WorkflowVersion" where %s)', versions)
    when tbl = 'EvolutionRun' then format('run_id in (select run_id from public."Generation"
      where %s)', lucky_private.in_scope('Generation', kind, id))
    when tbl = 'WorkflowVersion' then versions
    when tbl = 'NodeVersion' or tbl = 'NodeInvocation' and kind = 'workflow' then format(
      'wf_version_id in (select wf_version_id from public."WorkflowVersion" where %s)', versions)
    when tbl = 'WorkflowInvocation' then invocations
    when tbl in ('NodeInvocation', 'Message') then format('wf_invocation_id in (
      select wf_invocation_id from public."WorkflowInvocation" where %s)', invocations)
    when tbl = 'WorkflowInvocationEval' then format('wf_inv_id in (
      select wf_invocation_id from public."WorkflowInvocation" where %s)', invocations)
    when tbl = 'task_audits' then format('task_id in (
      select wf_invocation_id::text from public."WorkflowInvocation" where %s)', invocations)
  end;
end $$;

-- One page of the rows written by transaction `since` or later, from the first of `tables` that
-- has any. Every transaction before `horizon` had ended, so the next pull may start there and
-- miss none that commits late.
create function public.lucky_pull(request text) returns text
language plpgsql stable
set search_path = '' set timezone = 'UTC' set extra_float_digits = 1 set jit = off as $$
declare
  asked constant jsonb := request::jsonb;
  most constant int := least((asked ->> 'limit')::int, 5000);
  part jsonb;
  tbl lucky_private.tables;
  scope text;
  changed text;
  page text := '[]';
begin
  perform lucky_private.admit(asked);
  for part in select jsonb_array_elements(asked -> 'tables') loop
    tbl := lucky_private.synced_table(part ->> 'table');
    scope := lucky_private.in_scope(tbl.name, asked #>> '{scope,0}', asked #>> '{scope,1}');
    continue when scope is null;
    changed := format('lucky_xid >= %s', (asked ->> 'since')::bigint);
    -- An audit may be older than its invocation, and comes into a filter only with that.
    if tbl.name = 'task_audits' and scope <> 'true' then
      changed := format('(%1$s or task_id in (
        select wf_invocation_id::text from public."WorkflowInvocation" where %1$s))', changed);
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

-- The rows with these IDs, in order, with null for one that is missing. The list may be cut short.
create function public.lucky_fetch(request text) returns text
language plpgsql stable
set search_path = '' set timezone = 'UTC' set extra_float_digits = 1 set jit = off as $$
declare
  asked constant jsonb := request::jsonb;
  tbl lucky_private.tables;
begin
  perform lucky_private.admit(asked);
  tbl := lucky_private.synced_table(asked ->> 'table');
  return format('{"rows": %s}', lucky_private.page(
    format('select (select %s from public.%I t where t.%I = %s) from unnest($1) lucky_id',
      lucky_private.row_expression(tbl, asked -> 'columns'), tbl.name, tbl.key,
      lucky_private.as_key(tbl, 'lucky_id')),
    lucky_private.texts(asked -> 'ids')));
end $$;

-- The IDs whose rows are missing, or do not have the digest given for them.
create function public.lucky_compare(request text) returns text
language plpgsql stable
set search_path = '' set timezone = 'UTC' set extra_float_digits = 1 set jit = off as $$
declare
  asked constant jsonb := request::jsonb;
  tbl lucky_private.tables;
  unlike jsonb;
begin
  perform lucky_private.admit(asked);
  tbl := lucky_private.synced_table(asked ->> 'table');
  execute format(
    'select coalesce(jsonb_agg(given.key), ''[]'') from jsonb_each_text($1) given
     where given.value is distinct from (
       select left(md5(jsonb_build_array(%s)::text), 24) from public.%I t where t.%I = %s)',
    (select string_agg(format('t.%I', name), ', ' order by place)
     from jsonb_array_elements_text(asked -> 'columns') with ordinality as names (name, place)),
    tbl.name, tbl.key, lucky_private.as_key(tbl, 'given.key'))
  into unlike using asked -> 'digests';
  return jsonb_build_object('unlike', unlike);
end $$;

revoke all on function public.lucky_pull, public.lucky_fetch, public.lucky_compare
  from public, anon;
grant execute on function public.lucky_pull, public.lucky_fetch, public.lucky_compare
  to authenticated, service_role;

insert into lucky_private.migrations values ('20261225000004');
