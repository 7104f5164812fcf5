"""Small pieces that every other package uses: checks of arguments, waits and warnings."""
