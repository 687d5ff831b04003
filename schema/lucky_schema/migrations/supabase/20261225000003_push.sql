-- Pushing. Requests and replies are JSON inside text, which keeps every value exact on its way
-- through the API. All of it runs with the caller's rights. The client names the columns, so a
-- new column needs no change here.

create function lucky_private.may_sync() returns boolean
language sql stable as $$
  select current_user = 'service_role' or lucky_private.is_member()
$$;

-- Every call but the greeting starts here.
create function lucky_private.admit(request jsonb) returns void
language plpgsql stable as $$
begin
  if not lucky_private.may_sync() then
    raise exception 'You are not a member of this team.' using errcode = 'LK002';
  elsif (request ->> 'schema')::int > (select count(*) from lucky_private.migrations) then
    raise exception 'The server''s schema is older than this client.' using errcode = 'LK002';
  elsif request ->> 'instance' is distinct from (select instance::text from lucky_private.server)
  then
    raise exception 'The server was reset, or is another project.' using errcode = 'LK002';
  end if;
end $$;

create function lucky_private.synced_table(wanted text) returns lucky_private.tables
language plpgsql stable as $$
declare
  tbl lucky_private.tables;
begin
  select * into tbl from lucky_private.tables where name = wanted;
  if not found then
    raise exception 'The server has no table %.', wanted using errcode = 'LK002';
  end if;
  return tbl;
end $$;

create function lucky_private.texts(list jsonb) returns text[]
language sql immutable as $$ select array(select jsonb_array_elements_text(list)) $$;

-- Says who is calling, and whether any of the rows that were acknowledged lately is still here.
create function public.lucky_hello(request text) returns text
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
    'remembered', coalesce(remembered, true));
end $$;

-- The statement that inserts the new rows of $1 and returns their IDs. An adopted table may
-- require a column that we leave null, and then its default stands in.
create function lucky_private.insert_statement(tbl lucky_private.tables, names text[])
returns text language sql stable as $$
  select format(
    'with added as (insert into public.%1$I (%2$s) select %3$s
       from jsonb_populate_recordset(null::public.%1$I, $1) on conflict (%4$I) do nothing
       returning %4$I) select array(select %4$I::text from added)',
    tbl.name,
    string_agg(quote_ident(wanted), ', '),
    string_agg(case when tbl.is_adopted and c.is_required and c.default_value is not null
      then format('coalesce(%I, %s)', wanted, c.default_value) else quote_ident(wanted) end, ', '),
    tbl.key)
  from unnest(names) wanted
  left join lucky_private.columns c on tbl.is_adopted
    and (c.schema_name, c.table_name, c.name) = ('public', tbl.name, wanted)
$$;

