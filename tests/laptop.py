"""A file together with the settings that it syncs under."""

import os
from unittest import mock

import lucky_local


class Laptop:
    def __init__(self, path, environment):
        self.path = path
        self.env = {**environment, "LUCKY_DB": str(path)}
        """For `lucky(..., env=laptop.env)`."""
        self.store = lucky_local.open(path, durability="process")

    def settings(self):
        """A block in which this process has the laptop's environment."""
        return mock.patch.dict(os.environ, self.env)

    def sync(self, **options):
        with self.settings():
            return self.store.sync(**options)

    def pull(self, **options):
        with self.settings():
            return self.store.pull(**options)

    def verify(self, **options):
        with self.settings():
            return self.store.verify(**options)
