"""Working with the team's server: sync, conflicts, and the rules for what leaves the laptop."""
