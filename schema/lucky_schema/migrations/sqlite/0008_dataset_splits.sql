-- The split and metadata of each case of a dataset version.
create table "DatasetCaseDetail" (
  detail_id text primary key check (length(cast(detail_id as blob)) between 1 and 255),
  dataset_version_id text not null references "DatasetVersion",
  dataset_record_id text not null references "DatasetRecord",
  position integer not null check (position between 0 and 2147483647),
  split text check (length(cast(split as blob)) between 1 and 255),
  metadata text check (metadata is null or json_valid(metadata))
) strict;
create index detail_by_split on "DatasetCaseDetail" (dataset_version_id, split, position);
create index detail_by_case on "DatasetCaseDetail" (dataset_record_id, dataset_version_id);

create trigger case_detail_inserted after insert on "DatasetCaseDetail" begin
  insert into lucky_outbox (tbl, row_id) values ('DatasetCaseDetail', new.detail_id)
    on conflict do update set change = random();
end;
create trigger case_detail_updated after update on "DatasetCaseDetail" begin
  select raise(abort, 'detail_id cannot change.') where new.detail_id is not old.detail_id;
  select raise(abort, 'This DatasetCaseDetail was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'DatasetCaseDetail' and row_id = old.detail_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('DatasetCaseDetail', new.detail_id)
    on conflict do update set change = random();
end;

create trigger case_detail_append_only before update on "DatasetCaseDetail"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'DatasetCaseDetail is append-only.'); end;

create trigger case_detail_not_deleted before delete on "DatasetCaseDetail"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'DatasetCaseDetail is append-only.'); end;
