"""`store.threads`."""

from lucky_local._checkpoints import threads
from lucky_local._face import D, Face, read, write


class Threads(Face[D]):
    create = write(threads.create_thread)
    load = read(threads.load_thread)
    list = read(threads.list_threads)
    history = read(threads.thread_history)
    copy = write(threads.copy_thread)
    delete = write(threads.delete_thread)
