"""`store.files`."""

from lucky_local._core.long_running import in_steps
from lucky_local._face import D, Face
from lucky_local._recording import dsl_file
from lucky_local._transfer import exporting, flat_csv, importing


class Files(Face[D]):
    export_jsonl = in_steps(exporting.export_jsonl)
    export_csv = in_steps(flat_csv.export_csv)
    import_jsonl = in_steps(importing.import_jsonl)
    import_workflow = in_steps(dsl_file.import_workflow)
