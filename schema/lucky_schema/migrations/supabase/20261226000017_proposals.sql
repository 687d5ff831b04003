-- What an optimiser proposed in a run.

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

insert into lucky_private.migrations values ('20261226000017');
