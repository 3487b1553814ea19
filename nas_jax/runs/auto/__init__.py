"""The default search: its forecast, starting designs, plan and successive halving."""
