"""An audit's tests for the errors that cancel within a band of frequencies."""
