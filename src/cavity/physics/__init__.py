"""Temperature sweeps, disorder averages and infinite ensembles."""
