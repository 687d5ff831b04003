-- Marks for estimated and unknown costs, the provider's ID of a response, and conversations.
-- The views follow the rules in lucky_local/_recording/cost_sql.py.

-- An adopted table may have a column of such a name already.
alter table public."NodeInvocation"
  add column if not exists cost_status text check (cost_status in ('estimated', 'unknown', 'zero')),
  add column if not exists response_id text;
alter table public."WorkflowInvocation"
  add column if not exists estimated_usd_cost double precision,
  add column if not exists unknown_cost_calls integer,
  add column if not exists conversation_id text;

create index on public."WorkflowInvocation" (conversation_id, start_time)
  where conversation_id is not null;

-- A node's count of input_tokens or output_tokens, or 0.
create function public.lucky_tokens(metadata jsonb, name text) returns numeric
language sql immutable set search_path = '' as $$
  select case jsonb_typeof(metadata -> 'usage' -> name)
    when 'number' then (metadata -> 'usage' -> name)::numeric else 0 end
$$;

-- Each node's cost with its marks. Rows that have no cost_status, such as those of version 0.1,
-- have an unknown cost if they have tokens and none.
create view public.lucky_node_cost with (security_invoker) as
select node_invocation_id, wf_invocation_id, usd_cost::double precision as usd_cost,
  case cost_status when 'estimated' then usd_cost::double precision else 0 end
    as estimated_usd_cost,
  case when cost_status is not null then cost_status = 'unknown'
    when usd_cost = 0 then public.lucky_tokens(metadata::jsonb, 'input_tokens')
      + public.lucky_tokens(metadata::jsonb, 'output_tokens') > 0
    else false end as is_unknown
from public."NodeInvocation";

-- An invocation costs its own usd_cost, or its nodes' if that is more. Estimates never raise a cost
-- that the user gave, which is one without marks.
create view public.lucky_invocation_cost with (security_invoker) as
select i.wf_invocation_id, total.usd_cost,
  case when total.is_exact then 0 else least(total.usd_cost,
    greatest(nodes.estimated, i.estimated_usd_cost)) end as estimated_usd_cost,
  case when total.is_exact then 0 else greatest(nodes.unknown, i.unknown_cost_calls) end
    as unknown_cost_calls
from public."WorkflowInvocation" i,
lateral (
  select coalesce(sum(n.usd_cost), 0) as cost, coalesce(sum(n.estimated_usd_cost), 0) as estimated,
    count(*) filter (where n.is_unknown) as unknown
  from public.lucky_node_cost n where n.wf_invocation_id = i.wf_invocation_id) nodes,
lateral (select i.usd_cost > 0 and i.estimated_usd_cost is null as is_given) own,
lateral (
  select greatest(i.usd_cost::double precision,
      nodes.cost - case when own.is_given then nodes.estimated else 0 end) as usd_cost,
    own.is_given and abs(i.usd_cost - nodes.cost) > i.usd_cost * 1e-9 as is_exact) total;

create or replace view public.lucky_cost with (security_invoker) as
select (n.start_time at time zone 'UTC')::date as day, v.workflow_id, n.node_id,
  coalesce(n.model, nullif(nv.llm_model, '')) as model,
  count(*) as node_invocations, sum(n.usd_cost) as usd_cost,
  sum(public.lucky_tokens(n.metadata::jsonb, 'input_tokens')) as input_tokens,
  sum(public.lucky_tokens(n.metadata::jsonb, 'output_tokens')) as output_tokens,
  sum(marks.estimated_usd_cost) as estimated_usd_cost,
  count(*) filter (where marks.is_unknown) as unknown_cost_calls
from public."NodeInvocation" n
join public.lucky_node_cost marks on marks.node_invocation_id = n.node_invocation_id
join public."WorkflowVersion" v on v.wf_version_id = n.wf_version_id
left join public."NodeVersion" nv on nv.node_version_id = n.node_version_id
group by 1, 2, 3, 4;

revoke all on public.lucky_node_cost, public.lucky_invocation_cost
  from public, anon, authenticated, service_role;
grant select on public.lucky_node_cost, public.lucky_invocation_cost to authenticated, service_role;
revoke all on function public.lucky_tokens from public, anon;
grant execute on function public.lucky_tokens to authenticated, service_role;

insert into lucky_private.migrations values ('20261226000009');
