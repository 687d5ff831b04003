"""The store's methods that exchange rows with the team's server."""
