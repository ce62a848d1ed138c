"""The input tables. Generators are seeded, so every machine measures the same rows."""
