"""The back end for samplers whose step is a rule on scalars, compiled into loops."""
