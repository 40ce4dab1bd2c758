"""Each column's part in a view: a feature, the one column of ids, or left out and named."""

import re
import warnings

import numpy as np

from sparse_ad.errors import DataWarning, Message, use
from sparse_ad.io.location import Location
from sparse_ad.io.tables.cells import TableFile
from sparse_ad.io.tables.ids import Column, ask_if_id, find_column, may_be_id_name, rank_ids
from sparse_ad.io.view import TableOptions, listing

_GENE_HEADING = re.compile(
    r"(?i)(gene|ensembl|feature|protein|peak|probe)s?([ _.-]?(gene[ _.-])?(id|name|symbol)s?)?|symbol"
)
_GENE_ID, _BARCODE = re.compile(r"ENS[A-Z]*[GT]\d{11}"), re.compile(r"[ACGT]{12}")


class Roles:
    """The first rows settle most columns. The ``doubtful`` ones are read as text, and judged whole."""

    def __init__(self, file: TableFile, location: Location, options: TableOptions) -> None:
        self._file, self._names, self._location, self._options = file, file.names, location, options
        self._has_headings, labels = any(file.names), {name.lower() for name in options.label_columns}
        self._labels = {at for at, name in enumerate(file.names) if (name.lower() or str(at + 1)) in labels}
        dropped, choice = {name.lower() for name in options.drop_columns}, options.id_column
        self._guesses = choice is None and len(file.names) > 1
        self._given_id = None if choice is None or choice.lower() == "none" else find_column(file.names, choice)
        self._usable = [at for at, name in enumerate(file.names) if name.lower() not in dropped or at == self._given_id]
        self.named = self._named_features()
        self.doubtful = [at for at in sorted(set(self._usable) - set(self.named)) if self._is_doubtful(at)]

    def _named_features(self) -> list[int]:
        names, inner, fitted = self._names, self._location.inner, set(self._options.features)
        if inner:
            named = [find_column(names, name.strip()) for name in ([inner] if inner in names else inner.split(","))]
            if len(set(named)) < len(named):
                raise ValueError("a column is named twice after the colon")
            return [at for at in named if at != self._given_id] or named
        has_all = not self._options.transpose and fitted <= set(names)
        return [at for at, name in enumerate(names) if name in fitted] if has_all else []

    def column(self, at: int, cells: list[str]) -> Column:
        return Column(at, self._names[at], cells, self._file.decimal, self._has_headings and not self._names[at])

    def _heading(self, at: int) -> str:
        return self._names[at] or f"column {at + 1}"

    def _is_doubtful(self, at: int) -> bool:
        if at == self._given_id:
            return True
        if at and self._file.starts_with_number(at) and not may_be_id_name(self._names[at]):
            return False
        head = self.column(at, self._file.head(at))
        return head.is_padding or (
            head.may_be_id() if self._guesses else self._given_id is not None and head.is_surely_id
        )

    def ask_if_transposed(self) -> None:
        if self._options.transpose is not None or not self._guesses or self.doubtful[:1] != [0]:
            return
        first_cells = self._file.head(0)
        has_barcodes = len(self._names) > 2 and all(map(_BARCODE.search, self._names[1:3]))
        if has_barcodes or _GENE_HEADING.fullmatch(self._names[0]) or any(map(_GENE_ID.match, first_cells)):
            raise ValueError(
                Message(
                    f"its rows ({listing(first_cells, 2)}) look like genes or features, and not samples",
                    remedies=[use("transpose", True, "if each column is a sample"), use("transpose", False)],
                )
            )

    def features(self, others: list[int]) -> list[int]:
        """Given the doubtful columns that are, or may yet be, something else."""
        taken = self._labels.union(others)
        return self.named or [at for at in self._usable if at not in taken]

    def judge(self, columns: list[Column], numbers: np.ndarray) -> list[Column]:
        """Of the whole doubtful ``columns``, those that are no features, with the ids first."""
        if not self._guesses:
            given = [column for column in columns if column.position == self._given_id]
            return given and given + [column for column in columns if column.is_surely_id and column is not given[0]]
        found = rank_ids(columns)
        if not found and columns and columns[0].position == 0 and 0 not in self._labels:
            ask_if_id(columns[0], numbers)
        return found

    def left_out(self, found: list[Column], features: list[int], padding: list[int]) -> tuple[str, ...]:
        """The headings of all but the features and the ids. Those that were left out on a guess get a warning."""
        if guessed := [each for each in found[1:] if not (each.is_saved_index or each.position in self._labels)]:
            cause = (
                f"{self._location.path}: the ids are in {self._heading(found[0].position)!r}. Left out, as they also "
                f"seem to name or count the rows: {listing((self._heading(each.position) for each in guessed), 50)}"
            )
            keep = use("id_column", found[0].name or str(found[0].position + 1), "if they are features")
            if any(each.is_surely_id for each in guessed):
                keep = ["list the features after the file's name and a colon"]
            warnings.warn(Message(cause, remedies=[use("drop_columns", ..., "to confirm it"), keep]), DataWarning, 7)
        taken = {*features, *(at for at in padding if at > features[-1]), *(column.position for column in found[:1])}
        return tuple(self._heading(at) for at in range(len(self._names)) if at not in taken)
