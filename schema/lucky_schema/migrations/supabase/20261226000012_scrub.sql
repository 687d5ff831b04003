-- Scrubbing: replacing a leaked secret with [REDACTED], even in rows that are append-only.
--
-- The server never gets the secret, so no log can hold it. It gets a fingerprint of each spelling:
-- {prefix, size, salt, digest}, which is its first few characters, its size in bytes and a salted
-- SHA-256. That is enough to find it. Triggers then remove it from all later writes, by any client.

-- The audit trail of scrubs. `owner` is the member whose rows it covers, or null for everyone's.
create table lucky_private.scrubs (
  id text not null check (id ~ '^[0-9a-f]{32}$'),
  owner text,
  fingerprints jsonb not null,
  created_at timestamptz not null default now(),
  rows_changed bigint not null default 0,
  is_finished boolean not null default false,
  unique nulls not distinct (id, owner)
);
grant select on lucky_private.scrubs to authenticated, service_role;

create function lucky_private.scrub_text(value text, fingerprints jsonb) returns text
language plpgsql immutable strict set search_path = '' as $$
declare
  it record;
  bytes bytea;
  parts bytea[];
  copied int;
  at int;
  step int;
begin
  for it in select * from jsonb_to_recordset(fingerprints) f (prefix text, size int, salt text, digest text)
    where strpos(value, prefix) > 0
  loop
    bytes := convert_to(value, 'UTF8');
    parts := '{}';
    copied := 1;
    at := 1;
    while at <= length(bytes) loop
      -- A window at a time, since substring() copies. Windows overlap by more than any prefix.
      step := position(convert_to(it.prefix, 'UTF8') in substring(bytes from at for 1024 + 16));
      if step = 0 then
        at := at + 1024;
      elsif sha256(convert_to(it.salt, 'UTF8') || substring(bytes from at + step - 1 for it.size))
        = decode(it.digest, 'hex')
      then
        parts := array_append(parts,
          substring(bytes from copied for at + step - 1 - copied) || '[REDACTED]'::bytea);
        at := at + step - 1 + it.size;
        copied := at;
      else
        at := at + step;
      end if;
    end loop;
    if copied > 1 then
      value := convert_from((select string_agg(part, '' order by place)
        from unnest(parts) with ordinality p (part, place)) || substring(bytes from copied), 'UTF8');
    end if;
  end loop;
  return value;
end $$;

-- Scrubs the strings and keys of a JSON value. A key that would collide gains U+FFFD.
create function lucky_private.scrub_json(value jsonb, fingerprints jsonb) returns jsonb
language plpgsql immutable strict set search_path = '' as $$
declare
  printed constant text := value::text;
  old_key text;
  new_key text;
