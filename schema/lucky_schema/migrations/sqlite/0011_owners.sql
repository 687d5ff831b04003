-- The user ID of the teammate who first pushed a pulled or shared row. The first pull after this
-- migration starts from the beginning, and fills it in for rows that were pulled before.
alter table lucky_ledger add column owner text;
