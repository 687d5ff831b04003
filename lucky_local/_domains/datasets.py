"""`store.datasets`."""

from lucky_local._core.long_running import in_steps
from lucky_local._datasets import cases as dataset_cases
from lucky_local._datasets import file_import
from lucky_local._datasets import records as dataset_rows
from lucky_local._datasets import versions as dataset_versions
from lucky_local._face import D, Face, read, write


class Datasets(Face[D]):
    add = in_steps(dataset_versions.add)
    import_file = in_steps(file_import.import_file)
    records = read(dataset_cases.records)
    pending_cases = read(dataset_cases.pending_cases)
    create = write(dataset_rows.create)
    create_version = write(dataset_rows.create_version)
    create_record = write(dataset_rows.create_record)
    load = read(dataset_rows.load)
    load_record = read(dataset_rows.load_record)
    list = read(dataset_rows.list_datasets)
    list_versions = read(dataset_rows.list_versions)
