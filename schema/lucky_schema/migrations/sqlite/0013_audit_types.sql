-- For listing the event types, and the audits of a rare one, without reading every audit.
create index audit_by_type on task_audits (event_type, created_at);
