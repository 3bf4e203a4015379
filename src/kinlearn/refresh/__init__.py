"""What `update` and `backtest` share: controls, refits, evidence and comparisons."""
