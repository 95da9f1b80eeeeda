"""`make bench`: what Hopline costs, measured beside nginx in the same run."""
