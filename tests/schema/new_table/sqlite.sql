create table "Remark" (
  remark_id text primary key check (length(cast(remark_id as blob)) between 1 and 255),
  wf_invocation_id text not null references "WorkflowInvocation",
  content text not null,
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;
create index remark_by_invocation on "Remark" (wf_invocation_id);

-- For every table: an ID never changes, a teammate's row is read-only, and writes reach the outbox.
create trigger remark_inserted after insert on "Remark" begin
  insert into lucky_outbox (tbl, row_id) values ('Remark', new.remark_id)
    on conflict do update set change = random();
end;
create trigger remark_updated after update on "Remark" begin
  select raise(abort, 'remark_id cannot change.') where new.remark_id is not old.remark_id;
  select raise(abort, 'This Remark was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'Remark' and row_id = old.remark_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('Remark', new.remark_id)
    on conflict do update set change = random();
end;

-- For an append-only table.
create trigger remark_append_only before update on "Remark"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Remark is append-only.'); end;

create trigger remark_not_deleted before delete on "Remark"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Remark is append-only.'); end;

create trigger remark_not_replaced before insert on "Remark"
when exists (select 1 from "Remark" where remark_id = new.remark_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Remark already has a row with this remark_id.'); end;
