"""Views from files, and embeddings to files."""

from sparse_ad.io.align import align_views
from sparse_ad.io.destination import write_embedding
from sparse_ad.io.sources import open_source, read_labels, read_view
from sparse_ad.io.view import LoadedView, TableOptions

__all__ = ["LoadedView", "TableOptions", "align_views", "open_source", "read_labels", "read_view", "write_embedding"]
