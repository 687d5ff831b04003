"""The methods of both stores, by the attribute that they hang on."""
