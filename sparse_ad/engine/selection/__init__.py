"""Which samples shape a fit, and at what scale. The others are placed afterwards, by extension."""
