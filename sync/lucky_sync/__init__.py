"""Moving rows between the file and Supabase. Private to lucky-local."""
