-- What an optimiser proposed in a run. The table is append-only.

-- `score` is JSON, since SQLite would turn a NaN into null.
create table "Proposal" (
  proposal_id text primary key check (length(cast(proposal_id as blob)) between 1 and 255),
  run_id text not null references "EvolutionRun",
  generation_id text not null references "Generation",
  position integer not null check (position >= 0),
  wf_version_id text not null references "WorkflowVersion",
  parent1_id text references "WorkflowVersion",
  parent2_id text references "WorkflowVersion",
  status text check (status = 'seed' or status = 'accepted' or status = 'rejected'),
  reason text,
  score text check (json_type(score) in ('integer', 'real')
    or score = '"NaN"' or score = '"Infinity"' or score = '"-Infinity"'),
  external_id text,
  island integer check (island >= 0),
  reflection text check (reflection is null or json_valid(reflection)),
  reflection_invocation_id text references "WorkflowInvocation",
  created_at text not null default (strftime('%Y-%m-%dT%H:%M:%f000Z', 'now'))
    check (created_at glob '[0-9][0-9][0-9][0-9]-[01][0-9]-[0-3][0-9]*')
) strict;
create index proposal_by_run on "Proposal" (run_id, position);
create index proposal_by_version on "Proposal" (wf_version_id);

create trigger proposal_inserted after insert on "Proposal" begin
  insert into lucky_outbox (tbl, row_id) values ('Proposal', new.proposal_id)
    on conflict do update set change = random();
end;
create trigger proposal_updated after update on "Proposal" begin
  select raise(abort, 'proposal_id cannot change.') where new.proposal_id is not old.proposal_id;
  select raise(abort, 'This Proposal was pulled from a teammate, and is read-only.')
    from lucky_ledger where tbl = 'Proposal' and row_id = old.proposal_id
    and relation = 'pulled' and not exists (select 1 from lucky_state where key = 'rules_off');
  insert into lucky_outbox (tbl, row_id) values ('Proposal', new.proposal_id)
    on conflict do update set change = random();
end;

create trigger proposal_append_only before update on "Proposal"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Proposal is append-only.'); end;

create trigger proposal_not_deleted before delete on "Proposal"
when not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Proposal is append-only.'); end;

create trigger proposal_not_replaced before insert on "Proposal"
when exists (select 1 from "Proposal" where proposal_id = new.proposal_id)
  and not exists (select 1 from lucky_state where key = 'rules_off')
begin select raise(abort, 'Proposal already has a row with this proposal_id.'); end;
