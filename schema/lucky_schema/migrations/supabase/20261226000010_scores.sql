-- Named scores of invocations, names of versions, and versions that a config alone identifies.

-- `value` is a number, or "NaN", "Infinity" or "-Infinity". Null means "does not apply".
create table public."InvocationScore" (
  score_id text primary key check (octet_length(score_id) between 1 and 255),
  wf_invocation_id text not null,
  name text not null,
  value jsonb check (jsonb_typeof(value) = 'number'
    or value in ('"NaN"', '"Infinity"', '"-Infinity"')),
  comment text,
  source text not null default 'code' check (source in ('code', 'model', 'person')),
  author text not null,
  evaluator_id text,
  usd_cost double precision,
  created_at timestamptz not null default now()
);
call lucky_private.add_table('InvocationScore', append_only => true,
  foreign_keys => '{"wf_invocation_id": "WorkflowInvocation", "evaluator_id": "Evaluator"}');
create index on public."InvocationScore" (wf_invocation_id, name);

create table public."VersionName" (
  name_id text primary key check (octet_length(name_id) between 1 and 255),
  workflow_id text not null,
  name text not null,
  wf_version_id text not null,
  replaces text[] not null,
  created_at timestamptz not null default now()
);
call lucky_private.add_table('VersionName', definition => true, append_only => true,
  foreign_keys => '{"workflow_id": "Workflow", "wf_version_id": "WorkflowVersion"}');
create index on public."VersionName" (wf_version_id);

-- The columns in which two people's copies of a definition may differ and still be one row. A
-- version with a derived ID is identified by its content, wherever each of them got it from.
create function lucky_private.may_differ(tbl text, stored jsonb, incoming jsonb) returns text[]
language sql immutable set search_path = '' as $$
  select array['memory']
    || case when tbl = 'Workflow' then array['description'] end
    || case when lucky_private.without_memory(stored -> 'dsl')
      = lucky_private.without_memory(incoming -> 'dsl') then array['dsl'] end
    || case when tbl = 'WorkflowVersion'
        and stored ->> 'wf_version_id' ~ '^wf_ver_[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f-]{21}$'
      then array['commit_message', 'operation', 'generation_id', 'parent1_id', 'parent2_id'] end
$$;

-- Decides what becomes of a row whose ID is taken. Returns null if it was written, and otherwise
-- its line of the receipt. The note holds `base` (the tokens that the client expects), `acked`
-- (whether it ever had one acknowledged), `omit` (columns to leave alone) and a version's `nodes`.
create or replace function lucky_private.push_existing(
  tbl lucky_private.tables, names text[], sent jsonb, note jsonb
) returns jsonb language plpgsql set search_path = '' as $$
declare
  incoming jsonb;
  stored jsonb;
  differing text[];
  essential text[];
  token text;
  is_own boolean;
  written int;
begin
  execute format(
    'select to_jsonb(r), (select to_jsonb(t) from public.%1$I t where t.%2$I = r.%2$I)
     from jsonb_populate_record(null::public.%1$I, $1) r', tbl.name, tbl.key)
  into incoming, stored using sent;
  if stored is null then
    return '{"outcome": "refused", "reason": "Its ID belongs to a row that you may not read."}';
  end if;

  differing := array(
    select name from unnest(names) name
    where incoming -> name <> stored -> name and not coalesce(note -> 'omit' ? name, false)
      and not (tbl.is_adopted and name = 'clerk_id' and incoming ->> name is null));
  token := stored ->> 'lucky_rev';
  is_own := token is not null
    and stored ->> 'lucky_owner' is not distinct from lucky_private.user_id();

  if is_own and (token = lucky_private.revision()
    or note -> 'base' ?| array[token, regexp_replace(token, '^marked:', '')])
  then
    if tbl.is_definition then
      differing := lucky_private.less(differing, 'created_at');
    elsif stored ->> 'status' in ('completed', 'failed', 'rolled_back') and token !~ ':' then
      -- A file that pulled the row with version 0.1 lacks these until its next pull.
      differing := array(select name from unnest(differing) name
        where incoming ->> name is not null or name not in ('conversation_id', 'cost_status',
          'estimated_usd_cost', 'response_id', 'unknown_cost_calls'));
    end if;
    execute format(
      'update public.%1$I t set %3$s from jsonb_populate_record(null::public.%1$I, $1) r
       where t.%2$I = r.%2$I and t.lucky_rev = $2', tbl.name, tbl.key,
      (select string_agg(format('%1$I = r.%1$I', name), ', ')
       from unnest(differing || '{lucky_rev}') name))
    using sent, token;
    get diagnostics written = row_count;
    if written = 0 then
      -- Not 40001, which hosted PostgREST is reported to retry without end.
      raise exception 'A row changed during the push.' using errcode = 'PT409';
    end if;
    if note ? 'nodes' and 'dsl' = any (differing) and lucky_private.without_memory(stored -> 'dsl')
      <> lucky_private.without_memory(incoming -> 'dsl')
    then
      perform lucky_private.drop_replaced_nodes(sent ->> tbl.key, note -> 'nodes');
    end if;
    return null;
  end if;

  if tbl.is_definition then
    differing := lucky_private.less(differing, 'created_at', 'updated_at', 'clerk_id');
  end if;
  if differing = '{}' then
    return jsonb_build_object(
      'outcome', case when is_own then 'own' else 'shared' end, 'revision', token);
  end if;
  -- An owner whose own change is at stake is told of the conflict, and does not lose it quietly.
  if tbl.is_definition and not (is_own and coalesce((note -> 'acked')::boolean, false)) then
    essential := lucky_private.less(differing,
      variadic lucky_private.may_differ(tbl.name, stored, incoming));
    if essential = '{}' then
      return '{"outcome": "shared"}';
    end if;
    differing := essential;
  end if;
  return jsonb_build_object('outcome', 'refused', 'fields', differing, 'reason',
    case when is_own then 'Your copy on the server has changed since this file last sent it.'
    else 'Someone else has a different row with this ID.' end);
end $$;

insert into lucky_private.migrations values ('20261226000010');
