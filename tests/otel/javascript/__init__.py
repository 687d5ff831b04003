"""A JavaScript program that exports spans with OpenTelemetry's own packages."""

from pathlib import Path

from tests import npm

HERE = Path(__file__).parent
PROGRAM = HERE / "export.mjs"


def install_exporters():
    npm.install(HERE, "@opentelemetry/sdk-trace-base")
