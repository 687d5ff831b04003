-- A database of a team that already runs Lucky: enums, some uuid keys, required clerk_id columns,
-- an old NodeInvocation, columns and a trigger of its own, and three styles of access.

create type "InvocationStatus" as enum ('running', 'completed', 'failed', 'rolled_back');
create type "RunStatus" as enum ('running', 'completed', 'failed', 'interrupted');
create type "Operation" as enum ('init', 'crossover', 'mutation', 'immigrant');
create type "MessageRole" as enum ('delegation', 'result', 'feedback', 'data', 'error', 'control',
  'any', 'result-error', 'aggregated', 'sequential');

create function subject() returns text language sql stable
as $$ select nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub' $$;

create schema iam;
create table iam.users (clerk_id text primary key);
insert into iam.users values ('user_2abc'), ('user_2def');

create table "Workflow" (
  wf_id text primary key, description text not null, clerk_id text references iam.users,
  created_at timestamptz not null default now(), updated_at timestamptz not null default now(),
  stars int not null default 0);
create table "EvolutionRun" (
  run_id text primary key, goal_text text not null, evolution_type text, config jsonb not null,
  status "RunStatus" not null default 'running', start_time timestamptz not null default now(),
  end_time timestamptz, notes text, clerk_id text);
create table "Generation" (
  generation_id text primary key, run_id text not null references "EvolutionRun",
  number int not null, start_time timestamptz not null default now(), end_time timestamptz,
  best_workflow_version_id text, comment text, feedback text, clerk_id text);
create table "WorkflowVersion" (
  wf_version_id text primary key, workflow_id text not null references "Workflow",
  dsl jsonb not null, commit_message text not null, operation "Operation" not null default 'init',
  generation_id text references "Generation", parent1_id text references "WorkflowVersion",
  parent2_id text references "WorkflowVersion", parent_id text references "WorkflowVersion",
  input_schema jsonb, output_schema jsonb, knowledge jsonb,
  iteration_budget int not null default 10, time_budget_seconds int not null default 3600,
  created_at timestamptz not null default now(), updated_at timestamptz not null default now());
alter table "Generation" add foreign key (best_workflow_version_id) references "WorkflowVersion";
create table "NodeVersion" (
  node_version_id uuid primary key default gen_random_uuid(),
  wf_version_id text not null references "WorkflowVersion", node_id text not null,
  llm_model text not null, system_prompt text not null, tools text[] not null, handoffs text[],
  waiting_for text[], memory jsonb, extras jsonb not null default '{}', description text,
  version int not null default 1,
  created_at timestamptz not null default now(), updated_at timestamptz not null default now());
create table "DataSet" (
  dataset_id uuid primary key default gen_random_uuid(), name text not null, description text,
  data_format text, status text, clerk_id text not null default coalesce(subject(), 'system'),
  created_at timestamptz not null default now(), updated_at timestamptz not null default now());
create table "DatasetVersion" (
  dataset_version_id uuid primary key default gen_random_uuid(),
  dataset_id uuid not null references "DataSet", name text, version_label text,
  snapshot_metadata jsonb, created_at timestamptz not null default now());
create table "DatasetRecord" (
  dataset_record_id uuid primary key default gen_random_uuid(),
  dataset_id uuid not null references "DataSet",
  dataset_version_id uuid references "DatasetVersion", workflow_input jsonb, ground_truth jsonb,
  output_schema_json jsonb, rubric jsonb, created_at timestamptz not null default now());
create table "Evaluator" (
  evaluator_id uuid primary key default gen_random_uuid(), name text not null, config jsonb,
  rubric jsonb, clerk_id text not null default coalesce(subject(), 'system'),
  created_at timestamptz not null default now());
create table "WorkflowInvocation" (
  wf_invocation_id text primary key, wf_version_id text not null references "WorkflowVersion",
  status "InvocationStatus" not null default 'running',
  start_time timestamptz not null default now(), end_time timestamptz,
  usd_cost double precision not null default 0, workflow_input jsonb, workflow_output jsonb,
  run_id text references "EvolutionRun", generation_id text references "Generation", fitness jsonb,
  dataset_record_id uuid references "DatasetRecord", expected_output text, actual_output text,
  evaluator_id uuid references "Evaluator", expected_output_type jsonb, preparation text,
  feedback text, extras jsonb);
create table "NodeInvocation" (
  node_invocation_id uuid primary key default gen_random_uuid(),
  wf_version_id text not null references "WorkflowVersion", node_id text not null,
  node_version_id uuid references "NodeVersion",
  wf_invocation_id text references "WorkflowInvocation",
  status "InvocationStatus" not null default 'running',
  start_time timestamptz not null default now(), end_time timestamptz, output jsonb, summary text,
  model text, usd_cost numeric not null default 0, files text[], metadata jsonb, extras jsonb);
create table "Message" (
  msg_id uuid primary key default gen_random_uuid(),
  wf_invocation_id text not null references "WorkflowInvocation",
  from_node_id text, to_node_id text, origin_invocation_id uuid references "NodeInvocation",
  target_invocation_id uuid references "NodeInvocation", payload jsonb not null,
  role "MessageRole" not null, seq int not null default 0,
  created_at timestamptz not null default now());
create table "WorkflowInvocationEval" (
  wf_inv_eval_id uuid primary key default gen_random_uuid(),
  wf_inv_id text references "WorkflowInvocation", accuracy double precision, feedback text,
  created_at timestamptz not null default now());
create table feedback (
  feedback_id uuid primary key default gen_random_uuid(), content text not null, context text,
  status text, clerk_id text, created_at timestamptz not null default now());

create function touch() returns trigger language plpgsql
as $$ begin new.updated_at := now(); return new; end $$;
create trigger touch before update on "WorkflowVersion" for each row execute function touch();

grant all on all tables in schema public to service_role;
-- Each user's own rows.
grant select, insert, update, delete on "Workflow" to authenticated;
alter table "Workflow" enable row level security;
create policy own on "Workflow" to authenticated using (clerk_id = subject());
-- No row security, and open to all who sign in.
grant select, insert, update on "WorkflowInvocation" to authenticated;
-- No row security, and a form that anyone may fill in.
grant insert on feedback to anon;

insert into "Workflow" (wf_id, description, clerk_id) values ('old', 'From before', 'user_2abc');
insert into "WorkflowVersion" (wf_version_id, workflow_id, dsl, commit_message)
  values ('old_v', 'old', '{"nodes": []}', 'first');
insert into "WorkflowInvocation" (wf_invocation_id, wf_version_id, status, fitness)
  values ('old_i', 'old_v', 'completed', '{"score": 0.5}');
insert into "NodeInvocation" (wf_version_id, wf_invocation_id, node_id, status, usd_cost)
  values ('old_v', 'old_i', 'solver', 'failed', 0.25), ('old_v', 'old_i', 'solver', 'completed', 1);
insert into "Message" (wf_invocation_id, payload, role) values ('old_i', '{"text": "4"}', 'result');
