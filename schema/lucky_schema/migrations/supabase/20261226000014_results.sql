-- Views that give the same scores, failures and rankings as the library. The rules are explained in
-- lucky_local/_evaluation (outcomes.py, splits.py and ranking_rule.py), and
-- tests/evaluation/test_views.py holds the two equal.

create index on public."DatasetVersionRecord" (dataset_record_id);

-- Whether a fitness or a score's value holds NaN, an infinity or too large a number, and no score.
create function public.lucky_score_is_invalid(fitness jsonb) returns boolean
language sql immutable set search_path = '' as $$
  select public.lucky_score(fitness) is null and exists (
    select from unnest(array[fitness, fitness -> 'score', fitness -> 'data' -> 'score']) value
    where jsonb_typeof(value) = 'number' or value in ('"NaN"', '"Infinity"', '"-Infinity"'))
$$;

-- Lower is preferred: validation, test, any other, training.
create function lucky_private.split_priority(split text) returns int
language sql immutable set search_path = '' as $$
  select case when lower(split) in ('val', 'valid', 'validation', 'dev', 'eval') then 0
    when lower(split) in ('test', 'testing') then 1
    when lower(split) in ('train', 'training') then 3 else 2 end
$$;

-- Each name that a version has now.
create view public.lucky_version_names with (security_invoker) as
select distinct workflow_id, name, wf_version_id from public."VersionName"
where name_id not in (select unnest(replaces) from public."VersionName");

-- Each named score of an invocation: the mean of its authors' latest.
create view public.lucky_scores with (security_invoker) as
select wf_invocation_id, name,
  case when not bool_or(invalid) then sum(number) / nullif(count(number), 0) end as value,
  bool_or(invalid) as invalid
from (
  select distinct on (wf_invocation_id, name, author) wf_invocation_id, name,
    public.lucky_score(value) as number, public.lucky_score_is_invalid(value) as invalid
  from public."InvocationScore"
  order by wf_invocation_id, name, author, created_at desc, score_id collate "C" desc) latest
group by wf_invocation_id, name;

create view lucky_private.attempts with (security_invoker) as
select wf_invocation_id, wf_version_id, dataset_record_id, run_id, generation_id, start_time,
  status::text as status,
  public.lucky_score(fitness::jsonb) as score,
  public.lucky_score_is_invalid(fitness::jsonb) as invalid,
  status::text = 'failed' and coalesce(error -> 'interrupted' = 'true' or error ->> 'type' in (
    'KeyboardInterrupt', 'SystemExit', 'GeneratorExit', 'CancelledError',
    'asyncio.exceptions.CancelledError', 'Stale', 'Abandoned'), false) as interrupted,
  extras::jsonb #>> '{lucky_evaluate,repeat}' as repeat,
  extras::jsonb #>> '{lucky_evaluate,reused}' is not null as reused,
  extras::jsonb ->> 'lucky_overhead' is not null as overhead,
  extras::jsonb ->> 'lucky_minibatch' is not null as minibatch
from public."WorkflowInvocation",
  lateral (select coalesce(extras::jsonb -> 'lucky_error', extras::jsonb -> 'error') as error) e;

-- Each invocation's score, answer, time and cost.
create view public.lucky_invocation_results with (security_invoker) as
select a.wf_invocation_id, a.wf_version_id, a.dataset_record_id, a.status, a.interrupted,
  a.score, a.invalid,
  coalesce(nullif(i.workflow_output::jsonb, 'null'), to_jsonb(i.actual_output)) as answer,
  extract(epoch from i.end_time - i.start_time)::double precision as seconds,
  cost.usd_cost, cost.estimated_usd_cost, cost.unknown_cost_calls
from lucky_private.attempts a
join public."WorkflowInvocation" i using (wf_invocation_id)
join public.lucky_invocation_cost cost using (wf_invocation_id);

-- How a version did on a case by its fitness: once within each generation, and once overall, with
-- a null run and generation. An invocation without a case is its own. Within a generation, an
-- optimiser's minibatches are kept apart.
create view lucky_private.case_outcomes with (security_invoker) as
select run_id, generation_id, wf_version_id, dataset_record_id, minibatch,
  case when not bool_or(invalid and not crashed) then sum(score) / nullif(count(score), 0) end
    as value,
  bool_or(invalid and not crashed) or bool_or(crashed)
    and not bool_or(not crashed and (score is not null or status = 'completed')) as failed,
  count(*) as invocations, count(*) - count(score) as unscored
from (
  select *, status in ('failed', 'rolled_back') as crashed, row_number() over (
    partition by run_id, generation_id, wf_version_id, dataset_record_id, own_case, status, repeat
    order by start_time desc, wf_invocation_id::text collate "C" desc) as age
  from (
    select run_id, generation_id, wf_version_id, dataset_record_id, wf_invocation_id, start_time,
      status, score, invalid, repeat, minibatch
    from lucky_private.attempts where not interrupted and not overhead and generation_id is not null
    union all
    select null, null, wf_version_id, dataset_record_id, wf_invocation_id, start_time,
      status, score, invalid, repeat, false
    from lucky_private.attempts where not interrupted and not overhead and not reused) scoped,
    lateral (select case when dataset_record_id is null then wf_invocation_id end as own_case) own
  ) aged
where age = 1 or repeat is null or status <> 'completed'
group by run_id, generation_id, wf_version_id, dataset_record_id, own_case, minibatch;

-- A case's splits in the newest version of its dataset that has it. A version that was changed back
-- names the one that lists its cases in `same_as`.
create view lucky_private.case_splits with (security_invoker) as
select dataset_record_id, split from public."DatasetCaseDetail" detail
where split is not null and dataset_version_id = (
  select member.dataset_version_id
  from public."DatasetVersionRecord" member
  join public."DatasetVersion" listing using (dataset_version_id)
  join public."DatasetVersion" v on v.dataset_id = listing.dataset_id
    and coalesce(v.snapshot_metadata::jsonb ->> 'same_as', v.dataset_version_id::text)
      = member.dataset_version_id::text
  where member.dataset_record_id = detail.dataset_record_id
  order by v.created_at desc, v.dataset_version_id desc limit 1);

create view public.lucky_case_results with (security_invoker) as
select wf_version_id, dataset_record_id,
  array(select split from lucky_private.case_splits s
    where s.dataset_record_id = o.dataset_record_id order by split) as splits,
  value, failed, invocations
from lucky_private.case_outcomes o where generation_id is null and dataset_record_id is not null;

revoke all on public.lucky_version_names, public.lucky_scores, public.lucky_invocation_results,
  public.lucky_case_results from public, anon, authenticated, service_role;
grant select on public.lucky_version_names, public.lucky_scores, public.lucky_invocation_results,
  public.lucky_case_results, lucky_private.attempts, lucky_private.case_outcomes,
  lucky_private.case_splits to authenticated, service_role;
revoke all on function public.lucky_score_is_invalid from public, anon;
grant execute on function public.lucky_score_is_invalid to authenticated, service_role;

insert into lucky_private.migrations values ('20261226000014');
