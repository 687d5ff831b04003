-- Gives every function a search path of its own, so that none depends on its caller's.

do $$
declare
  it record;
begin
  for it in
    select oid::regprocedure as signature, proname from pg_proc
    where (pronamespace = 'lucky_private'::regnamespace
        or pronamespace = 'public'::regnamespace and proname in (
          'lucky_score', 'lucky_score_is_invalid', 'lucky_tokens', 'lucky_decision_lag'))
      and not exists (select from unnest(proconfig) setting where setting like 'search_path=%')
  loop
    -- These three write to adopted tables, whose own triggers may name things without a schema.
    execute format('alter routine %s set search_path = %L', it.signature,
      case when it.proname in ('push_table', 'push_existing', 'drop_replaced_nodes')
        then 'public' else '' end);
  end loop;
end $$;

-- Postgres does not inline a function that has settings, so this trigger, which runs for every
-- pushed row, reads the push's token itself.
create or replace function lucky_private.stamp_new_row() returns trigger
language plpgsql set search_path = '' as $$
begin
  new.lucky_xid := coalesce(
    nullif(current_setting('lucky.position', true), '')::bigint, lucky_private.position());
  new.lucky_rev := nullif(current_setting('lucky.revision', true), '');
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

insert into lucky_private.migrations values ('20261226000018');
