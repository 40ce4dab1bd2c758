"""A whole fit: graphs, the choice of samples, eigenvectors, and their extension to every row."""
