"""Comparing, explaining, tuning and auditing samplers."""
