"""Runs the throwaway server until Ctrl-C, for trying sync by hand."""

import contextlib
import signal
import sys

from tests.supabase_server import SupabaseServer

signal.signal(signal.SIGTERM, signal.default_int_handler)
with contextlib.suppress(KeyboardInterrupt), SupabaseServer() as server:
    for name, value in {**server.settings(), "DATABASE_URL": server.database_url}.items():
        print(f"{name}={value}", flush=True)
    print(
        "\nThe schema is set up. Put those lines in .env, and in another terminal run:\n"
        "  lucky login --sign-up\n  lucky remote add-member YOUR_EMAIL\n  lucky demo --sync\n"
        "Ctrl-C stops the server and deletes its data.",
        file=sys.stderr,
    )
    signal.pause()
