"""The loop that joins searchers, trainer and model: plans, budgets, the run folder and workers."""
