"""The table under the drop-in classes: rows of Python values that come back as they went in."""
