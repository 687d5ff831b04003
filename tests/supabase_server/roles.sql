-- What a hosted project starts with. Its roles have no grants on new tables.
create role anon nologin noinherit;
create role authenticated nologin noinherit;
create role service_role nologin noinherit bypassrls;
-- The role of the dashboard's connection string, which runs set-up. It is no superuser.
create role postgres login createdb createrole replication bypassrls;
grant anon, authenticated, service_role to postgres;
alter database postgres owner to postgres;
create schema auth;
grant usage on schema public, auth to postgres, anon, authenticated, service_role;
alter database postgres set extra_float_digits = 0;
