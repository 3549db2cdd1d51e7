"""An alarm from recordings: features, charts, backtest and summary."""
