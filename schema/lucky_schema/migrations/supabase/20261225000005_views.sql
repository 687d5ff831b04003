-- Views for dashboards. They run with the reader's rights, so row security applies.

-- The number in a fitness, or null where it has none.
create function public.lucky_score(fitness jsonb) returns double precision
language sql immutable as $$
  select case when value = 'true' then 1 when value = 'false' then 0
    when abs(value::numeric) < 1e-300 then 0 else value::double precision end
  from unnest(array[fitness, fitness -> 'score', fitness -> 'data' -> 'score'])
    with ordinality as places (value, place)
  where case jsonb_typeof(value)
    when 'number' then abs(value::numeric) < 1e300 else jsonb_typeof(value) = 'boolean' end
  order by place limit 1
$$;

create view public.lucky_generation_stats with (security_invoker) as
select g.run_id, g.generation_id, g.number,
  (select count(*) from (
    select wf_version_id from public."WorkflowVersion" where generation_id = g.generation_id
    union
    select wf_version_id from public."WorkflowInvocation" where generation_id = g.generation_id
  ) members) as population,
  totals.*, g.best_workflow_version_id, g.start_time, g.end_time
from public."Generation" g, lateral (
  select coalesce(sum(invocations), 0)::bigint as invocations,
    coalesce(sum(invocations - scored), 0)::bigint as unscored,
    sum(mean * scored) / nullif(sum(scored), 0) as mean_score,
    max(mean) as best_score,
    coalesce(sum(cost), 0) as usd_cost
  from (
    select count(*) as invocations, count(score) as scored,
      sum(score) / nullif(count(score), 0) as mean, sum(usd_cost) as cost
    from public."WorkflowInvocation", public.lucky_score(fitness::jsonb) score
    where generation_id = g.generation_id group by wf_version_id) versions) totals;

-- What nodes cost, by day (UTC), workflow, node and model.
create view public.lucky_cost with (security_invoker) as
select (n.start_time at time zone 'UTC')::date as day, v.workflow_id, n.node_id,
  coalesce(n.model, nullif(nv.llm_model, '')) as model,
  count(*) as node_invocations, sum(n.usd_cost) as usd_cost,
  coalesce(sum(tokens_in::numeric) filter (where jsonb_typeof(tokens_in) = 'number'), 0) as input_tokens,
  coalesce(sum(tokens_out::numeric) filter (where jsonb_typeof(tokens_out) = 'number'), 0) as output_tokens
from public."NodeInvocation" n
join public."WorkflowVersion" v on v.wf_version_id = n.wf_version_id
left join public."NodeVersion" nv on nv.node_version_id = n.node_version_id,
lateral (select n.metadata::jsonb #> '{usage,input_tokens}' as tokens_in,
  n.metadata::jsonb #> '{usage,output_tokens}' as tokens_out) usage
group by 1, 2, 3, 4;

revoke all on public.lucky_generation_stats, public.lucky_cost
  from public, anon, authenticated, service_role;
grant select on public.lucky_generation_stats, public.lucky_cost to authenticated, service_role;
revoke all on function public.lucky_score from public, anon;
grant execute on function public.lucky_score to authenticated, service_role;

insert into lucky_private.migrations values ('20261225000005');
