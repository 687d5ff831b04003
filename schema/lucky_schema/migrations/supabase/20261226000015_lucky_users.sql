-- Lucky's UI shows a user only the rows that carry their clerk_id. A member can say which Lucky
-- user they are, and their rows that name no user then get that one.

alter table lucky_private.members add clerk_id text;

create function lucky_private.clerk_id() returns text
language sql stable security definer set search_path = '' as $$
  select clerk_id from lucky_private.members where user_id = lucky_private.user_id()
$$;

-- The statement that inserts the new rows of $1 and returns their IDs. An adopted table may
-- require a column that we leave null, and then its default stands in.
create or replace function lucky_private.insert_statement(tbl lucky_private.tables, names text[])
returns text language sql stable set search_path = '' as $$
  select format(
    'with added as (insert into public.%1$I (%2$s) select %3$s
       from jsonb_populate_recordset(null::public.%1$I, $1) on conflict (%4$I) do nothing
       returning %4$I) select array(select %4$I::text from added)',
    tbl.name,
    string_agg(quote_ident(wanted), ', '),
    string_agg(format('coalesce(%s)', concat_ws(', ', quote_ident(wanted),
      case when c.name = 'clerk_id' then quote_literal(lucky_private.clerk_id()) end,
      case when c.is_required then c.default_value end)), ', '),
    tbl.key)
  from unnest(names) wanted
  left join lucky_private.columns c on tbl.is_adopted
    and (c.schema_name, c.table_name, c.name) = ('public', tbl.name, wanted)
$$;

-- Returns the caller's Lucky user, after setting it if the request has a `clerk_id`. That also
-- changes the caller's rows that have none, the earlier one, or Lucky's default (the caller's own
-- ID). public is in the path for an adopted table's own triggers.
create function public.lucky_set_lucky_user(request text) returns text
language plpgsql security definer set search_path = public as $$
declare
  wanted constant text := request::jsonb ->> 'clerk_id';
  caller constant text := lucky_private.user_id();
  earlier constant text := lucky_private.clerk_id();
  target text;
  changed int;
  total int := 0;
begin
  if not lucky_private.is_member() then
    return '{"outcome": "not_member"}';
  elsif not exists (select from lucky_private.tables where is_adopted) then
    return '{"outcome": "not_adopted"}';
  elsif wanted is not null then
    update lucky_private.members set clerk_id = wanted where user_id = caller;
    for target in
      select t.name from lucky_private.tables t join lucky_private.columns c
        on (c.schema_name, c.table_name, c.name) = ('public', t.name, 'clerk_id')
      where t.is_adopted
    loop
      execute format('update public.%I set clerk_id = $1 where lucky_owner = $2
        and (clerk_id is null or clerk_id in ($2, $3) and clerk_id <> $1)', target)
      using wanted, caller, earlier;
      get diagnostics changed = row_count;
      total := total + changed;
    end loop;
  end if;
  return jsonb_build_object('outcome', 'ok', 'clerk_id', coalesce(wanted, earlier), 'rows', total);
exception when foreign_key_violation then
  return '{"outcome": "no_such_user"}';
end $$;

revoke all on function public.lucky_set_lucky_user from public, anon;
grant execute on function public.lucky_set_lucky_user to authenticated;

insert into lucky_private.migrations values ('20261226000015');
