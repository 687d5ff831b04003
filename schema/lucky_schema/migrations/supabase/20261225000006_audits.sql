-- Decision lag, as `store.audits.decision_lag()` gives it on the laptop.

create index on public.task_audits (source_event_ts) include (supervisor_processed_at)
  where source_event_ts is not null;
create index on public.task_audits (created_at) where source_event_ts is null;

-- The time that a payload spells, or null. Postgres alone would also read 'now' and '1/2/2026',
-- take a naive time as the session's, and round where the laptop cuts.
create function lucky_private.payload_time(spelled text) returns timestamptz
language plpgsql stable strict set timezone = 'UTC' as $$
begin
  if spelled !~ ('^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]'
    '(:[0-5][0-9](\.[0-9]{1,9})?)?(Z|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?)?$')
  then
    return null;
  end if;
  return regexp_replace(spelled, '(\.[0-9]{6})[0-9]+', '\1')::timestamptz;
exception when data_exception then
  return null;
end $$;

-- One row for each event type, after one for all of them, whose event_type is null.
-- It runs with the caller's rights, so row security applies.
create function public.lucky_decision_lag(
  since timestamptz default null, until timestamptz default null
) returns table (
  event_type text, count bigint, p50_ms double precision, p95_ms double precision,
  max_ms double precision, unknown bigint
) language sql stable set search_path = '' as $$
  with timed as (
    select event_type, source_event_ts as source, supervisor_processed_at, payload
    from public.task_audits
    where source_event_ts >= coalesce(since, '-infinity')
      and source_event_ts < coalesce(until, 'infinity')
    union all
    select event_type, source, supervisor_processed_at, payload
    from public.task_audits, lucky_private.payload_time(payload ->> 'source_event_ts') source
    where source_event_ts is null
      and coalesce(source, created_at) >= coalesce(since, '-infinity')
      and coalesce(source, created_at) < coalesce(until, 'infinity')
  ), lags as (
    select event_type, (1000 * extract(epoch from coalesce(supervisor_processed_at,
      lucky_private.payload_time(payload ->> 'supervisor_processed_at')) - source)
    )::double precision as ms
    from timed
    where event_type in ('SUPERVISOR_ALLOWED', 'SUPERVISOR_PAUSED', 'SUPERVISOR_BLOCKED',
      'SUPERVISOR_RETRY_RECOMMENDED', 'SUPERVISOR_DECISION')
  )
  select event_type, count(ms), percentile_disc(0.5) within group (order by ms),
    percentile_disc(0.95) within group (order by ms), max(ms), count(*) - count(ms)
  from lags group by rollup (event_type) order by event_type nulls first
$$;

revoke all on function public.lucky_decision_lag, lucky_private.payload_time from public, anon;
grant execute on function public.lucky_decision_lag, lucky_private.payload_time
  to authenticated, service_role;

insert into lucky_private.migrations values ('20261225000006');
