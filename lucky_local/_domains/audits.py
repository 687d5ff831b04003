"""`store.audits`."""

from lucky_local._face import D, Face, read, write
from lucky_local._ops import audit_lag, audits


class Audits(Face[D]):
    write_decision = write(audits.write_decision)
    write_audit_event = write(audits.write_audit_event)
    load = read(audits.load_audit)
    list = read(audits.list_audits)
    decision_lag = read(audit_lag.decision_lag)
