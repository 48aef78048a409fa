"""Put the segments of each group in order."""

from collections.abc import Mapping, Sequence

from speecheval.console import log
from speecheval.corpus.groups.names import cell_text, unknown_column
from speecheval.corpus.tables.time_columns import seconds_or_none, time_role
from speecheval.corpus.utterance import Utterance
from speecheval.errors import RequestError
from speecheval.io.tables import column_key

_INDEX_COLUMNS = ("chunk_index", "segment_index")


def order_segments(
    groups: Mapping[str, Sequence[Utterance]], order_by: str | None
) -> dict[str, list[Utterance]]:
    """Sort each group's segments by the column `order_by`, or else by their offsets.

    Offsets in different files cannot be compared. So if a group spans several files and `order_by`
    is None, a metadata column of start times or indices is used. If the corpus has no such column,
    the files stay in corpus order.
    """
    if order_by is not None:
        key, everything = column_key(order_by), [s for group in groups.values() for s in group]
        if everything and not any(cell_text(each, key) for each in everything):
            raise unknown_column(f"data.order_by={order_by}", everything, also="offset")
        return {name: _by_column(segments, key) for name, segments in groups.items()}
    ordered, methods = {}, set()
    for name, segments in groups.items():
        ordered[name] = _by_file_and_offset(segments)
        if len({each.audio_key for each in segments}) > 1:
            if column := _order_column(segments):
                ordered[name] = _by_column(ordered[name], column)
            methods.add(f"by their {column}" if column else "in the corpus's order")
    if methods:
        log.info(
            "Segments in separate files are joined %s. Set data.order_by to sort them by a column.",
            ", or ".join(sorted(methods)),
        )
    return ordered


def _by_file_and_offset(segments: Sequence[Utterance]) -> list[Utterance]:
    files = dict.fromkeys(each.audio_key for each in segments)
    ranks = {file: rank for rank, file in enumerate(files)}
    return sorted(segments, key=lambda each: (ranks[each.audio_key], each.offset_s or 0.0))


def _order_column(segments: Sequence[Utterance]) -> str | None:
    """Find a column to sort by: a start time or an index that every segment has a value for."""
    for key in (column_key(str(name)) for name in segments[0].meta):
        is_position = key in _INDEX_COLUMNS or time_role(key) == "offset"
        if is_position and all(seconds_or_none(cell_text(s, key)) is not None for s in segments):
            return key
    return None


def _by_column(segments: Sequence[Utterance], key: str) -> list[Utterance]:
    def position(segment: Utterance) -> float:
        cell = cell_text(segment, key)
        number = seconds_or_none(cell)
        if number is None:
            raise RequestError(
                f"{segment.where} cannot be put in order: its {key} must be a number from 0 or a "
                f"time, not {cell or ''!r}."
            )
        return number

    return sorted(segments, key=position)
