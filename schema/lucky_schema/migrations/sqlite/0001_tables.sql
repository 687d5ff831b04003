-- The tables, their indexes, the rules that they keep, and the outbox.
--
-- The busiest tables spell their choices with `or`: for an `in` of three or more values, SQLite
-- builds a temporary index on every write.
--
-- Busy tables spell their choices with `or`: for an `in` of more than two values, SQLite builds an
-- index every time that it runs the statement.

create table "Workflow" (
  wf_id text primary key check (length(cast(wf_id as blob)) between 1 and 255),
  description text not null,
  clerk_id text,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "EvolutionRun" (
  run_id text primary key check (length(cast(run_id as blob)) between 1 and 255),
  goal_text text not null,
  evolution_type text,
  config text not null check (json_valid(config)),
  status text not null default 'running'
    check (status in ('running', 'completed', 'interrupted', 'failed')),
  start_time text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (start_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  end_time text check (end_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  notes text,
  clerk_id text
) strict;

create table "Generation" (
  generation_id text primary key check (length(cast(generation_id as blob)) between 1 and 255),
  run_id text not null references "EvolutionRun",
  number integer not null check (number between 0 and 2147483647),
  start_time text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (start_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  end_time text check (end_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  best_workflow_version_id text references "WorkflowVersion",
  comment text,
  feedback text,
  clerk_id text
) strict;

create table "WorkflowVersion" (
  wf_version_id text primary key check (length(cast(wf_version_id as blob)) between 1 and 255),
  workflow_id text not null references "Workflow",
  dsl text not null check (json_valid(dsl)),
  commit_message text not null,
  operation text not null check (operation in ('init', 'crossover', 'mutation', 'immigrant')),
  generation_id text references "Generation",
  parent1_id text references "WorkflowVersion",
  parent2_id text references "WorkflowVersion",
  parent_id text references "WorkflowVersion",
  input_schema text not null default '{}' check (json_valid(input_schema)),
  output_schema text check (output_schema is null or json_valid(output_schema)),
  knowledge text check (knowledge is null or json_valid(knowledge)),
  iteration_budget integer not null default 10
    check (iteration_budget between -2147483648 and 2147483647),
  time_budget_seconds integer not null default 3600
    check (time_budget_seconds between -2147483648 and 2147483647),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "NodeVersion" (
  node_version_id text primary key check (length(cast(node_version_id as blob)) between 1 and 255),
  wf_version_id text not null references "WorkflowVersion",
  node_id text not null,
  llm_model text not null,
  system_prompt text not null,
  tools text not null check (json_type(tools) = 'array'),
  handoffs text check (json_type(handoffs) = 'array'),
  waiting_for text check (json_type(waiting_for) = 'array'),
  memory text check (memory is null or json_valid(memory)),
  extras text not null default '{}' check (json_valid(extras)),
  description text,
  version integer not null default 1 check (version between -2147483648 and 2147483647),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "DataSet" (
  dataset_id text primary key check (length(cast(dataset_id as blob)) between 1 and 255),
  name text not null,
  description text,
  data_format text,
  status text,
  clerk_id text,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "DatasetVersion" (
  dataset_version_id text primary key
    check (length(cast(dataset_version_id as blob)) between 1 and 255),
  dataset_id text not null references "DataSet",
  name text,
  version_label text,
  snapshot_metadata text check (snapshot_metadata is null or json_valid(snapshot_metadata)),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "DatasetRecord" (
  dataset_record_id text primary key
    check (length(cast(dataset_record_id as blob)) between 1 and 255),
  dataset_id text not null references "DataSet",
  dataset_version_id text references "DatasetVersion",
  workflow_input text check (workflow_input is null or json_valid(workflow_input)),
  ground_truth text check (ground_truth is null or json_valid(ground_truth)),
  output_schema_json text check (output_schema_json is null or json_valid(output_schema_json)),
  rubric text check (rubric is null or json_valid(rubric)),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "DatasetVersionRecord" (
  membership_id text primary key check (length(cast(membership_id as blob)) between 1 and 255),
  dataset_version_id text not null references "DatasetVersion",
  dataset_record_id text not null references "DatasetRecord",
  position integer not null check (position between 0 and 2147483647)
) strict;

create table "Evaluator" (
  evaluator_id text primary key check (length(cast(evaluator_id as blob)) between 1 and 255),
  name text not null,
  config text check (config is null or json_valid(config)),
  rubric text check (rubric is null or json_valid(rubric)),
  clerk_id text,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table "WorkflowInvocation" (
  wf_invocation_id text primary key
    check (length(cast(wf_invocation_id as blob)) between 1 and 255),
  wf_version_id text not null references "WorkflowVersion",
  status text not null default 'running'
    check (status = 'running' or status = 'completed' or status = 'failed' or status = 'queued'
      or status = 'rolled_back'),
  start_time text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (start_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  end_time text check (end_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  usd_cost real not null default 0.0,
  workflow_input text check (workflow_input is null or json_valid(workflow_input)),
  workflow_output text check (workflow_output is null or json_valid(workflow_output)),
  run_id text references "EvolutionRun",
  generation_id text references "Generation",
  fitness text check (fitness is null or json_valid(fitness)),
  dataset_record_id text references "DatasetRecord",
  expected_output text,
  actual_output text,
  evaluator_id text references "Evaluator",
  expected_output_type text
    check (expected_output_type is null or json_valid(expected_output_type)),
  preparation text,
  feedback text,
  extras text check (extras is null or json_valid(extras))
) strict;

create table "NodeInvocation" (
  node_invocation_id text primary key
    check (length(cast(node_invocation_id as blob)) between 1 and 255),
  wf_version_id text not null references "WorkflowVersion",
  node_id text not null,
  node_version_id text references "NodeVersion",
  wf_invocation_id text references "WorkflowInvocation",
  status text not null default 'running'
    check (status = 'running' or status = 'completed' or status = 'failed' or status = 'queued'
      or status = 'rolled_back'),
  start_time text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (start_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  end_time text check (end_time glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  output text check (output is null or json_valid(output)),
  summary text,
  error text check (error is null or json_valid(error)),
  model text,
  usd_cost real not null default 0.0,
  files text check (json_type(files) = 'array'),
  metadata text check (metadata is null or json_valid(metadata)),
  extras text check (extras is null or json_valid(extras)),
  attempt_no integer not null check (attempt_no between 1 and 2147483647),
  updated_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (updated_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  parent_node_invocation_id text
) strict;

create table "Message" (
  msg_id text primary key check (length(cast(msg_id as blob)) between 1 and 255),
  wf_invocation_id text not null references "WorkflowInvocation",
  from_node_id text,
  to_node_id text,
  origin_invocation_id text references "NodeInvocation",
  target_invocation_id text references "NodeInvocation",
  payload text not null check (json_valid(payload)),
  role text not null
    check (role = 'user' or role = 'assistant' or role = 'system' or role = 'function'
      or role = 'tool' or role = 'developer' or role = 'delegation' or role = 'result'
      or role = 'feedback' or role = 'data' or role = 'error' or role = 'control' or role = 'any'
      or role = 'result-error' or role = 'aggregated' or role = 'sequential'),
  seq integer not null check (seq between -2147483648 and 2147483647),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  seq_repeat integer not null default 0 check (seq_repeat between -2147483648 and 2147483647)
) strict;

create table "WorkflowInvocationEval" (
  wf_inv_eval_id text primary key check (length(cast(wf_inv_eval_id as blob)) between 1 and 255),
  wf_inv_id text references "WorkflowInvocation",
  accuracy real,
  feedback text,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table feedback (
  feedback_id text primary key check (length(cast(feedback_id as blob)) between 1 and 255),
  content text not null,
  context text,
  status text,
  clerk_id text,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table task_audits (
  audit_id text primary key check (length(cast(audit_id as blob)) between 1 and 255),
  task_id text not null,
  level text not null check (level in ('info', 'warn', 'error')),
  event_type text not null,
  payload text not null check (json_valid(payload)),
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  source_event_ts text check (source_event_ts glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*'),
  supervisor_processed_at text
    check (supervisor_processed_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

create table agent_threads (
  id text primary key check (length(cast(id as blob)) between 1 and 255),
  user_id text,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;

-- Indexes. Those that are partial cost nothing for rows that leave the column null.

create index workflow_by_time on "Workflow" (created_at);
create index run_by_time on "EvolutionRun" (start_time);
create index generation_by_run on "Generation" (run_id, number);
create index generation_by_best on "Generation" (best_workflow_version_id)
  where best_workflow_version_id is not null;
create index version_by_time on "WorkflowVersion" (created_at);
create index version_by_workflow on "WorkflowVersion" (workflow_id, created_at);
create index version_by_generation on "WorkflowVersion" (generation_id, created_at)
  where generation_id is not null;
create index version_by_parent1 on "WorkflowVersion" (parent1_id) where parent1_id is not null;
create index version_by_parent2 on "WorkflowVersion" (parent2_id) where parent2_id is not null;
create index version_by_parent on "WorkflowVersion" (parent_id) where parent_id is not null;
create index node_version_by_version on "NodeVersion" (wf_version_id, node_id, version);
create index dataset_by_name on "DataSet" (name);
create index dataset_version_by_dataset on "DatasetVersion" (dataset_id, created_at);
create index record_by_dataset on "DatasetRecord" (dataset_id);
create index record_by_version on "DatasetRecord" (dataset_version_id)
  where dataset_version_id is not null;
create index membership_by_version on "DatasetVersionRecord" (dataset_version_id, position);
create index evaluator_by_time on "Evaluator" (created_at);
create index invocation_by_time on "WorkflowInvocation" (start_time);
create index invocation_by_status on "WorkflowInvocation" (status, start_time);
create index invocation_by_version on "WorkflowInvocation" (wf_version_id, start_time);
create index invocation_by_run on "WorkflowInvocation" (run_id, start_time)
  where run_id is not null;
create index invocation_by_generation on "WorkflowInvocation" (generation_id, start_time)
  where generation_id is not null;
create index invocation_by_case on "WorkflowInvocation" (dataset_record_id, wf_version_id)
  where dataset_record_id is not null;
create unique index node_by_attempt on "NodeInvocation" (wf_invocation_id, node_id, attempt_no);
create index node_by_time on "NodeInvocation" (start_time);
create index node_by_version on "NodeInvocation" (wf_version_id, start_time);
create index node_by_node_version on "NodeInvocation" (node_version_id)
  where node_version_id is not null;
create index message_by_seq on "Message" (wf_invocation_id, seq, seq_repeat);
create index message_by_origin on "Message" (origin_invocation_id)
  where origin_invocation_id is not null;
create index message_by_target on "Message" (target_invocation_id)
  where target_invocation_id is not null;
create index eval_by_invocation on "WorkflowInvocationEval" (wf_inv_id, created_at);
create index eval_by_time on "WorkflowInvocationEval" (created_at);
create index feedback_by_time on feedback (created_at);
create index audit_by_task on task_audits (task_id, created_at);
create index audit_by_time on task_audits (created_at);
create index thread_by_user on agent_threads (user_id, created_at);

-- Bookkeeping, which stays on the laptop.

-- Small facts as JSON: the project and user that the file belongs to, privacy rules, pull cursors.
-- The key 'rules_off' exists only inside a transaction that copies the server's rows or deletes.
create table lucky_state (key text primary key, value text not null) strict, without rowid;

-- Rows changed since the server last acknowledged them. `change` is new with every write, so an
-- acknowledgement clears only what it answers.
create table lucky_outbox (
  tbl text not null,
  row_id text not null,
  change integer not null default (random()),
  queued_at real not null default (julianday('now')),
  primary key (tbl, row_id)
) strict, without rowid;

-- Changed rows that are not being sent. One that waits names the row that it waits on.
create table lucky_held (
  tbl text not null,
  row_id text not null,
  why text not null check (why in ('refused', 'waiting', 'private', 'local')),
  reason text,
  fields text,
  root_tbl text,
  root_id text,
  primary key (tbl, row_id)
) strict, without rowid;
create index held_by_root on lucky_held (root_tbl, root_id) where root_id is not null;
create index held_refused on lucky_held (tbl, row_id) where why = 'refused';

-- What the server has of each row. `relation` is null until it has acknowledged one.
create table lucky_ledger (
  tbl text not null,
  row_id text not null,
  relation text check (relation in ('own', 'shared', 'pulled')),
  revision text,
  xid integer,
  sent text,
  pruned_at text,
  primary key (tbl, row_id)
) strict, without rowid;
create index ledger_pruned on lucky_ledger (row_id) where pruned_at is not null;

-- Digests of the values that a row was created with, where an update has replaced them.
create table lucky_first_values (
  tbl text not null,
  row_id text not null,
  name text not null,
  digest blob not null,
  primary key (tbl, row_id, name)
) strict, without rowid;

-- The rules, for writers that bypass the store. Its methods check first, with fuller messages.

create trigger version_frozen before update on "WorkflowVersion"
when exists (select 1 from "WorkflowInvocation" where wf_version_id = old.wf_version_id) and (
  new.workflow_id is not old.workflow_id or new.operation is not old.operation
  or new.generation_id is not old.generation_id or new.parent1_id is not old.parent1_id
  or new.parent2_id is not old.parent2_id or new.parent_id is not old.parent_id
  or new.input_schema is not old.input_schema or new.output_schema is not old.output_schema
  or new.iteration_budget is not old.iteration_budget
  or new.time_budget_seconds is not old.time_budget_seconds
  or exists (select fullkey, atom, type in ('true', 'false'), type = 'array' from json_tree(new.dsl)
      where fullkey || '.' not glob '$.memory[.[]*'
        and fullkey || '.' not glob '$.nodes[[]*].memory[.[]*'
    except select fullkey, atom, type in ('true', 'false'), type = 'array' from json_tree(old.dsl)
      where fullkey || '.' not glob '$.memory[.[]*'
        and fullkey || '.' not glob '$.nodes[[]*].memory[.[]*')
  or exists (select fullkey, atom, type in ('true', 'false'), type = 'array' from json_tree(old.dsl)
      where fullkey || '.' not glob '$.memory[.[]*'
        and fullkey || '.' not glob '$.nodes[[]*].memory[.[]*'
    except select fullkey, atom, type in ('true', 'false'), type = 'array' from json_tree(new.dsl)
      where fullkey || '.' not glob '$.memory[.[]*'
        and fullkey || '.' not glob '$.nodes[[]*].memory[.[]*'))
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A version that has run may change only its commit_message, knowledge and memory.'); end;

create trigger node_version_frozen before update on "NodeVersion"
when exists (select 1 from "WorkflowInvocation" where wf_version_id = old.wf_version_id) and (
  new.wf_version_id is not old.wf_version_id or new.node_id is not old.node_id
  or new.llm_model is not old.llm_model or new.system_prompt is not old.system_prompt
  or new.tools is not old.tools or new.handoffs is not old.handoffs
  or new.waiting_for is not old.waiting_for or new.extras is not old.extras
  or new.description is not old.description or new.version is not old.version)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A node of a version that has run may change only its memory.'); end;

create trigger invocation_generation_insert before insert on "WorkflowInvocation"
when (new.run_id is not null or new.generation_id is not null) and not exists (
  select 1 from "Generation" where generation_id = new.generation_id and run_id = new.run_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'run_id and generation_id come together, and the generation must be of that run.'); end;

create trigger invocation_generation_update before update of run_id, generation_id on "WorkflowInvocation"
when (new.run_id is not null or new.generation_id is not null) and not exists (
  select 1 from "Generation" where generation_id = new.generation_id and run_id = new.run_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'run_id and generation_id come together, and the generation must be of that run.'); end;

create trigger invocation_frozen before update on "WorkflowInvocation"
when old.status not in ('queued', 'running') and (
  new.wf_version_id is not old.wf_version_id or new.status is not old.status
  or new.start_time is not old.start_time
  or old.end_time is not null and new.end_time is not old.end_time
  or new.usd_cost is not old.usd_cost or new.workflow_input is not old.workflow_input
  or new.workflow_output is not old.workflow_output or new.run_id is not old.run_id
  or new.generation_id is not old.generation_id
  or new.dataset_record_id is not old.dataset_record_id
  or new.expected_output is not old.expected_output
  or new.expected_output_type is not old.expected_output_type
  or new.preparation is not old.preparation)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A finished invocation may change only its fitness, actual_output, evaluator_id, feedback and extras.'); end;

create trigger node_frozen before update on "NodeInvocation"
when old.status not in ('queued', 'running') and (
  new.wf_version_id is not old.wf_version_id or new.node_id is not old.node_id
  or new.node_version_id is not old.node_version_id
  or new.wf_invocation_id is not old.wf_invocation_id or new.status is not old.status
  or new.start_time is not old.start_time
  or old.end_time is not null and new.end_time is not old.end_time
  or new.output is not old.output or new.summary is not old.summary or new.error is not old.error
  or new.model is not old.model or new.usd_cost is not old.usd_cost or new.files is not old.files
  or new.metadata is not old.metadata or new.extras is not old.extras
  or new.attempt_no is not old.attempt_no
  or new.parent_node_invocation_id is not old.parent_node_invocation_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A finished node invocation cannot change.'); end;

create trigger workflow_invocation_not_requeued before update of status on "WorkflowInvocation"
when old.status = 'running' and new.status = 'queued'
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'status cannot go from running back to queued.'); end;

create trigger node_invocation_not_requeued before update of status on "NodeInvocation"
when old.status = 'running' and new.status = 'queued'
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'status cannot go from running back to queued.'); end;

create trigger run_frozen before update of status on "EvolutionRun"
when old.status in ('completed', 'failed') and new.status is not old.status
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A completed or failed run never changes status.'); end;

create trigger generation_number_once before insert on "Generation"
when exists (select 1 from "Generation" where run_id = new.run_id and number = new.number)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'The run already has a generation with this number.'); end;

create trigger message_append_only before update on "Message"
when (
  new.wf_invocation_id is not old.wf_invocation_id or new.from_node_id is not old.from_node_id
  or new.to_node_id is not old.to_node_id
  or new.origin_invocation_id is not old.origin_invocation_id or new.payload is not old.payload
  or new.role is not old.role or new.seq is not old.seq or new.created_at is not old.created_at
  or new.seq_repeat is not old.seq_repeat
  or old.target_invocation_id is not null
    and new.target_invocation_id is not old.target_invocation_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Messages are append-only; target_invocation_id may be filled in once.'); end;

create trigger dataset_record_append_only before update on "DatasetRecord"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'DatasetRecord is append-only.'); end;

create trigger dataset_version_record_append_only before update on "DatasetVersionRecord"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'DatasetVersionRecord is append-only.'); end;

create trigger workflow_invocation_eval_append_only before update on "WorkflowInvocationEval"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'WorkflowInvocationEval is append-only.'); end;

create trigger task_audits_append_only before update on task_audits
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'task_audits is append-only.'); end;

create trigger message_not_deleted before delete on "Message"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Message is append-only.'); end;

create trigger dataset_record_not_deleted before delete on "DatasetRecord"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'DatasetRecord is append-only.'); end;

create trigger dataset_version_record_not_deleted before delete on "DatasetVersionRecord"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'DatasetVersionRecord is append-only.'); end;

create trigger workflow_invocation_eval_not_deleted before delete on "WorkflowInvocationEval"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'WorkflowInvocationEval is append-only.'); end;

create trigger task_audits_not_deleted before delete on task_audits
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'task_audits is append-only.'); end;

create trigger node_invocation_of_own_invocation before insert on "NodeInvocation"
when exists (select 1 from lucky_ledger where tbl = 'WorkflowInvocation'
  and row_id = new.wf_invocation_id and (relation = 'pulled' or pruned_at is not null))
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'The invocation was pulled from a teammate or pruned, so nothing can be added to it.'); end;

create trigger message_of_own_invocation before insert on "Message"
when exists (select 1 from lucky_ledger where tbl = 'WorkflowInvocation'
  and row_id = new.wf_invocation_id and (relation = 'pulled' or pruned_at is not null))
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'The invocation was pulled from a teammate or pruned, so nothing can be added to it.'); end;

-- Ending a row sets its end_time.

create trigger workflow_invocation_ended after update of status on "WorkflowInvocation"
when new.end_time is null and new.status not in ('queued', 'running')
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin
  update "WorkflowInvocation" set end_time = strftime('%Y-%m-%dT%H:%M:%f000Z', 'now')
    where wf_invocation_id = new.wf_invocation_id;
end;

create trigger workflow_invocation_born_ended after insert on "WorkflowInvocation"
when new.end_time is null and new.status not in ('queued', 'running')
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin
  update "WorkflowInvocation" set end_time = strftime('%Y-%m-%dT%H:%M:%f000Z', 'now')
    where wf_invocation_id = new.wf_invocation_id;
end;

create trigger node_invocation_ended after update of status on "NodeInvocation"
when new.end_time is null and new.status not in ('queued', 'running')
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin
  update "NodeInvocation" set end_time = strftime('%Y-%m-%dT%H:%M:%f000Z', 'now')
    where node_invocation_id = new.node_invocation_id;
end;

create trigger node_invocation_born_ended after insert on "NodeInvocation"
when new.end_time is null and new.status not in ('queued', 'running')
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin
  update "NodeInvocation" set end_time = strftime('%Y-%m-%dT%H:%M:%f000Z', 'now')
    where node_invocation_id = new.node_invocation_id;
end;

-- `insert or replace` deletes without firing a trigger, and would get round the rules above.

create trigger workflow_invocation_not_replaced before insert on "WorkflowInvocation"
when exists (select 1 from "WorkflowInvocation" where wf_invocation_id = new.wf_invocation_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'WorkflowInvocation already has a row with this wf_invocation_id.'); end;

create trigger node_invocation_not_replaced before insert on "NodeInvocation"
when exists (select 1 from "NodeInvocation" where node_invocation_id = new.node_invocation_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'NodeInvocation already has a row with this node_invocation_id.'); end;

create trigger message_not_replaced before insert on "Message"
when exists (select 1 from "Message" where msg_id = new.msg_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Message already has a row with this msg_id.'); end;

create trigger workflow_invocation_eval_not_replaced before insert on "WorkflowInvocationEval"
when exists (select 1 from "WorkflowInvocationEval" where wf_inv_eval_id = new.wf_inv_eval_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'WorkflowInvocationEval already has a row with this wf_inv_eval_id.'); end;

create trigger task_audits_not_replaced before insert on "task_audits"
when exists (select 1 from "task_audits" where audit_id = new.audit_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'task_audits already has a row with this audit_id.'); end;

-- For every table: an ID never changes, a teammate's row is read-only, and a write is noted.

create trigger workflow_inserted after insert on "Workflow" begin
  insert into lucky_outbox (tbl, row_id) values ('Workflow', new.wf_id)
    on conflict do update set change = random();
end;
create trigger workflow_updated after update on "Workflow" begin
  select raise(abort, 'wf_id cannot change.') where new.wf_id is not old.wf_id;
  select raise(abort, 'This Workflow was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'Workflow' and row_id = old.wf_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('Workflow', new.wf_id)
    on conflict do update set change = random();
end;

create trigger evolution_run_inserted after insert on "EvolutionRun" begin
  insert into lucky_outbox (tbl, row_id) values ('EvolutionRun', new.run_id)
    on conflict do update set change = random();
end;
create trigger evolution_run_updated after update on "EvolutionRun" begin
  select raise(abort, 'run_id cannot change.') where new.run_id is not old.run_id;
  select raise(abort, 'This EvolutionRun was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'EvolutionRun' and row_id = old.run_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('EvolutionRun', new.run_id)
    on conflict do update set change = random();
end;

create trigger generation_inserted after insert on "Generation" begin
  insert into lucky_outbox (tbl, row_id) values ('Generation', new.generation_id)
    on conflict do update set change = random();
end;
create trigger generation_updated after update on "Generation" begin
  select raise(abort, 'generation_id cannot change.') where new.generation_id is not old.generation_id;
  select raise(abort, 'This Generation was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'Generation' and row_id = old.generation_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('Generation', new.generation_id)
    on conflict do update set change = random();
end;

create trigger workflow_version_inserted after insert on "WorkflowVersion" begin
  insert into lucky_outbox (tbl, row_id) values ('WorkflowVersion', new.wf_version_id)
    on conflict do update set change = random();
end;
create trigger workflow_version_updated after update on "WorkflowVersion" begin
  select raise(abort, 'wf_version_id cannot change.') where new.wf_version_id is not old.wf_version_id;
  select raise(abort, 'This WorkflowVersion was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'WorkflowVersion' and row_id = old.wf_version_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('WorkflowVersion', new.wf_version_id)
    on conflict do update set change = random();
end;

create trigger node_version_inserted after insert on "NodeVersion" begin
  insert into lucky_outbox (tbl, row_id) values ('NodeVersion', new.node_version_id)
    on conflict do update set change = random();
end;
create trigger node_version_updated after update on "NodeVersion" begin
  select raise(abort, 'node_version_id cannot change.') where new.node_version_id is not old.node_version_id;
  select raise(abort, 'This NodeVersion was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'NodeVersion' and row_id = old.node_version_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('NodeVersion', new.node_version_id)
    on conflict do update set change = random();
end;

create trigger data_set_inserted after insert on "DataSet" begin
  insert into lucky_outbox (tbl, row_id) values ('DataSet', new.dataset_id)
    on conflict do update set change = random();
end;
create trigger data_set_updated after update on "DataSet" begin
  select raise(abort, 'dataset_id cannot change.') where new.dataset_id is not old.dataset_id;
  select raise(abort, 'This DataSet was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'DataSet' and row_id = old.dataset_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('DataSet', new.dataset_id)
    on conflict do update set change = random();
end;

create trigger dataset_version_inserted after insert on "DatasetVersion" begin
  insert into lucky_outbox (tbl, row_id) values ('DatasetVersion', new.dataset_version_id)
    on conflict do update set change = random();
end;
create trigger dataset_version_updated after update on "DatasetVersion" begin
  select raise(abort, 'dataset_version_id cannot change.') where new.dataset_version_id is not old.dataset_version_id;
  select raise(abort, 'This DatasetVersion was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'DatasetVersion' and row_id = old.dataset_version_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('DatasetVersion', new.dataset_version_id)
    on conflict do update set change = random();
end;

create trigger dataset_record_inserted after insert on "DatasetRecord" begin
  insert into lucky_outbox (tbl, row_id) values ('DatasetRecord', new.dataset_record_id)
    on conflict do update set change = random();
end;
create trigger dataset_record_updated after update on "DatasetRecord" begin
  select raise(abort, 'dataset_record_id cannot change.') where new.dataset_record_id is not old.dataset_record_id;
  select raise(abort, 'This DatasetRecord was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'DatasetRecord' and row_id = old.dataset_record_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('DatasetRecord', new.dataset_record_id)
    on conflict do update set change = random();
end;

create trigger dataset_version_record_inserted after insert on "DatasetVersionRecord" begin
  insert into lucky_outbox (tbl, row_id) values ('DatasetVersionRecord', new.membership_id)
    on conflict do update set change = random();
end;
create trigger dataset_version_record_updated after update on "DatasetVersionRecord" begin
  select raise(abort, 'membership_id cannot change.') where new.membership_id is not old.membership_id;
  select raise(abort, 'This DatasetVersionRecord was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'DatasetVersionRecord' and row_id = old.membership_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('DatasetVersionRecord', new.membership_id)
    on conflict do update set change = random();
end;

create trigger evaluator_inserted after insert on "Evaluator" begin
  insert into lucky_outbox (tbl, row_id) values ('Evaluator', new.evaluator_id)
    on conflict do update set change = random();
end;
create trigger evaluator_updated after update on "Evaluator" begin
  select raise(abort, 'evaluator_id cannot change.') where new.evaluator_id is not old.evaluator_id;
  select raise(abort, 'This Evaluator was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'Evaluator' and row_id = old.evaluator_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('Evaluator', new.evaluator_id)
    on conflict do update set change = random();
end;

create trigger workflow_invocation_inserted after insert on "WorkflowInvocation" begin
  insert into lucky_outbox (tbl, row_id) values ('WorkflowInvocation', new.wf_invocation_id)
    on conflict do update set change = random();
end;
create trigger workflow_invocation_updated after update on "WorkflowInvocation" begin
  select raise(abort, 'wf_invocation_id cannot change.') where new.wf_invocation_id is not old.wf_invocation_id;
  select raise(abort, 'This WorkflowInvocation was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'WorkflowInvocation' and row_id = old.wf_invocation_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('WorkflowInvocation', new.wf_invocation_id)
    on conflict do update set change = random();
end;

create trigger node_invocation_inserted after insert on "NodeInvocation" begin
  insert into lucky_outbox (tbl, row_id) values ('NodeInvocation', new.node_invocation_id)
    on conflict do update set change = random();
end;
create trigger node_invocation_updated after update on "NodeInvocation" begin
  select raise(abort, 'node_invocation_id cannot change.') where new.node_invocation_id is not old.node_invocation_id;
  select raise(abort, 'This NodeInvocation was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'NodeInvocation' and row_id = old.node_invocation_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('NodeInvocation', new.node_invocation_id)
    on conflict do update set change = random();
end;

create trigger message_inserted after insert on "Message" begin
  insert into lucky_outbox (tbl, row_id) values ('Message', new.msg_id)
    on conflict do update set change = random();
end;
create trigger message_updated after update on "Message" begin
  select raise(abort, 'msg_id cannot change.') where new.msg_id is not old.msg_id;
  select raise(abort, 'This Message was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'Message' and row_id = old.msg_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('Message', new.msg_id)
    on conflict do update set change = random();
end;

create trigger workflow_invocation_eval_inserted after insert on "WorkflowInvocationEval" begin
  insert into lucky_outbox (tbl, row_id) values ('WorkflowInvocationEval', new.wf_inv_eval_id)
    on conflict do update set change = random();
end;
create trigger workflow_invocation_eval_updated after update on "WorkflowInvocationEval" begin
  select raise(abort, 'wf_inv_eval_id cannot change.') where new.wf_inv_eval_id is not old.wf_inv_eval_id;
  select raise(abort, 'This WorkflowInvocationEval was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'WorkflowInvocationEval' and row_id = old.wf_inv_eval_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('WorkflowInvocationEval', new.wf_inv_eval_id)
    on conflict do update set change = random();
end;

create trigger feedback_inserted after insert on feedback begin
  insert into lucky_outbox (tbl, row_id) values ('feedback', new.feedback_id)
    on conflict do update set change = random();
end;
create trigger feedback_updated after update on feedback begin
  select raise(abort, 'feedback_id cannot change.') where new.feedback_id is not old.feedback_id;
  select raise(abort, 'This feedback was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'feedback' and row_id = old.feedback_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('feedback', new.feedback_id)
    on conflict do update set change = random();
end;

create trigger task_audits_inserted after insert on task_audits begin
  insert into lucky_outbox (tbl, row_id) values ('task_audits', new.audit_id)
    on conflict do update set change = random();
end;
create trigger task_audits_updated after update on task_audits begin
  select raise(abort, 'audit_id cannot change.') where new.audit_id is not old.audit_id;
  select raise(abort, 'This task_audits was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'task_audits' and row_id = old.audit_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('task_audits', new.audit_id)
    on conflict do update set change = random();
end;

create trigger agent_threads_inserted after insert on agent_threads begin
  insert into lucky_outbox (tbl, row_id) values ('agent_threads', new.id)
    on conflict do update set change = random();
end;
create trigger agent_threads_updated after update on agent_threads begin
  select raise(abort, 'id cannot change.') where new.id is not old.id;
  select raise(abort, 'This agent_threads was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'agent_threads' and row_id = old.id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('agent_threads', new.id)
    on conflict do update set change = random();
end;
