"""Which samples shape a fit. The others are placed afterwards, by extension."""
