"""Backs up and restores the test server's Postgres, with Postgres's own tools."""

import shutil
import tempfile
from pathlib import Path

from tests.supabase_server import postgres_programs, wait_until


class Backups:
    """Use it in `with`, which removes the backups. The server keeps its ports and its API."""

    def __init__(self, server):
        self._server = server

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="backups-", dir=self._server.data.parent))
        self._server.give_to_postgres(self._folder)
        return self

    def __exit__(self, *exception):
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        self._server.run_as_postgres(postgres_programs() / program, *arguments)

    def _new_path(self):
        return self._folder / str(len(list(self._folder.iterdir())))

    def take(self):
        """A physical backup of the running server."""
        backup = self._new_path()
        options = ["--checkpoint=fast", "--no-sync", "--no-manifest"]
        self._run("pg_basebackup", "-d", self._server.superuser_url, "-D", backup, *options)
        return backup

    def restore(self, backup):
        self._replace_data(backup)
        self._server.start_postgres()

    def _replace_data(self, backup):
        self._server.stop_postgres()
        shutil.rmtree(self._server.data)
        self._server.run_as_postgres("cp", "-a", backup, self._server.data)

    def _as_superuser(self, sql):
        self._run("psql", "-X", "-d", self._server.superuser_url, "-c", sql)

    def name_this_moment(self, name):
        self._as_superuser(f"select pg_create_restore_point('{name}')")

    def restore_to_moment(self, backup, name):
        """Point-in-time recovery: replay the log from an earlier backup up to the named moment."""
        server, archive = self._server, self._new_path()
        self._as_superuser("select pg_switch_wal()")
        server.run_as_postgres("cp", "-a", server.data / "pg_wal", archive)
        self._replace_data(backup)
        (server.data / "recovery.signal").touch()
        server.start_postgres(
            f"--restore_command=cp {archive}/%f %p",
            f"--recovery_target_name={name}",
            "--recovery_target_action=promote",
        )
        wait_until(lambda: server.sql("select not pg_is_in_recovery()")[0][0], "the promotion")

    def dump(self):
        """A logical backup, with the roles."""
        dump = self._new_path()
        self._run("pg_dumpall", "-d", self._server.superuser_url, "--no-sync", "-f", dump)
        return dump

    def load_into_new_cluster(self, dump):
        """As in an upgrade or a move. Transaction IDs start again."""
        server = self._server
        server.stop_postgres()
        shutil.rmtree(server.data)
        server.create_cluster()
        server.start_postgres()
        self._run("psql", "-X", "-q", "-d", server.superuser_url, "-f", dump)

    def restart(self):
        self._server.stop_postgres()
        self._server.start_postgres()
