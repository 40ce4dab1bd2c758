"""Tables in CSV, TSV and Parquet files, read a block at a time."""

from sparse_ad.io.tables.reading import TABLE_SUFFIXES, OpenedTable

__all__ = ["TABLE_SUFFIXES", "OpenedTable"]
