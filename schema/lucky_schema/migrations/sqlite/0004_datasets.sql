-- What each row that can change looked like in the newest export imported so far: a short digest
-- for each column, in the table's order. The next import tells from it which side has changed.
create table lucky_imported (
  tbl text not null,
  row_id text not null,
  exported_at text not null,
  digests blob not null,
  primary key (tbl, row_id)
) strict, without rowid;
