"""`store.datasets`."""

from lucky_local._face import D, Face, read, write
from lucky_local._ops import (
    datasets,
)


class Datasets(Face[D]):
    create = write(datasets.create)
    create_version = write(datasets.create_version)
    create_record = write(datasets.create_record)
    load = read(datasets.load)
    load_record = read(datasets.load_record)
    list = read(datasets.list_datasets)
    list_versions = read(datasets.list_versions)
