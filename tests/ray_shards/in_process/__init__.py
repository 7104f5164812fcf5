"""A package, so that these tests share one cluster, which ends before the others start theirs."""
