"""One module per suite, each with `WORKLOADS`, `prepare` and `run`."""
