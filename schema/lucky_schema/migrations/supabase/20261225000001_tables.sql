-- The tables. They are built in a staging schema and then moved to public. Where a Lucky
-- deployment already has one, that table stays and only gains what it lacks.

create schema lucky_private;
create schema lucky_staging;

create table lucky_private.migrations (version text primary key);

create table lucky_private.server (
  only_row boolean primary key default true check (only_row),
  -- New with every set-up, so that a laptop can tell a reset or another project.
  instance uuid not null default gen_random_uuid(),
  private_messages boolean not null default false
);
insert into lucky_private.server default values;

create table lucky_private.members (user_id text primary key, email text not null);

create table lucky_private.tables (
  name text primary key,
  key text not null,
  is_definition boolean not null default false,
  -- System data has no owner, and a function in lucky_private that pushes it by its own rules.
  system_pusher text,
  -- It was here before us, and has writers, grants and perhaps columns of its own.
  is_adopted boolean not null default false,
  their_columns text[] not null default '{}'
);

create table lucky_staging."Workflow" (
  wf_id text primary key check (octet_length(wf_id) between 1 and 255),
  description text not null,
  clerk_id text,
  created_at timestamptz not null default now(),
  updated_at timestamptz not null default now()
);

create table lucky_staging."EvolutionRun" (
  run_id text primary key check (octet_length(run_id) between 1 and 255),
  goal_text text not null,
  evolution_type text,
  config jsonb not null,
  status text not null default 'running'
    check (status in ('running', 'completed', 'interrupted', 'failed')),
  start_time timestamptz not null default now(),
  end_time timestamptz,
  notes text,
  clerk_id text
);

create table lucky_staging."Generation" (
  generation_id text primary key check (octet_length(generation_id) between 1 and 255),
  run_id text not null references lucky_staging."EvolutionRun",
  number integer not null check (number >= 0),
  start_time timestamptz not null default now(),
  end_time timestamptz,
  best_workflow_version_id text,
  comment text,
  feedback text,
  clerk_id text
);

create table lucky_staging."WorkflowVersion" (
  wf_version_id text primary key check (octet_length(wf_version_id) between 1 and 255),
  workflow_id text not null references lucky_staging."Workflow",
  dsl jsonb not null,
  commit_message text not null,
  operation text not null check (operation in ('init', 'crossover', 'mutation', 'immigrant')),
  generation_id text references lucky_staging."Generation",
  parent1_id text references lucky_staging."WorkflowVersion",
  parent2_id text references lucky_staging."WorkflowVersion",
  parent_id text references lucky_staging."WorkflowVersion",
  input_schema jsonb not null default '{}',
  output_schema jsonb,
  knowledge jsonb,
  iteration_budget integer not null default 10,
  time_budget_seconds integer not null default 3600,
  created_at timestamptz not null default now(),
  updated_at timestamptz not null default now()
);

create table lucky_staging."NodeVersion" (
  node_version_id text primary key check (octet_length(node_version_id) between 1 and 255),
  wf_version_id text not null references lucky_staging."WorkflowVersion",
  node_id text not null,
  llm_model text not null,
  system_prompt text not null,
  tools text[] not null,
  handoffs text[],
  waiting_for text[],
  memory jsonb,
  extras jsonb not null default '{}',
  description text,
  version integer not null default 1,
  created_at timestamptz not null default now(),
  updated_at timestamptz not null default now()
);

create table lucky_staging."DataSet" (
  dataset_id text primary key check (octet_length(dataset_id) between 1 and 255),
  name text not null,
  description text,
  data_format text,
  status text,
  clerk_id text,
  created_at timestamptz not null default now(),
  updated_at timestamptz not null default now()
);

create table lucky_staging."DatasetVersion" (
  dataset_version_id text primary key check (octet_length(dataset_version_id) between 1 and 255),
  dataset_id text not null references lucky_staging."DataSet",
  name text,
  version_label text,
  snapshot_metadata jsonb,
  created_at timestamptz not null default now()
);

create table lucky_staging."DatasetRecord" (
  dataset_record_id text primary key check (octet_length(dataset_record_id) between 1 and 255),
  dataset_id text not null references lucky_staging."DataSet",
  dataset_version_id text references lucky_staging."DatasetVersion",
  workflow_input jsonb,
  ground_truth jsonb,
  output_schema_json jsonb,
  rubric jsonb,
  created_at timestamptz not null default now()
);

create table lucky_staging."DatasetVersionRecord" (
  membership_id text primary key check (octet_length(membership_id) between 1 and 255),
  dataset_version_id text not null references lucky_staging."DatasetVersion",
  dataset_record_id text not null references lucky_staging."DatasetRecord",
  position integer not null check (position >= 0)
);

create table lucky_staging."Evaluator" (
  evaluator_id text primary key check (octet_length(evaluator_id) between 1 and 255),
  name text not null,
  config jsonb,
  rubric jsonb,
  clerk_id text,
  created_at timestamptz not null default now()
);

