-- Who may do what: ownership, grants, policies, and the triggers that keep the rules for a member
-- who calls the tables directly.
--
-- Every table gains three columns:
--   lucky_owner  the user who first pushed the row; null for the secret key and for other writers
--   lucky_rev    the token of its last push; null for rows of other writers, which we leave alone.
--                A change from outside a push leaves 'direct:…' (by its owner), 'admin:…', or
--                'marked:<token>' (running became failed, which the owner's next push overrides)
--   lucky_xid    the transaction that last wrote it, which pulls follow

-- Triggers run as whoever writes, so every role may look in. The API does not expose this schema.
grant usage on schema lucky_private to public;
grant select on lucky_private.tables to public;
grant select on lucky_private.columns, lucky_private.server, lucky_private.migrations
  to authenticated, service_role;

-- Not auth.uid(), which fails on the subjects of other identity providers.
create function lucky_private.user_id() returns text
language sql stable as $$
  select nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub'
$$;

create function lucky_private.is_member() returns boolean
language sql stable security definer set search_path = '' as $$
  select exists (select from lucky_private.members where user_id = lucky_private.user_id())
$$;

-- The token of the push under way, if this is one.
create function lucky_private.revision() returns text
language sql stable as $$ select nullif(current_setting('lucky.revision', true), '') $$;

create function lucky_private.without_memory(dsl jsonb) returns jsonb
language sql immutable as $$
  select case
    when jsonb_typeof(dsl) <> 'object' then dsl
    when jsonb_typeof(dsl -> 'nodes') is distinct from 'array' then dsl - 'memory'
    else dsl - 'memory' || jsonb_build_object('nodes', (
      select jsonb_agg(case jsonb_typeof(node) when 'object' then node - 'memory' else node end
        order by place)
      from jsonb_array_elements(dsl -> 'nodes') with ordinality as nodes (node, place)))
  end
$$;

create function lucky_private.less(names text[], variadic but text[]) returns text[]
language sql immutable as $$ select array(select n from unnest(names) n where n <> all (but)) $$;

-- Which of the changed columns the row's state forbids to change.
create function lucky_private.frozen(tbl text, was jsonb, wanted jsonb, changed text[])
returns text[] language plpgsql stable as $$
declare
  finished constant boolean := was ->> 'status' in ('completed', 'failed', 'rolled_back');
  fixed text[] := '{}';
  has_run boolean;
begin
  if tbl in ('DatasetRecord', 'DatasetVersionRecord', 'WorkflowInvocationEval', 'task_audits') then
    return changed;
  elsif tbl = 'Message' then
    return lucky_private.less(changed,
      case when was ->> 'target_invocation_id' is null then 'target_invocation_id' else '' end);
  elsif tbl = 'WorkflowInvocation' and finished then
    return lucky_private.less(changed,
      'fitness', 'actual_output', 'evaluator_id', 'feedback', 'extras');
  elsif tbl = 'NodeInvocation' and finished then
    return lucky_private.less(changed, 'updated_at');
  elsif tbl in ('WorkflowInvocation', 'NodeInvocation') then
    fixed := array['wf_version_id', 'wf_invocation_id',
      case when wanted ->> 'status' = 'queued' then 'status' end];
  elsif tbl = 'EvolutionRun' and finished then
    fixed := '{status}';
  elsif tbl = 'Generation' then
    fixed := '{run_id}';
  elsif tbl in ('WorkflowVersion', 'NodeVersion') then
    execute format(
      'select exists (select from public."WorkflowInvocation" where wf_version_id = %L)',
      was ->> 'wf_version_id') into has_run;
    if has_run then
      return lucky_private.less(changed, 'commit_message', 'knowledge', 'memory', 'created_at',
        'updated_at', case when lucky_private.without_memory(was -> 'dsl')
          = lucky_private.without_memory(wanted -> 'dsl') then 'dsl' else '' end);
    end if;
  end if;
  return array(select unnest(changed) intersect select unnest(fixed));
end $$;

create function lucky_private.stamp_new_row() returns trigger
language plpgsql as $$
begin
  new.lucky_xid := pg_current_xact_id()::text::bigint;
  new.lucky_rev := lucky_private.revision();
  if new.lucky_rev is not null then
    new.lucky_owner := nullif(current_setting('lucky.owner'), '');
  elsif tg_argv[0] = 'adopted' then
    new.lucky_owner := null;
  else
    new.lucky_owner := lucky_private.user_id();
    new.lucky_rev := 'direct:' || gen_random_uuid();
  end if;
  return new;
end $$;

create function lucky_private.guard_update() returns trigger
language plpgsql set extra_float_digits = 1 as $$
declare
  pushing constant boolean := lucky_private.revision() is not null;
  is_admin constant boolean := not pushing and current_user not in ('anon', 'authenticated');
  tbl lucky_private.tables;
  was jsonb;
  wanted jsonb;
  changed text[];
  frozen text[];
begin
  new.lucky_xid := pg_current_xact_id()::text::bigint;
  new.lucky_owner := old.lucky_owner;
  new.lucky_rev := old.lucky_rev;
  if old.lucky_rev is null then
    return new;
  end if;

  select * into tbl from lucky_private.tables where name = tg_table_name;
  was := to_jsonb(old);
  wanted := to_jsonb(new) - tbl.their_columns - 'lucky_xid';
  changed := array(select key from jsonb_each(wanted) where value is distinct from was -> key);
  if not pushing and (changed = '{}' or tbl.is_adopted and changed = '{updated_at}') then
    return new;
  elsif (is_admin or tbl.is_adopted and not pushing
      -- The writer that marks stale rows may be anyone, so a mark can change nothing else.
      and changed <@ '{status,end_time,updated_at,error}')
    and tbl.name in ('WorkflowInvocation', 'NodeInvocation')
    and was ->> 'status' = 'running' and wanted ->> 'status' = 'failed'
  then
    new.lucky_rev := 'marked:' || old.lucky_rev;
    return new;
  elsif is_admin then
    new.lucky_rev := 'admin:' || gen_random_uuid();
    return new;
  end if;

  if old.lucky_owner is distinct from lucky_private.user_id()
    or old.lucky_owner is null and not pushing
  then
    raise exception 'It belongs to someone else.' using errcode = 'LK001';
  end if;
  -- The owner may undo what was done to the row from outside.
  if not (pushing and old.lucky_rev ~ '^(admin|marked):') then
    frozen := case when tbl.key = any (changed) then array[tbl.key]
      else lucky_private.frozen(tbl.name, was, wanted, changed) end;
    if frozen <> '{}' then
      raise exception 'The server''s copy has finished, has run or is append-only, so its % cannot change.',
        array_to_string(frozen, ', ') using errcode = 'LK001', detail = to_jsonb(frozen);
    end if;
  end if;
  new.lucky_rev := coalesce(lucky_private.revision(), 'direct:' || gen_random_uuid());
  return new;
end $$;

-- The next two check whole statements, which costs one lookup for each parent and not each row.
create function lucky_private.require_own_invocation() returns trigger
language plpgsql as $$
declare
  theirs text;
begin
  select wf_invocation_id into theirs
  from (select distinct wf_invocation_id, lucky_owner from added where lucky_rev is not null) child
  where wf_invocation_id is not null and (
    select lucky_rev is null or lucky_owner is distinct from child.lucky_owner
    from public."WorkflowInvocation" where wf_invocation_id = child.wf_invocation_id)
  limit 1;
  if found and (lucky_private.revision() is not null or current_user in ('anon', 'authenticated'))
  then
    raise exception 'Its invocation % belongs to someone else.', quote_literal(theirs)
      using errcode = 'LK001';
  end if;
  return null;
end $$;

create function lucky_private.require_generation_of_run() returns trigger
language plpgsql as $$
begin
  if exists (
    select from (select distinct run_id, generation_id from added where lucky_rev is not null) child
    where (run_id is null) <> (generation_id is null)
      or run_id <> (select run_id from public."Generation" where generation_id = child.generation_id))
  then
    raise exception 'run_id and generation_id come together, and the generation must be of that run.'
      using errcode = 'LK001';
  end if;
  return null;
end $$;

-- Turning row security on would lock a table's present users out, so each keeps what it had.
create procedure lucky_private.keep_present_access(target regclass)
language plpgsql as $$
declare
  it record;
begin
  for it in
    select distinct privilege_type as command,
      case grantee when 0 then 'public' else grantee::regrole::text end as role
    from (
      select relacl from pg_class where oid = target
      union all select attacl from pg_attribute where attrelid = target) lists, aclexplode(relacl)
    where privilege_type in ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
  loop
    execute format('create policy %I on %s for %s to %s %s (true)',
      format('lucky_kept_%s_%s', lower(it.command), it.role), target, it.command, it.role,
      case it.command when 'INSERT' then 'with check' else 'using' end);
  end loop;
end $$;

-- Gives a table its bookkeeping columns, triggers, grants and policies.
create procedure lucky_private.protect(tbl lucky_private.tables, readable_when text)
language plpgsql as $$
declare
  target constant regclass := format('public.%I', tbl.name);
  member constant text := '(select lucky_private.is_member())';
  owner constant text := 'lucky_owner = (select lucky_private.user_id())';
begin
  execute format('alter table %s add lucky_owner text, add lucky_rev text,
    add lucky_xid bigint not null default 0', target);
  execute format('create index on %s (lucky_xid, %I)', target, tbl.key);
  execute format('create trigger lucky_stamp before insert on %s for each row
    execute function lucky_private.stamp_new_row(%L)', target,
    case when tbl.is_adopted then 'adopted' else 'ours' end);
  execute format('create trigger lucky_guard before update on %s for each row
    execute function lucky_private.guard_update()', target);

  if not tbl.is_adopted then
    execute format('revoke all on %s from public, anon, authenticated', target);
    execute format('alter table %s enable row level security', target);
    execute format('grant delete on %s to service_role', target);
  elsif not (select relrowsecurity from pg_class where oid = target) and exists (
    select from unnest('{select,insert,update}'::text[]) command
    where not has_table_privilege('authenticated', target, command))
  then
    -- Without row security, the grant below would open the table to anyone who signs up.
    call lucky_private.keep_present_access(target);
    execute format('alter table %s enable row level security', target);
  end if;
  execute format('grant select, insert, update on %s to authenticated, service_role', target);
  execute format('create policy lucky_read on %s for select to authenticated using (%s and (%s))',
    target, member, format(readable_when, owner));
  execute format('create policy lucky_add on %s for insert to authenticated with check (%s and %s)',
    target, member, owner);
  execute format('create policy lucky_change on %s for update to authenticated using (%s and %s)',
    target, member, owner);
end $$;
revoke all on procedure lucky_private.protect, lucky_private.keep_present_access from public;

do $$
declare
  tbl lucky_private.tables;
begin
  for tbl in select * from lucky_private.tables loop
    call lucky_private.protect(tbl, case tbl.name
      when 'Message' then 'not (select private_messages from lucky_private.server) or %s'
      when 'agent_threads' then '%s'
      else 'true' end);
  end loop;

  -- A version that has not run may be replaced, and its push removes the nodes that it dropped.
  -- An adopted table gets no new right to delete, which its own policies might widen.
  if not (select is_adopted from lucky_private.tables where name = 'NodeVersion') then
    grant delete on public."NodeVersion" to authenticated;
  end if;
  create policy lucky_replace on public."NodeVersion" for delete to authenticated using (
    lucky_private.revision() is not null and lucky_owner = (select lucky_private.user_id()));
end $$;

create trigger lucky_own_invocation after insert on public."Message"
  referencing new table as added execute function lucky_private.require_own_invocation();
create trigger lucky_own_invocation after insert on public."NodeInvocation"
  referencing new table as added execute function lucky_private.require_own_invocation();
create trigger lucky_generation_on_insert after insert on public."WorkflowInvocation"
  referencing new table as added execute function lucky_private.require_generation_of_run();
create trigger lucky_generation_on_update after update on public."WorkflowInvocation"
  referencing new table as added execute function lucky_private.require_generation_of_run();

-- Membership. These read auth.users, so they run as their owner, for the secret key alone.
create function public.lucky_add_member(request text) returns text
language plpgsql security definer set search_path = '' as $$
declare
  account record;
begin
  select id, email, email_confirmed_at into account from auth.users
  where lower(email) = lower(request::jsonb ->> 'email') order by email_confirmed_at limit 1;
  if not found then
    return '{"outcome": "no_account"}';
  elsif account.email_confirmed_at is null then
    return '{"outcome": "unconfirmed"}';
  end if;
  insert into lucky_private.members values (account.id, account.email) on conflict do nothing;
  return jsonb_build_object('outcome', case when found then 'changed' else 'unchanged' end);
end $$;

create function public.lucky_remove_member(request text) returns text
language plpgsql security definer set search_path = '' as $$
declare
  address constant text := lower(request::jsonb ->> 'email');
begin
  delete from lucky_private.members where lower(email) = address
    or user_id in (select id::text from auth.users where lower(email) = address);
  return jsonb_build_object('outcome', case when found then 'changed' else 'unchanged' end);
end $$;

revoke all on function public.lucky_add_member, public.lucky_remove_member
  from public, anon, authenticated;
grant execute on function public.lucky_add_member, public.lucky_remove_member to service_role;

insert into lucky_private.migrations values ('20261225000002');
