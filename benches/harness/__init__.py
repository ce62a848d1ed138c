"""Benchmarks of Icefold, alone and beside its peers. `benches/run` is the way in."""
