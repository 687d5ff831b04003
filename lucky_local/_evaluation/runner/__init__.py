"""`store.evaluate`: running a task on a dataset, and scoring its outputs."""