create table lucky_staging."WorkflowInvocation" (
  wf_invocation_id text primary key check (octet_length(wf_invocation_id) between 1 and 255),
  wf_version_id text not null references lucky_staging."WorkflowVersion",
  status text not null default 'running'
    check (status in ('queued', 'running', 'completed', 'failed', 'rolled_back')),
  start_time timestamptz not null default now(),
  end_time timestamptz,
  usd_cost double precision not null default 0.0 check (abs(usd_cost) < 'infinity'),
  workflow_input jsonb,
  workflow_output jsonb,
  run_id text references lucky_staging."EvolutionRun",
  generation_id text references lucky_staging."Generation",
  fitness jsonb,
  dataset_record_id text references lucky_staging."DatasetRecord",
  expected_output text,
  actual_output text,
  evaluator_id text references lucky_staging."Evaluator",
  expected_output_type jsonb,
  preparation text,
  feedback text,
  extras jsonb
);

create table lucky_staging."NodeInvocation" (
  node_invocation_id text primary key check (octet_length(node_invocation_id) between 1 and 255),
  wf_version_id text not null references lucky_staging."WorkflowVersion",
  node_id text not null,
  node_version_id text references lucky_staging."NodeVersion",
  wf_invocation_id text references lucky_staging."WorkflowInvocation",
  status text not null default 'running'
    check (status in ('queued', 'running', 'completed', 'failed', 'rolled_back')),
  start_time timestamptz not null default now(),
  end_time timestamptz,
  output jsonb,
  summary text,
  error jsonb,
  model text,
  usd_cost double precision not null default 0.0 check (abs(usd_cost) < 'infinity'),
  files text[],
  metadata jsonb,
  extras jsonb,
  attempt_no integer not null check (attempt_no >= 1),
  updated_at timestamptz not null default now(),
  parent_node_invocation_id text
);

create table lucky_staging."Message" (
  msg_id text primary key check (octet_length(msg_id) between 1 and 255),
  wf_invocation_id text not null references lucky_staging."WorkflowInvocation",
  from_node_id text,
  to_node_id text,
  origin_invocation_id text references lucky_staging."NodeInvocation",
  target_invocation_id text references lucky_staging."NodeInvocation",
  payload jsonb not null,
  role text not null
    check (role in ('user', 'assistant', 'system', 'function', 'tool', 'developer', 'delegation',
      'result', 'feedback', 'data', 'error', 'control', 'any', 'result-error', 'aggregated',
      'sequential')),
  seq integer not null,
  created_at timestamptz not null default now(),
  seq_repeat integer not null default 0
);

create table lucky_staging."WorkflowInvocationEval" (
  wf_inv_eval_id text primary key check (octet_length(wf_inv_eval_id) between 1 and 255),
  wf_inv_id text references lucky_staging."WorkflowInvocation",
  accuracy double precision check (abs(accuracy) < 'infinity'),
  feedback text,
  created_at timestamptz not null default now()
);

create table lucky_staging.feedback (
  feedback_id text primary key check (octet_length(feedback_id) between 1 and 255),
  content text not null,
  context text,
  status text,
  clerk_id text,
  created_at timestamptz not null default now()
);

create table lucky_staging.task_audits (
  audit_id text primary key check (octet_length(audit_id) between 1 and 255),
  task_id text not null,
  level text not null check (level in ('info', 'warn', 'error')),
  event_type text not null,
  payload jsonb not null,
  created_at timestamptz not null default now(),
  source_event_ts timestamptz,
  supervisor_processed_at timestamptz
);

create table lucky_staging.agent_threads (
  id text primary key check (octet_length(id) between 1 and 255),
  user_id text,
  created_at timestamptz not null default now()
);

alter table lucky_staging."Generation" add foreign key (best_workflow_version_id)
  references lucky_staging."WorkflowVersion";
alter table lucky_staging."Generation" add unique (run_id, number);
alter table lucky_staging."NodeInvocation" add unique (wf_invocation_id, node_id, attempt_no);

create index on lucky_staging."WorkflowVersion" (workflow_id, created_at);
create index on lucky_staging."WorkflowVersion" (generation_id) where generation_id is not null;
create index on lucky_staging."NodeVersion" (wf_version_id);
create index on lucky_staging."DatasetVersion" (dataset_id);
create index on lucky_staging."DatasetRecord" (dataset_id);
create index on lucky_staging."DatasetVersionRecord" (dataset_version_id);
create index on lucky_staging."WorkflowInvocation" (wf_version_id, start_time);
create index on lucky_staging."WorkflowInvocation" (run_id) where run_id is not null;
create index on lucky_staging."WorkflowInvocation" (generation_id) where generation_id is not null;
create index on lucky_staging."Message" (wf_invocation_id, seq);
create index on lucky_staging."WorkflowInvocationEval" (wf_inv_id);
-- A task_id may be longer than a B-tree entry can be.
create index on lucky_staging.task_audits using hash (task_id);

