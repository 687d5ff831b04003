"""`store.datasets`."""

from lucky_local._face import D, Face, read, write
from lucky_local._files import cases
from lucky_local._ops import dataset_cases, dataset_import, datasets
from lucky_local._steps import in_steps


class Datasets(Face[D]):
    add = in_steps(dataset_import.add)
    import_file = in_steps(cases.import_file)
    records = read(dataset_cases.records)
    pending_cases = read(dataset_cases.pending_cases)
    create = write(datasets.create)
    create_version = write(datasets.create_version)
    create_record = write(datasets.create_record)
    load = read(datasets.load)
    load_record = read(datasets.load_record)
    list = read(datasets.list_datasets)
    list_versions = read(datasets.list_versions)
