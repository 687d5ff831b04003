"""The Supabase project: HTTP, logins, members, set-up and the server's functions."""
