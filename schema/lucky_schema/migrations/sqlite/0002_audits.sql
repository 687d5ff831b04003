-- Decision lag, and what a supervisor needs to decide each event once.
-- SQLite uses a partial index only for a query that repeats its condition word for word.

create index decision_by_source on task_audits (source_event_ts, supervisor_processed_at, event_type)
  where source_event_ts is not null;

-- Decisions without the column: those whose payload may say, and the rest by time of writing.
create index decision_without_source
  on task_audits (json_type(payload, '$.source_event_ts') is 'text', created_at)
  where source_event_ts is null and event_type in ('SUPERVISOR_ALLOWED', 'SUPERVISOR_PAUSED',
    'SUPERVISOR_BLOCKED', 'SUPERVISOR_RETRY_RECOMMENDED', 'SUPERVISOR_DECISION');

create index audit_by_event on task_audits (task_id,
  json_extract(payload, '$.event.event_type'), json_extract(payload, '$.event.event_id'))
  where json_extract(payload, '$.event.event_id') is not null;

-- Bookkeeping for poll(), which stays on the laptop. A cursor would miss invocations that finish
-- late or are pulled with old times, so triggers note each event as it happens. They note only
-- the types that a supervisor has asked for: a file that nobody polls keeps no list.
create table lucky_polled_types (event_type text primary key) strict, without rowid;

create table lucky_unpolled (
  position integer primary key,
  wf_invocation_id text not null,
  event_type text not null,
  unique (wf_invocation_id, event_type)
) strict;
create index unpolled_by_type on lucky_unpolled (event_type);

create trigger invocation_events_on_insert after insert on "WorkflowInvocation" begin
  insert into lucky_unpolled (wf_invocation_id, event_type)
    select new.wf_invocation_id, event_type from lucky_polled_types
    where event_type = 'TASK_CREATED' on conflict do nothing;
  insert into lucky_unpolled (wf_invocation_id, event_type)
    select new.wf_invocation_id, event_type from lucky_polled_types
    where event_type = case when new.status = 'completed' then 'TASK_COMPLETED'
      when new.status in ('failed', 'rolled_back') then 'TASK_FAILED' end
    on conflict do nothing;
end;

-- A pull can replace one ending with another, when the server had marked a live invocation failed.
create trigger invocation_events_on_update after update of status on "WorkflowInvocation"
when new.status is not old.status begin
  delete from lucky_unpolled
    where wf_invocation_id = new.wf_invocation_id and event_type <> 'TASK_CREATED';
  insert into lucky_unpolled (wf_invocation_id, event_type)
    select new.wf_invocation_id, event_type from lucky_polled_types
    where event_type = case when new.status = 'completed' then 'TASK_COMPLETED'
      when new.status in ('failed', 'rolled_back') then 'TASK_FAILED' end;
end;

create trigger invocation_events_on_delete after delete on "WorkflowInvocation" begin
  delete from lucky_unpolled where wf_invocation_id = old.wf_invocation_id;
end;
