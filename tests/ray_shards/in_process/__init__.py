"""A package, so that its stand-in for Ray is gone before other tests start a cluster."""