insert into lucky_private.tables (name, key, is_definition, is_adopted)
select c.relname, a.attname,
  c.relname in ('Workflow', 'WorkflowVersion', 'NodeVersion', 'DataSet', 'DatasetVersion',
    'DatasetRecord', 'DatasetVersionRecord', 'Evaluator'),
  to_regclass(format('public.%I', c.relname)) is not null
from pg_class c join pg_attribute a on a.attrelid = c.oid and a.attnum = 1
where c.relnamespace = 'lucky_staging'::regnamespace and c.relkind = 'r';

create view lucky_private.columns as
select n.nspname::text as schema_name, c.relname::text as table_name, a.attname::text as name,
  format_type(a.atttypid, a.atttypmod) as type, a.attnotnull as is_required,
  pg_get_expr(d.adbin, d.adrelid) as default_value, t.typtype = 'e' as is_enum,
  t.typcategory = 'A' or t.typname in ('json', 'jsonb') as holds_json
from pg_attribute a
join pg_class c on c.oid = a.attrelid
join pg_namespace n on n.oid = c.relnamespace
join pg_type t on t.oid = a.atttypid
left join pg_attrdef d on d.adrelid = a.attrelid and d.adnum = a.attnum
where a.attnum > 0 and not a.attisdropped and c.relkind in ('r', 'p')
  and n.nspname in ('public', 'lucky_staging');

do $$
declare
  it record;
  label text;
begin
  for it in select * from lucky_private.tables where is_adopted loop
    if to_regclass('public."WorkflowInvocation"') is null
      or not exists (select from lucky_private.columns
        where (schema_name, table_name, name) = ('public', it.name, it.key))
    then
      raise exception 'The table public.% belongs to another program. Rename it, or use another project.',
        quote_ident(it.name);
    end if;
    update lucky_private.tables set their_columns = array(
      select name from lucky_private.columns where (schema_name, table_name) = ('public', it.name)
      except
      select name from lucky_private.columns
      where (schema_name, table_name) = ('lucky_staging', it.name))
    where name = it.name;
  end loop;

  -- Missing columns, nullable, since the table's other writers do not know of them.
  for it in
    select ours.* from lucky_private.columns ours
    join lucky_private.tables on tables.name = ours.table_name and is_adopted
    where ours.schema_name = 'lucky_staging' and not exists (
      select from lucky_private.columns
      where (schema_name, table_name, name) = ('public', ours.table_name, ours.name))
  loop
    execute format('alter table public.%I add column %I %s', it.table_name, it.name, it.type);
  end loop;

  -- Missing enum values, which are those that our check constraint on the column lists.
  for it in
    select theirs.type, pg_get_constraintdef(k.oid) as definition
    from lucky_private.columns theirs
    join pg_constraint k on k.conname = format('%s_%s_check', theirs.table_name, theirs.name)
      and k.connamespace = 'lucky_staging'::regnamespace
    where theirs.schema_name = 'public' and theirs.is_enum
  loop
    for label in select (regexp_matches(it.definition, '''([^'']+)''', 'g'))[1] loop
      execute format('alter type %s add value if not exists %L', it.type, label);
    end loop;
  end loop;

  -- A new table that refers to an adopted one takes the type of its key, which may be uuid.
  -- The cascade keeps the adopted table's own deletes working.
  for it in
    select child.name as child, k.conname, a.attname, parent.name as parent, parent.key, key.type
    from pg_constraint k
    join pg_attribute a on (a.attrelid, a.attnum) = (k.conrelid, k.conkey[1])
    join lucky_private.tables child on not child.is_adopted
      and k.conrelid = to_regclass(format('lucky_staging.%I', child.name))
    join lucky_private.tables parent on parent.is_adopted
      and k.confrelid = to_regclass(format('lucky_staging.%I', parent.name))
    join lucky_private.columns key
      on (key.schema_name, key.table_name, key.name) = ('public', parent.name, parent.key)
  loop
    execute format('alter table lucky_staging.%I drop constraint %I', it.child, it.conname);
    execute format('alter table lucky_staging.%1$I alter %2$I type %3$s using %2$I::%3$s',
      it.child, it.attname, it.type);
    execute format(
      'alter table lucky_staging.%I add foreign key (%I) references public.%I (%I) on delete cascade',
      it.child, it.attname, it.parent, it.key);
  end loop;

  for it in select * from lucky_private.tables where not is_adopted loop
    execute format('alter table lucky_staging.%I set schema public', it.name);
  end loop;
end $$;

set local client_min_messages = warning;
drop schema lucky_staging cascade;

insert into lucky_private.migrations values ('20261225000001');
