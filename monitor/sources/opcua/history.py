"""Requests the history of one variable, in windows that are small enough for the server."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from asyncua import ua

from monitor.sources.opcua.connection import ServerConnection

_MAX_WINDOW = timedelta(days=7)  # bounds the response of a server that has no limit of its own
_MIN_WINDOW = timedelta(seconds=1)
_WINDOW_DIVISOR = 8
_MAX_TIMEOUT_COUNT = 3
_CODES = ua.StatusCodes
_TIMEOUT_CODES = (_CODES.BadTimeout, _CODES.BadRequestTimeout, _CODES.BadTcpMessageTooLarge)
_WINDOW_ERROR_CODES = (*_TIMEOUT_CODES, _CODES.BadResponseTooLarge, _CODES.BadEncodingLimitsExceeded)
_NO_DATA_CODES = (_CODES.BadNoData, _CODES.BadNoDataAvailable)
_UNSUPPORTED_TIMESTAMP_CODES = (
    _CODES.BadTimestampNotSupported,
    _CODES.BadTimestampsToReturnInvalid,
    _CODES.BadInvalidTimestampArgument,
)


def read_history(
    connection: ServerConnection, node_id: ua.NodeId, start: datetime, end: datetime
) -> Iterator[list[ua.DataValue]]:
    """Yield the values from `start` to `end`, one list for each response.

    Raises `ua.UaStatusCodeError` if this variable cannot be read, and another exception if the server cannot.
    """
    window, timeout_count = _MAX_WINDOW, 0
    # A server that keeps one kind of timestamp must reject a request for both (OPC 10000-11, 4.3).
    timestamp_kind = ua.TimestampsToReturn.Source
    while start < end:
        window_end, has_values = min(start + window, end), False
        try:
            for data_values in _read_window(connection, node_id, start, window_end, timestamp_kind):
                # A value at `window_end` belongs to the next window, though some servers return it in both.
                yield [value for value in data_values if window_end == end or get_timestamp(value) != window_end]
                if data_values and (last_timestamp := get_timestamp(data_values[-1])):  # a retry starts after it
                    has_values = True
                    start = max(start, min(last_timestamp + timedelta(microseconds=1), window_end))
        except (ua.UaStatusCodeError, TimeoutError, ConnectionError) as error:
            code = error.code if isinstance(error, ua.UaStatusCodeError) else _CODES.BadTimeout
            if code in _TIMEOUT_CODES:
                timeout_count += 1
                connection.open_session()
            if code in _UNSUPPORTED_TIMESTAMP_CODES and timestamp_kind == ua.TimestampsToReturn.Source:
                timestamp_kind = ua.TimestampsToReturn.Server
            elif code in _WINDOW_ERROR_CODES and window > _MIN_WINDOW and timeout_count < _MAX_TIMEOUT_COUNT:
                window /= _WINDOW_DIVISOR
            else:
                raise ua.UaStatusCodeError(code) from None
        else:
            start = window_end
            # The density of values varies, and a small window would take thousands of requests for a sparse year.
            if not (has_values or timeout_count):
                window = min(2 * window, _MAX_WINDOW)


def get_timestamp(data_value: ua.DataValue) -> datetime | None:
    timestamp: datetime | None = data_value.SourceTimestamp or data_value.ServerTimestamp
    return timestamp


def _read_window(
    connection: ServerConnection,
    node_id: ua.NodeId,
    start: datetime,
    end: datetime,
    timestamp_kind: ua.TimestampsToReturn,
) -> Iterator[list[ua.DataValue]]:
    # NumValuesPerNode is 0, for no limit: with a limit, some servers truncate without a continuation point.
    details = ua.ReadRawModifiedDetails(False, start, end, 0, False)
    continuation_point, data_values = None, None
    while True:
        value_id = ua.HistoryReadValueId(NodeId=node_id, ContinuationPoint=continuation_point)
        parameters = ua.HistoryReadParameters(details, timestamp_kind, False, [value_id])
        (result,) = connection.run_coroutine(connection.client.uaclient.history_read(parameters))
        if result.StatusCode.value in _NO_DATA_CODES:
            return
        result.StatusCode.check()
        previous_response = continuation_point, data_values
        continuation_point = result.ContinuationPoint
        data_values = getattr(result.HistoryData, "DataValues", None) or []
        if continuation_point and (continuation_point, data_values) == previous_response:  # an endless loop
            raise ua.UaStatusCodeError(_CODES.BadContinuationPointInvalid)
        if data_values and not any(map(get_timestamp, data_values)):
            raise ua.UaStatusCodeError(_CODES.BadTimestampNotSupported)
        yield data_values
        if not continuation_point:
            return
