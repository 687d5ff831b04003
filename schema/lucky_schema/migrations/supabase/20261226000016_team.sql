-- Lets members see who is in the team and how large the database is, and lets an admin finish
-- setting up an account through the Auth API.

-- The rows of a removed member stay, so their address does too.
create table lucky_private.former_members (user_id text primary key, email text not null);

insert into lucky_private.former_members
select id, email from auth.users
where email is not null and id::text not in (select user_id from lucky_private.members)
  and id::text in (
    select lucky_owner from public."Workflow" union select lucky_owner from public."WorkflowVersion"
    union select lucky_owner from public."WorkflowInvocation"
    union select lucky_owner from public."EvolutionRun" union select lucky_owner from public."DataSet");

create or replace function public.lucky_add_member(request text) returns text
language plpgsql security definer set search_path = '' as $$
declare
  account record;
begin
  select id, email, email_confirmed_at into account from auth.users
  where lower(email) = lower(request::jsonb ->> 'email') order by email_confirmed_at limit 1;
  if not found then
    return '{"outcome": "no_account"}';
  elsif account.email_confirmed_at is null then
    return jsonb_build_object('outcome', 'unconfirmed', 'user', account.id);
  end if;
  insert into lucky_private.members values (account.id, account.email) on conflict do nothing;
  return jsonb_build_object(
    'outcome', case when found then 'changed' else 'unchanged' end, 'user', account.id);
end $$;

create or replace function public.lucky_remove_member(request text) returns text
language plpgsql security definer set search_path = '' as $$
declare
  address constant text := lower(request::jsonb ->> 'email');
begin
  with removed as (
    delete from lucky_private.members where lower(email) = address
      or user_id in (select id::text from auth.users where lower(email) = address)
    returning user_id, email)
  insert into lucky_private.former_members select * from removed
  on conflict (user_id) do update set email = excluded.email;
  return jsonb_build_object('outcome', case when found then 'changed' else 'unchanged' end);
end $$;

-- It reads auth.users for each account's current address, so it runs as its owner.
create function lucky_private.member_list() returns jsonb
language sql stable security definer set search_path = '' as $$
  select coalesce(jsonb_agg(jsonb_build_object(
    'user_id', user_id, 'email', coalesce(u.email, m.email, f.email),
    'is_member', m.user_id is not null) order by coalesce(u.email, m.email, f.email), user_id), '[]')
  from lucky_private.members m
  full join lucky_private.former_members f using (user_id)
  left join auth.users u on u.id = case
    when user_id ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then user_id::uuid end
$$;

create function public.lucky_members(request text) returns text
language plpgsql stable set search_path = '' as $$
begin
  perform lucky_private.admit(request::jsonb);
  return jsonb_build_object('members', lucky_private.member_list());
end $$;

create function public.lucky_size(request text) returns text
language plpgsql stable set search_path = '' as $$
begin
  perform lucky_private.admit(request::jsonb);
  return jsonb_build_object(
    'bytes', pg_database_size(current_database()),
    'is_read_only', current_setting('default_transaction_read_only')::boolean);
end $$;

revoke all on function lucky_private.member_list, public.lucky_members, public.lucky_size
  from public, anon;
grant execute on function lucky_private.member_list, public.lucky_members, public.lucky_size
  to authenticated, service_role;

insert into lucky_private.migrations values ('20261226000016');
