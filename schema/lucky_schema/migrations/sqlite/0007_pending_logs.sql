-- GenAI log records that arrived before their span. They stay on the laptop, and leave this table
-- when the span is stored. A row holds one delivery's records for one span, as a JSON list.
create table lucky_pending_logs (
  position integer primary key,
  trace_id text not null,
  span_id text not null,
  digest blob not null,
  events text not null,
  received_at integer not null,
  unique (trace_id, span_id, digest)
) strict;
create index pending_logs_by_age on lucky_pending_logs (received_at);
