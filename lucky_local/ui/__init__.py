"""The pages behind `lucky ui`. Their addresses are public, and the Python names here are not."""
