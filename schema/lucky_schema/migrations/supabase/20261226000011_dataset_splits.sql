-- The split and metadata of each case of a dataset version.

create table public."DatasetCaseDetail" (
  detail_id text primary key check (octet_length(detail_id) between 1 and 255),
  dataset_version_id text not null,
  dataset_record_id text not null,
  position integer not null check (position >= 0),
  split text check (octet_length(split) between 1 and 255),
  metadata jsonb
);
call lucky_private.add_table('DatasetCaseDetail', definition => true, append_only => true,
  foreign_keys => '{"dataset_version_id": "DatasetVersion", "dataset_record_id": "DatasetRecord"}');
create index on public."DatasetCaseDetail" (dataset_version_id);
create index on public."DatasetCaseDetail" (dataset_record_id);

insert into lucky_private.migrations values ('20261226000011');
