"""What stays on the laptop, and what is redacted before it is pushed."""