-- Removes the caller's nodes of a version, but for those that its replacement has kept.
create function lucky_private.drop_replaced_nodes(version_id text, kept jsonb) returns void
language plpgsql as $$
declare
  replaced constant text := format('from public."NodeVersion" where wf_version_id = %L
    and not $1 ? node_version_id::text and lucky_rev is not null
    and lucky_owner is not distinct from lucky_private.user_id()', version_id);
  any_replaced boolean;
begin
  execute format('select exists (select %s)', replaced) into any_replaced using kept;
  if not any_replaced then
    return;
  elsif not has_table_privilege('public."NodeVersion"', 'delete') then
    raise exception 'It drops nodes, which this server lets no member delete. Create a new version.'
      using errcode = 'LK001';
  end if;
  execute 'delete ' || replaced using kept;
end $$;

-- Decides what becomes of a row whose ID is taken. Returns null if it was written, and otherwise
-- its line of the receipt. The note holds `base` (the tokens that the client expects), `acked`
-- (whether it ever had one acknowledged), `omit` (columns to leave alone) and a version's `nodes`.
create function lucky_private.push_existing(
  tbl lucky_private.tables, names text[], sent jsonb, note jsonb
) returns jsonb language plpgsql as $$
declare
  incoming jsonb;
  stored jsonb;
  differing text[];
  essential text[];
  token text;
  is_own boolean;
  written int;
begin
  execute format(
    'select to_jsonb(r), (select to_jsonb(t) from public.%1$I t where t.%2$I = r.%2$I)
     from jsonb_populate_record(null::public.%1$I, $1) r', tbl.name, tbl.key)
  into incoming, stored using sent;
  if stored is null then
    return '{"outcome": "refused", "reason": "Its ID belongs to a row that you may not read."}';
  end if;

  differing := array(
    select name from unnest(names) name
    where incoming -> name <> stored -> name and not coalesce(note -> 'omit' ? name, false)
      and not (tbl.is_adopted and name = 'clerk_id' and incoming ->> name is null));
  token := stored ->> 'lucky_rev';
  is_own := token is not null
    and stored ->> 'lucky_owner' is not distinct from lucky_private.user_id();

  if is_own and (token = lucky_private.revision()
    or note -> 'base' ?| array[token, regexp_replace(token, '^marked:', '')])
  then
    if tbl.is_definition then
      differing := lucky_private.less(differing, 'created_at');
    end if;
    execute format(
      'update public.%1$I t set %3$s from jsonb_populate_record(null::public.%1$I, $1) r
       where t.%2$I = r.%2$I and t.lucky_rev = $2', tbl.name, tbl.key,
      (select string_agg(format('%1$I = r.%1$I', name), ', ')
       from unnest(differing || '{lucky_rev}') name))
    using sent, token;
    get diagnostics written = row_count;
    if written = 0 then
      -- Not 40001, which hosted PostgREST is reported to retry without end.
      raise exception 'A row changed during the push.' using errcode = 'PT409';
    end if;
    if note ? 'nodes' and 'dsl' = any (differing) and lucky_private.without_memory(stored -> 'dsl')
      <> lucky_private.without_memory(incoming -> 'dsl')
    then
      perform lucky_private.drop_replaced_nodes(sent ->> tbl.key, note -> 'nodes');
    end if;
    return null;
  end if;

  if tbl.is_definition then
    differing := lucky_private.less(differing, 'created_at', 'updated_at', 'clerk_id');
  end if;
  if differing = '{}' then
    return jsonb_build_object(
      'outcome', case when is_own then 'own' else 'shared' end, 'revision', token);
  end if;
  -- An owner whose own change is at stake is told of the conflict, and does not lose it quietly.
  if tbl.is_definition and not (is_own and coalesce((note -> 'acked')::boolean, false)) then
    essential := lucky_private.less(differing, 'memory',
      case when tbl.name = 'Workflow' then 'description' else '' end,
      case when lucky_private.without_memory(stored -> 'dsl')
        = lucky_private.without_memory(incoming -> 'dsl') then 'dsl' else '' end);
    if essential = '{}' then
      return '{"outcome": "shared"}';
    end if;
    differing := essential;
  end if;
  return jsonb_build_object('outcome', 'refused', 'fields', differing, 'reason',
    case when is_own then 'Your copy on the server has changed since this file last sent it.'
    else 'Someone else has a different row with this ID.' end);
end $$;

-- Pushes one table's rows. Takes and returns the receipt's lines so far, as {table: {id: line}};
-- a row that was simply written has none.
create function lucky_private.push_table(part jsonb, lines jsonb) returns jsonb
language plpgsql as $$
declare
  tbl constant lucky_private.tables := lucky_private.synced_table(part ->> 'table');
  names constant text[] := lucky_private.texts(part -> 'columns');
  parents constant jsonb := coalesce(part -> 'parents', '{}');
  notes constant jsonb := part -> 'notes';
  insertion constant text := lucky_private.insert_statement(tbl, names);
  -- A uuid column would respell an ID such as ABC…, which would then name another row in a pull.
  id_form constant text := case when tbl.is_adopted and exists (select from lucky_private.columns
      where (schema_name, table_name, name, type) = ('public', tbl.name, tbl.key, 'uuid'))
    then '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' end;
  remaining jsonb := part -> 'rows';
  -- Lines that hold children back, kept apart because they are few and are read for every row.
  stopped jsonb := (select coalesce(jsonb_object_agg(t.key || '/' || l.key, true), '{}')
    from jsonb_each(lines) t, jsonb_each(t.value) l
    where l.value ->> 'outcome' in ('refused', 'waiting'));
  ids text[] := '{}';
  found_lines jsonb[] := '{}';
  added text[];
  sent jsonb;
  line jsonb;
  detail text;
begin
  if tbl.system_pusher is not null then
    execute format('select lucky_private.%I($1, $2)', tbl.system_pusher) into lines using part, lines;
    return lines;
  end if;

  -- Most rows are new, and go in with one statement. Rows that may be children of a stopped row,
  -- or of each other, go one by one.
  if not exists (select from jsonb_each_text(parents) p where p.value = tbl.name) and (
    stopped = '{}' or not exists (
      select from jsonb_array_elements(remaining) r, jsonb_each_text(parents) p
      where stopped ? (p.value || '/' || (r.value ->> p.key)))) and (
    id_form is null or not exists (
      select from jsonb_array_elements(remaining) r where r ->> tbl.key !~ id_form))
  then
    begin
      execute insertion into added using remaining;
      if cardinality(added) = jsonb_array_length(remaining) then
        return lines;
      end if;
      remaining := (select jsonb_agg(r) from jsonb_array_elements(remaining) r
        where r ->> tbl.key not in (select unnest(added)));
    exception when data_exception or integrity_constraint_violation or insufficient_privilege
      or raise_exception or program_limit_exceeded or sqlstate 'LK001' then
      null;  -- the loop finds the rows at fault
    end;
  end if;

  for sent in select jsonb_array_elements(remaining) loop
    select jsonb_build_object('outcome', 'waiting', 'parent', array[p.value, sent ->> p.key])
    into line from jsonb_each_text(parents) p
    where stopped ? (p.value || '/' || (sent ->> p.key)) limit 1;
    if line is null and sent ->> tbl.key !~ id_form then
      line := jsonb_build_object('outcome', 'refused', 'fields', array[tbl.key], 'reason',
        'On this server its ID must be a uuid, in lower case and with dashes.');
    elsif line is null then
      begin
        execute insertion into added using jsonb_build_array(sent);
        if added = '{}' then
          line := lucky_private.push_existing(
            tbl, names, sent, coalesce(notes -> (sent ->> tbl.key), '{}'));
        end if;
      exception when data_exception or integrity_constraint_violation or insufficient_privilege
        or raise_exception or program_limit_exceeded or sqlstate 'LK001' then
        if sqlerrm like 'permission denied%' then
          raise;  -- a missing grant is no fault of the row's
        end if;
        get stacked diagnostics detail = pg_exception_detail;
        line := jsonb_build_object('outcome', 'refused', 'reason', left(sqlerrm, 500),
          'fields', case when sqlstate = 'LK001' then nullif(detail, '')::jsonb end);
      end;
    end if;
    if line is not null then
      ids := ids || (sent ->> tbl.key);
      found_lines := found_lines || line;
      if line ->> 'outcome' in ('refused', 'waiting')
        and exists (select from jsonb_each_text(parents) p where p.value = tbl.name)
      then
        stopped := stopped || jsonb_build_object(tbl.name || '/' || (sent ->> tbl.key), true);
      end if;
    end if;
  end loop;
  return lines || jsonb_build_object(tbl.name, (
    select coalesce(jsonb_object_agg(id, l), '{}') from unnest(ids, found_lines) pairs (id, l)));
end $$;

create function public.lucky_push(request text) returns text
language plpgsql
-- public is in the path for an adopted table's own triggers, which may name things without it.
set search_path = public set timezone = 'UTC' set extra_float_digits = 1 set jit = off as $$
declare
  batch constant jsonb := request::jsonb;
  part jsonb;
  lines jsonb := '{}';
  total int := 0;
begin
  perform lucky_private.admit(batch);
  if coalesce(batch ->> 'revision', '') !~ '^[0-9a-f]{16,64}$' then
    raise exception 'A revision is 16 to 64 hexadecimal digits.' using errcode = 'LK002';
  end if;
  perform set_config('lucky.revision', batch ->> 'revision', true),
    set_config('lucky.owner', coalesce(lucky_private.user_id(), ''), true);
  for part in select jsonb_array_elements(batch -> 'tables') loop
    lines := lucky_private.push_table(part, lines);
    total := total + jsonb_array_length(part -> 'rows');
  end loop;
  perform set_config('lucky.revision', '', true);
  return jsonb_build_object('revision', batch ->> 'revision', 'rows', total, 'lines', lines,
    'xid', pg_current_xact_id()::text::bigint);
end $$;

revoke all on function public.lucky_hello, public.lucky_push from public, anon;
grant execute on function public.lucky_hello, public.lucky_push to authenticated, service_role;

insert into lucky_private.migrations values ('20261225000003');
