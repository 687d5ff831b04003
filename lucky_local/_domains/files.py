"""`store.files`."""

from lucky_local._face import D, Face
from lucky_local._files import dsl, exporting, flat_csv, importing
from lucky_local._steps import in_steps


class Files(Face[D]):
    export_jsonl = in_steps(exporting.export_jsonl)
    export_csv = in_steps(flat_csv.export_csv)
    import_jsonl = in_steps(importing.import_jsonl)
    import_workflow = in_steps(dsl.import_workflow)
