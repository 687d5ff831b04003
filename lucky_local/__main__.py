"""`python -m lucky_local` is `lucky`."""

from lucky_local.cli import main

main()
