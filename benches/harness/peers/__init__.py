"""One program per peer. Each runs in its own process and times only the rewrite."""
