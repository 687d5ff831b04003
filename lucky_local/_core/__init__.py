"""What all features share: how an operation is written and run, and text formatting."""
