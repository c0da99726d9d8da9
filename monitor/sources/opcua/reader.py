"""The `SourceReader` of OPC UA sources."""

from collections.abc import Generator
from contextlib import closing
from datetime import timedelta

from asyncua import ua

from monitor.errors import Refusal
from monitor.settings.sources import OpcUaSettings
from monitor.sources.base import PullContext, PullResult, Watermarks
from monitor.sources.opcua.connection import ServerConnection
from monitor.sources.opcua.history import get_timestamp, read_history
from monitor.sources.opcua.variables import Variable, find_variables
from monitor.sources.outliers import MAX_CLOCK_SKEW
from monitor.sources.records import BatchBuilder

_VALUES_PER_PAGE = 200_000
_DRY_RUN_HISTORY = timedelta(days=1)
_MAX_LISTED_FAILURES = 5
_STATUS_CODE_MASK = 0xFFFF0000  # the lower 16 bits of a status are flags
_NO_DATA_CODES = (ua.StatusCodes.BadNoData, ua.StatusCodes.BadBoundNotFound, ua.StatusCodes.BadBoundNotSupported)


def read_batches(source: OpcUaSettings, context: PullContext) -> Generator[PullResult]:
    """A variable that cannot be read is a note, and is tried again at the next pull. The pull fails only if all do."""
    watermarks, builder = Watermarks(source, context.cursor), BatchBuilder(context.timezone)
    failures: list[str] = []

    def flush_page(progress: float, other_notes: list[str]) -> PullResult:
        batches, notes = builder.flush_batches()
        return PullResult(batches, watermarks.to_cursor(is_complete=progress == 1), [*notes, *other_notes], progress)

    with closing(ServerConnection(source)) as connection:
        connection.open_session()
        variables, node_notes = connection.run_coroutine(find_variables(connection.client, source))
        end = watermarks.now + MAX_CLOCK_SKEW
        for index, variable in enumerate(variables):
            start = watermarks.now - _DRY_RUN_HISTORY if context.dry_run else watermarks.get_start(variable.key)
            try:
                for data_values in read_history(connection, variable.node_id, start, end):
                    _add_data_values(builder, data_values, variable, watermarks)
                    if builder.reading_count >= _VALUES_PER_PAGE:
                        yield flush_page(index / len(variables), [])
            except ua.UaStatusCodeError as error:
                failures.append(f"{variable.key} ({ua.StatusCode(error.code).name})")
                continue
            except OSError, Refusal:  # the server is gone, but what it has sent is valid
                yield flush_page(index / len(variables), [])
                raise
            # Otherwise every pull would query a variable that rarely changes from its last change on.
            watermarks.advance_to(variable.key, watermarks.now - timedelta(days=max(source.look_back_days, 1)))
    message = (
        f"The server returns no history for {len(failures)} of {len(variables)} variables: "
        f"{', '.join(failures[:_MAX_LISTED_FAILURES])}. Check their history on the server, or remove them from nodes."
    )
    yield flush_page(1, node_notes[:_MAX_LISTED_FAILURES] + ([message] if failures else []))
    if len(failures) == len(variables):
        raise Refusal(message)


def _add_data_values(
    builder: BatchBuilder, data_values: list[ua.DataValue], variable: Variable, watermarks: Watermarks
) -> None:
    """Add the values to `builder`, those with a Bad or Uncertain status as placeholders, and advance the watermark."""
    key = variable.key
    for data_value in data_values:
        timestamp, status = get_timestamp(data_value), data_value.StatusCode or ua.StatusCode()
        if status.value & _STATUS_CODE_MASK in _NO_DATA_CODES:
            continue
        if timestamp is None:
            builder.reject_reading("no time in it", key)
            continue
        value = data_value.Value.Value if data_value.Value and status.is_good() else None
        builder.add_value(variable.device, variable.signal, timestamp, value, variable.unit)
        watermarks.advance_to(key, timestamp)
