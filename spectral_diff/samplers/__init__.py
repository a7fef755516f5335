"""Schedules, solvers and the chains built on them."""
