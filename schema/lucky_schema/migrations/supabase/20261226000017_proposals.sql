-- What an optimiser proposed in a run, and the view that ranks by its scores.

-- `score` is a number, or "NaN", "Infinity" or "-Infinity".
create table public."Proposal" (
  proposal_id text primary key check (octet_length(proposal_id) between 1 and 255),
  run_id text not null,
  generation_id text not null,
  position integer not null check (position >= 0),
  wf_version_id text not null,
  parent1_id text,
  parent2_id text,
  status text check (status in ('seed', 'accepted', 'rejected')),
  reason text,
  score jsonb check (jsonb_typeof(score) = 'number'
    or score in ('"NaN"', '"Infinity"', '"-Infinity"')),
  external_id text,
  island integer check (island >= 0),
  reflection jsonb,
  reflection_invocation_id text,
  created_at timestamptz not null default now()
);
call lucky_private.add_table('Proposal', append_only => true, foreign_keys => '{
  "run_id": "EvolutionRun", "generation_id": "Generation", "wf_version_id": "WorkflowVersion",
  "parent1_id": "WorkflowVersion", "parent2_id": "WorkflowVersion",
  "reflection_invocation_id": "WorkflowInvocation"}');
create index on public."Proposal" (run_id, position);
create index on public."Proposal" (wf_version_id);

-- Each generation as the library sums it up, which follows an optimiser's own scores. The rules are
-- explained in lucky_local/_evaluation and lucky_local/_evolution/optimiser_ranking.py.
-- A replaced view must keep its columns' types, and on an adopted table usd_cost may be numeric.
do $$ begin execute format($view$
create or replace view public.lucky_generation_stats with (security_invoker) as
select r.run_id, stats.* from (select distinct run_id from public."Generation") r, lateral (
  with splits as materialized (
    select dataset_record_id, split, lucky_private.split_priority(split) as priority
    from lucky_private.case_splits where dataset_record_id in (
      select dataset_record_id from lucky_private.attempts
      where run_id = r.run_id and not interrupted)
  ), chosen as (
    select * from splits where priority = (select min(priority) from splits)
  ), versions as (
    select generation_id, wf_version_id, sum(invocations) as invocations, sum(unscored) as unscored,
      sum(value) filter (where kept) as total, count(value) filter (where kept) as scored,
      min(value) filter (where kept) as lowest, max(value) filter (where kept) as highest,
      coalesce(sum(value) filter (where kept and not failed), 0) as points,
      count(*) filter (where kept and failed) as failed,
      count(*) filter (where kept and (failed or value is not null)) as tested
    from (
      select *, coalesce(dataset_record_id not in (
        select dataset_record_id from splits except select dataset_record_id from chosen), true)
        and not minibatch as kept
      from lucky_private.case_outcomes where run_id = r.run_id) cases
    group by generation_id, wf_version_id
  ), totals as (
    select generation_id, sum(invocations) as invocations, sum(unscored) as unscored,
      sum(total) / nullif(sum(scored), 0)::double precision as mean_score, sum(failed) as failed,
      least(0, 2 * min(lowest)) as failure, min(lowest) as lowest, max(highest) as highest
    from versions group by generation_id
  ), proposed as (
    select generation_id, wf_version_id, public.lucky_score(score) as own_score, position
    from public."Proposal" where run_id = r.run_id and public.lucky_score(score) is not null
  ), best as (
    select distinct on (v.generation_id) v.generation_id,
      coalesce(own_score, total / nullif(scored, 0)) as mean, v.failed
    from versions v join totals t using (generation_id) left join proposed p
      on (p.generation_id, p.wf_version_id) = (v.generation_id, v.wf_version_id) and scored > 0,
    lateral (
      select case when scored > 0 then (points + failure * v.failed) / tested
        - (t.highest - case when t.failed > 0 then failure else t.lowest end) / sqrt(tested) end
        as merit) m
    order by v.generation_id, own_score desc nulls last, p.position,
      to_char(merit, '9.999999999999EEEE')::double precision desc nulls last, v.failed, tested desc
  )
  select g.generation_id, g.number,
    (select count(*) from (
      select wf_version_id from public."WorkflowVersion" where generation_id = g.generation_id
      union
      select wf_version_id from public."WorkflowInvocation" where generation_id = g.generation_id
    ) members) as population,
    coalesce(totals.invocations, 0)::bigint as invocations,
    coalesce(totals.unscored, 0)::bigint as unscored,
    totals.mean_score, best.mean as best_score, spent.usd_cost::%s as usd_cost,
    g.best_workflow_version_id, g.start_time, g.end_time,
    coalesce(totals.failed, 0)::bigint as failed, coalesce(best.failed, 0) as best_failed,
    (select string_agg(distinct split collate "C", ', ' order by split collate "C") from chosen)
      as split,
    spent.estimated_usd_cost, spent.unknown_cost_calls
  from public."Generation" g
  left join totals using (generation_id) left join best using (generation_id), lateral (
    select coalesce(sum(cost.usd_cost), 0) as usd_cost,
      coalesce(sum(cost.estimated_usd_cost), 0) as estimated_usd_cost,
      coalesce(sum(cost.unknown_cost_calls), 0)::bigint as unknown_cost_calls
    from public."WorkflowInvocation" i join public.lucky_invocation_cost cost using (wf_invocation_id)
    where i.generation_id = g.generation_id) spent
  where g.run_id = r.run_id) stats
$view$, (select format_type(atttypid, atttypmod) from pg_attribute
  where attrelid = 'public.lucky_generation_stats'::regclass and attname = 'usd_cost'));
end $$;

insert into lucky_private.migrations values ('20261226000017');
