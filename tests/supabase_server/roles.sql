-- What a hosted project starts with. Its roles have no grants on new tables.
create role anon nologin noinherit;
create role authenticated nologin noinherit;
create role service_role nologin noinherit bypassrls;
create schema auth;
grant usage on schema public, auth to anon, authenticated, service_role;
alter database postgres set extra_float_digits = 0;
