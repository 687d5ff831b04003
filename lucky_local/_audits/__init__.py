"""A supervisor's audits: writing, reading and importing them."""
