"""OpenTelemetry spans as rows. The exporter and the file import share it, and it needs no SDK."""
