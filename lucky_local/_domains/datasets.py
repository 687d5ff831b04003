"""`store.datasets`."""

from lucky_local._face import D, Face, read, write
from lucky_local._files import cases
from lucky_local._ops.datasets import by_row, importing
from lucky_local._ops.datasets import cases as dataset_cases
from lucky_local._steps import in_steps


class Datasets(Face[D]):
    add = in_steps(importing.add)
    import_file = in_steps(cases.import_file)
    records = read(dataset_cases.records)
    pending_cases = read(dataset_cases.pending_cases)
    create = write(by_row.create)
    create_version = write(by_row.create_version)
    create_record = write(by_row.create_record)
    load = read(by_row.load)
    load_record = read(by_row.load_record)
    list = read(by_row.list_datasets)
    list_versions = read(by_row.list_versions)
