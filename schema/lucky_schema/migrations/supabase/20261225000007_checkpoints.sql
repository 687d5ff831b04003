-- LangGraph's checkpoints. They are system data: row security is on with no policy, and only the
-- secret key has a grant. user_id says whose a checkpoint is, and never who may write it.

do $$
declare
  taken text;
begin
  select name into taken
  from unnest('{checkpoints,checkpoint_writes,checkpoint_blobs,checkpoint_lineages}'::text[]) name
  where to_regclass('public.' || name) is not null;
  if found then
    raise exception 'The table public.% belongs to another program, such as LangGraph''s PostgresSaver. Move it to another schema, or use another project.',
      taken;
  end if;
end $$;

create table public.checkpoint_lineages (
  id text primary key check (octet_length(id) = 16),
  thread_id text not null check (octet_length(thread_id) between 1 and 255),
  status text not null default 'live' check (status in ('live', 'deleted')),
  created_at timestamptz not null default now()
);
create unique index on public.checkpoint_lineages (thread_id) where status = 'live';

create table public.checkpoint_blobs (
  id text primary key,
  lineage_id text not null references public.checkpoint_lineages,
  thread_id text not null,
  size integer not null,
  depth integer not null,
  weight integer not null,
  sources text not null,
  pieces bytea not null,
  data bytea not null
);

create table public.checkpoint_writes (
  id text primary key,
  lineage_id text not null references public.checkpoint_lineages,
  thread_id text not null,
  checkpoint_ns text not null,
  checkpoint_id text not null,
  task_id text not null,
  task_path text not null,
  idx integer not null,
  blobs text not null,
  content bytea not null,
  updated_at timestamptz not null default now()
);

create table public.checkpoints (
  id text primary key,
  lineage_id text not null references public.checkpoint_lineages,
  thread_id text not null,
  checkpoint_ns text not null,
  checkpoint_id text not null,
  parent_checkpoint_id text,
  user_id text,
  run_id text,
  source text,
  step integer,
  blobs text not null,
  content bytea not null,
  updated_at timestamptz not null default now()
);

do $$
declare
  tbl text;
begin
  foreach tbl in array '{checkpoint_lineages,checkpoint_blobs,checkpoint_writes,checkpoints}'::text[]
  loop
    execute format('alter table public.%I add lucky_owner text,
      add lucky_rev text default lucky_private.revision(),
      add lucky_xid bigint not null default pg_current_xact_id()::text::bigint', tbl);
    execute format('create index on public.%I (thread_id, lucky_xid, id)', tbl);
    execute format('alter table public.%I enable row level security', tbl);
    execute format('revoke all on public.%I from public, anon, authenticated', tbl);
    execute format('grant select, insert, update, delete on public.%I to service_role', tbl);
    insert into lucky_private.tables (name, key, system_pusher) values (tbl, 'id',
      case tbl when 'checkpoint_lineages' then 'push_lineages' else 'push_checkpoint_rows' end);
  end loop;
end $$;

-- The receipt's line for a row of a thread that cannot be taken, with the ways out.
create function lucky_private.refuse_thread(thread_id text, why text) returns jsonb
language sql immutable as $$
  select jsonb_build_object('outcome', 'refused', 'reason', format(
    'Thread %L %s. Keep this file''s copy under another ID with `lucky threads ID --copy-to NEW '
    '--delete`, or drop it with `lucky threads ID --delete`.', thread_id, why))
$$;

-- A thread ID has one live lineage. Deletions go first, since they may free an ID for the rest.
create function lucky_private.push_lineages(part jsonb, lines jsonb) returns jsonb
language plpgsql as $$
declare
  sent public.checkpoint_lineages;
  stored text;
  refused jsonb := '{}';
begin
  for sent in
    select * from jsonb_populate_recordset(null::public.checkpoint_lineages, part -> 'rows')
    order by status = 'live', id
  loop
    insert into public.checkpoint_lineages (id, thread_id, status, created_at)
    values (sent.id, sent.thread_id, sent.status, sent.created_at) on conflict do nothing;
    continue when found;
    select status into stored from public.checkpoint_lineages where id = sent.id for update;
    if sent.status = 'deleted' then
      update public.checkpoint_lineages
      set status = 'deleted', lucky_rev = default, lucky_xid = default where id = sent.id;
      delete from public.checkpoints where (thread_id, lineage_id) = (sent.thread_id, sent.id);
      delete from public.checkpoint_writes where (thread_id, lineage_id) = (sent.thread_id, sent.id);
      delete from public.checkpoint_blobs where (thread_id, lineage_id) = (sent.thread_id, sent.id);
    elsif stored is distinct from 'live' then
      refused := refused || jsonb_build_object(sent.id, lucky_private.refuse_thread(sent.thread_id,
        case when stored is null then 'names an unrelated thread on the server'
        else 'was deleted on the server' end));
    end if;
  end loop;
  return lines || jsonb_build_object('checkpoint_lineages', refused);
end $$;

-- Blobs, writes and checkpoints merge as in LangGraph's own savers: a task's first output stays,
-- and otherwise the latest save does. The same save may always be sent again, which mends it.
create function lucky_private.push_checkpoint_rows(part jsonb, lines jsonb) returns jsonb
language plpgsql as $$
declare
  tbl constant text := part ->> 'table';
  names constant text[] := lucky_private.texts(part -> 'columns');
  live text[];
begin
  -- The lock makes a deletion wait for these rows, and so remove them too.
  live := array(
    select id from public.checkpoint_lineages
    where status = 'live'
      and id in (select r ->> 'lineage_id' from jsonb_array_elements(part -> 'rows') r)
    order by id for share);
  execute format(
    'insert into public.%1$I as t (%2$s)
     select %2$s from jsonb_populate_recordset(null::public.%1$I, $1) where lineage_id = any ($2)
     on conflict (id) do update set %3$s, lucky_rev = default, lucky_xid = default where %4$s',
    tbl,
    (select string_agg(quote_ident(name), ', ') from unnest(names) name),
    (select string_agg(format('%1$I = excluded.%1$I', name), ', ') from unnest(names) name),
    case tbl
      when 'checkpoints' then 'excluded.updated_at >= t.updated_at'
      when 'checkpoint_writes' then
        'excluded.updated_at = t.updated_at or t.idx < 0 and excluded.updated_at > t.updated_at'
      else 'true' end)
  using part -> 'rows', live;
  return lines || jsonb_build_object(tbl, (
    select coalesce(jsonb_object_agg(r ->> 'id', case
      when lines -> 'checkpoint_lineages' ? (r ->> 'lineage_id') then jsonb_build_object(
        'outcome', 'waiting', 'parent', array['checkpoint_lineages', r ->> 'lineage_id'])
      else lucky_private.refuse_thread(r ->> 'thread_id', 'was deleted on the server') end), '{}')
    from jsonb_array_elements(part -> 'rows') r where r ->> 'lineage_id' <> all (live)));
end $$;

insert into lucky_private.migrations values ('20261225000007');
