"""Drop-in replacements for replay memories that projects copy around, one module for each file."""
