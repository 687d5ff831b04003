-- Marks for estimated and unknown costs, the provider's ID of a response, and conversations.

alter table "NodeInvocation" add column cost_status text
  check (cost_status = 'estimated' or cost_status = 'unknown' or cost_status = 'zero');
alter table "NodeInvocation" add column response_id text;
alter table "WorkflowInvocation" add column estimated_usd_cost real;
alter table "WorkflowInvocation" add column unknown_cost_calls integer;
alter table "WorkflowInvocation" add column conversation_id text;

create index node_by_response on "NodeInvocation" (response_id, end_time)
  where response_id is not null;
create index invocation_by_conversation on "WorkflowInvocation" (conversation_id, start_time)
  where conversation_id is not null;

-- What an invocation cost when its nodes were pruned. Its own row may lack their cost, and is frozen.
create table lucky_pruned_costs (
  wf_invocation_id text primary key references "WorkflowInvocation" on delete cascade,
  usd_cost real not null,
  estimated_usd_cost real not null,
  unknown_cost_calls integer not null
) strict, without rowid;

drop trigger invocation_frozen;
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
  or new.preparation is not old.preparation
  or new.estimated_usd_cost is not old.estimated_usd_cost
  or new.unknown_cost_calls is not old.unknown_cost_calls
  or new.conversation_id is not old.conversation_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A finished invocation may change only its fitness, actual_output, evaluator_id, feedback and extras.'); end;

drop trigger node_frozen;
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
  or new.parent_node_invocation_id is not old.parent_node_invocation_id
  or new.cost_status is not old.cost_status or new.response_id is not old.response_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'A finished node invocation cannot change.'); end;