begin
  if not exists (select from jsonb_array_elements(fingerprints) f
    where strpos(printed, left(substr((f -> 'prefix')::text, 2), -1)) > 0)
  then
    return value;
  end if;
  case jsonb_typeof(value)
    when 'string' then
      return to_jsonb(lucky_private.scrub_text(value #>> '{}', fingerprints));
    when 'array' then
      return (select coalesce(jsonb_agg(lucky_private.scrub_json(item, fingerprints) order by place), '[]')
        from jsonb_array_elements($1) with ordinality items (item, place));
    when 'object' then
      value := (select coalesce(jsonb_object_agg(key, lucky_private.scrub_json(item, fingerprints)), '{}')
        from jsonb_each($1) members (key, item));
      for old_key in select jsonb_object_keys(value) loop
        new_key := lucky_private.scrub_text(old_key, fingerprints);
        continue when new_key = old_key;
        while value ? new_key loop
          new_key := new_key || chr(65533);
        end loop;
        value := value - old_key || jsonb_build_object(new_key, value -> old_key);
      end loop;
    else null;
  end case;
  return value;
end $$;

-- The columns of a row that hold the secret, with their scrubbed values.
create function lucky_private.scrubbed_columns(was jsonb, fingerprints jsonb) returns jsonb
language sql immutable set search_path = '' as $$
  select coalesce(jsonb_object_agg(name, value), '{}')
  from jsonb_each(lucky_private.scrub_json(was - '{lucky_owner,lucky_rev}'::text[], fingerprints))
    columns (name, value)
  where value <> was -> name
$$;

-- The columns that a scrub may change: text and JSON, except keys and fixed choices.
create function lucky_private.scrubbable(target regclass) returns text[]
language sql stable set search_path = '' as $$
  select array(select attname::text from pg_attribute
    where attrelid = target and attnum > 0 and not attisdropped
      and atttypid = any ('{text,varchar,text[],varchar[],json,jsonb}'::regtype[])
      and not exists (select from pg_constraint where conrelid = target and attnum = any (conkey)
        and (contype in ('p', 'f') or contype = 'c' and pg_get_constraintdef(oid) like '%= ANY (%')))
$$;

-- Runs once for each statement, so that rows cost nothing extra while there are no scrubs.
create function lucky_private.load_scrubs() returns trigger
language plpgsql security definer set search_path = '' as $$
begin
  -- A new scrub waits for this write to commit, and so finds its rows.
  perform pg_advisory_xact_lock_shared(hashtext('lucky-local scrub'));
  perform set_config('lucky.scrubs', coalesce((
    select jsonb_agg(f)::text from lucky_private.scrubs, jsonb_array_elements(fingerprints) f
    where owner is null or owner = lucky_private.user_id()), ''), true);
  return null;
end $$;

create function lucky_private.scrub_new_row() returns trigger
language plpgsql set search_path = '' as $$
declare
  changes constant jsonb :=
    lucky_private.scrubbed_columns(to_jsonb(new), current_setting('lucky.scrubs')::jsonb);
begin
  if changes = '{}' then
    return new;
  end if;
  return jsonb_populate_record(new, (
    select coalesce(jsonb_object_agg(name, changes -> name), '{}')
    from unnest(lucky_private.scrubbable(tg_relid)) name where changes ? name));
end $$;

-- A scrub is no edit: the row keeps its token, so its owner's next push still matches.
create function lucky_private.keep_revision() returns trigger
language plpgsql set search_path = '' as $$
begin
  new.lucky_rev := old.lucky_rev;
  return new;
end $$;

-- Triggers fire in the order of their names: lucky_erase, lucky_guard, lucky_keep_revision.
create function lucky_private.add_scrub_triggers() returns trigger
language plpgsql set search_path = '' as $$
begin
  execute format($sql$
    create trigger lucky_load_scrubs before insert or update on public.%1$I
      execute function lucky_private.load_scrubs();
    create trigger lucky_erase before insert or update on public.%1$I for each row
      when (current_setting('lucky.scrubs', true) <> '')
      execute function lucky_private.scrub_new_row();
    create trigger lucky_keep_revision before update on public.%1$I for each row
      when (current_setting('lucky.scrubbing', true) = 'on')
      execute function lucky_private.keep_revision()$sql$, new.name);
  return null;
end $$;

-- Every table of the list gets them: those that are here through the update, and later ones too.
-- Checkpoints are compressed, so clients scrub those.
create trigger add_scrub_triggers after update on lucky_private.tables for each row
  when (new.system_pusher is null) execute function lucky_private.add_scrub_triggers();
update lucky_private.tables set name = name where true;
create or replace trigger add_scrub_triggers after insert on lucky_private.tables for each row
  when (new.system_pusher is null) execute function lucky_private.add_scrub_triggers();

-- Whose rows the caller may scrub: null for the secret key, which may scrub anyone's.
create function lucky_private.scrub_owner() returns text
language plpgsql stable set search_path = '' as $$
begin
  if current_setting('role') = 'service_role' then
    return null;
  elsif not lucky_private.is_member() then
    raise exception 'You are not a member of this team.' using errcode = 'LK002';
  end if;
  return lucky_private.user_id();
end $$;

-- Records a scrub, or that it has finished. Every client reads these, so their shape is enforced.
create function lucky_private.record_scrub(scrub_id text, given jsonb, finished boolean) returns void
language plpgsql security definer set search_path = '' as $$
declare
  caller constant text := lucky_private.scrub_owner();
  checked constant jsonb := (select jsonb_agg(f)
    from jsonb_to_recordset(given) f (prefix text, size int, salt text, digest text)
    where length(prefix) between 1 and 4 and size between 8 and 1000000
      and salt = scrub_id and digest ~ '^[0-9a-f]{64}$');
begin
  if checked is distinct from given or jsonb_array_length(checked) > 8 then
    raise exception 'These are not the fingerprints of a scrub.' using errcode = 'LK002';
  elsif (select count(*) from lucky_private.scrubs where owner = caller and id <> scrub_id) >= 100 then
    raise exception 'A member may scrub 100 secrets. Use the secret key.' using errcode = 'LK002';
  end if;
  perform pg_advisory_xact_lock(hashtext('lucky-local scrub'));
  insert into lucky_private.scrubs (id, owner, fingerprints, is_finished)
  values (scrub_id, caller, checked, finished)
  on conflict (id, owner) do update set is_finished = finished;
end $$;

-- The one exception to append-only. It writes a row back unchanged, past the guard, so all that
-- can happen is that lucky_erase applies the caller's recorded scrubs.
create function lucky_private.scrub_row(table_name text, row_id text, scrub_id text) returns void
language plpgsql security definer set search_path = '' as $$
declare
  caller constant text := lucky_private.scrub_owner();
  tbl constant lucky_private.tables := lucky_private.synced_table(table_name);
  changed int;
begin
  perform set_config('lucky.scrubbing', 'on', true);
  execute format('update public.%I set lucky_rev = lucky_rev
    where %I = %L and ($1 is null or lucky_owner = $1)', tbl.name, tbl.key, row_id) using caller;
  get diagnostics changed = row_count;
  perform set_config('lucky.scrubbing', '', true);
  update lucky_private.scrubs set rows_changed = rows_changed + changed
  where id = scrub_id and owner is not distinct from caller;
end $$;

create function public.lucky_record_scrub(request text) returns text
language plpgsql set search_path = '' as $$
declare
  asked constant jsonb := request::jsonb;
begin
  perform lucky_private.admit(asked);
  perform lucky_private.record_scrub(
    asked ->> 'id', asked -> 'fingerprints', (asked ->> 'finished')::boolean);
  return '{}';
end $$;

-- Searches one table from the key `after`, for two seconds at most, and scrubs unless `dry_run`.
-- It reads with the caller's rights. Returns the rows found, and where to go on if it has not ended.
create function public.lucky_scrub(request text) returns text
language plpgsql set search_path = '' set jit = off as $$
declare
  asked constant jsonb := request::jsonb;
  most constant int := least((asked ->> 'limit')::int, 20000);
  tbl lucky_private.tables;
  caller text;
  scrubbable text[];
  it record;
  fields text[];
  problem text;
  hits jsonb[] := '{}';
  seen int := 0;
  after text;
begin
  perform lucky_private.admit(asked);
  caller := lucky_private.scrub_owner();
  tbl := lucky_private.synced_table(asked ->> 'table');
  scrubbable := lucky_private.scrubbable(format('public.%I', tbl.name)::regclass);
  for it in execute format(
    'select t.%2$I::text as id, t.lucky_owner, to_jsonb(t) as content from public.%1$I t
     where %3$s order by t.%2$I limit %4$s', tbl.name, tbl.key,
    case when asked ->> 'after' is null then 'true'
      else format('t.%I > %L', tbl.key, asked ->> 'after') end, most)
  loop
    fields := array(select jsonb_object_keys(
      lucky_private.scrubbed_columns(it.content, asked -> 'fingerprints')));
    if fields <> '{}' then
      problem := case when not fields <@ scrubbable then 'id' end;
      if caller is not null and it.lucky_owner is distinct from caller then
        problem := 'owner';
      elsif fields && scrubbable and not (asked ->> 'dry_run')::boolean then
        begin
          perform lucky_private.scrub_row(tbl.name, it.id, asked ->> 'id');
        exception when data_exception or integrity_constraint_violation or raise_exception then
          problem := 'refused';
        end;
      end if;
      hits := hits || jsonb_build_object('id', it.id, 'fields', fields, 'problem', problem);
    end if;
    seen := seen + 1;
    if seen = most or clock_timestamp() > statement_timestamp() + interval '2 seconds' then
      after := it.id;
      exit;
    end if;
  end loop;
  return jsonb_build_object('hits', hits, 'after', after);
end $$;

revoke all on function public.lucky_scrub, public.lucky_record_scrub, lucky_private.scrub_row,
  lucky_private.record_scrub from public, anon;
grant execute on function public.lucky_scrub, public.lucky_record_scrub, lucky_private.scrub_row,
  lucky_private.record_scrub to authenticated, service_role;

-- The handshake now also lists the scrubs, so that a file applies them before it pushes or pulls.
create or replace function public.lucky_hello(request text) returns text
language plpgsql stable set search_path = '' as $$
declare
  probe jsonb;
  tbl lucky_private.tables;
  remembered boolean;
begin
  if not lucky_private.may_sync() then
    return '{"member": false}';
  end if;
  if request::jsonb ->> 'instance' = (select instance::text from lucky_private.server) then
    for probe in select jsonb_array_elements(request::jsonb -> 'recent') loop
      tbl := lucky_private.synced_table(probe ->> 0);
      execute format('select exists (select from public.%I where %I = %L)',
        tbl.name, tbl.key, probe ->> 1) into remembered;
      exit when remembered;
    end loop;
  end if;
  return jsonb_build_object(
    'member', true,
    'user', lucky_private.user_id(),
    'instance', (select instance from lucky_private.server),
    'schema', (select count(*) from lucky_private.migrations),
    'adopted', (select bool_or(is_adopted) from lucky_private.tables),
    'private_messages', (select private_messages from lucky_private.server),
    'scrubs', (select coalesce(jsonb_agg(s order by created_at), '[]') from lucky_private.scrubs s),
    'remembered', coalesce(remembered, true));
end $$;

insert into lucky_private.migrations values ('20261226000012');
