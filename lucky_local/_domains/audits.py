"""`store.audits`."""

from lucky_local._audits import lag, trail
from lucky_local._face import D, Face, read, write


class Audits(Face[D]):
    write_decision = write(trail.write_decision)
    write_audit_event = write(trail.write_audit_event)
    load = read(trail.load_audit)
    list = read(trail.list_audits)
    decision_lag = read(lag.decision_lag)
