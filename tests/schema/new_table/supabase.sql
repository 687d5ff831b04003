create table public."Remark" (
  remark_id text primary key check (octet_length(remark_id) between 1 and 255),
  wf_invocation_id text not null,
  content text not null,
  created_at timestamptz not null default now()
);
call lucky_private.add_table('Remark', append_only => true,
  foreign_keys => '{"wf_invocation_id": "WorkflowInvocation"}');
create index on public."Remark" (wf_invocation_id);

insert into lucky_private.migrations values ('99999999999999');
