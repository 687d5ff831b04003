"""`store.files`."""

from lucky_local._face import D, Face
from lucky_local._files import dsl
from lucky_local._steps import in_steps


class Files(Face[D]):
    import_workflow = in_steps(dsl.import_workflow)
