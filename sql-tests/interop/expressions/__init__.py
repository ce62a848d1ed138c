"""Seeded expressions, judged by Spark, by DuckDB and by Icefold without its optimizer."""
