"""The public methods that every buffer has."""
