"""Reads responses' usage from Envoy's access log, which is sent once each response has ended.

A script in Envoy's config sets aside a response, or just those of its events that have usage,
beside the call's receipt. No response waits for us, or needs us.
"""

import base64
from contextlib import suppress
from itertools import count, takewhile

from google.protobuf.struct_pb2 import Struct

from ibex.extproc.v1 import ext_proc_pb2 as envoy

from ...billing.receipts import read_receipt
from ...billing.responses import usage_in
from ...billing.usage import Reported, read_usage
from ...errors import ContextError
from ...gateway.compression import as_far_as_it_goes
from ...service.calls import Envelope, Job, Parcel, UsageReports
from ...service.job_settings import JobSettings
from ...telemetry.record import Counts, Ids
from ..wire import decode

NAMESPACE = "ibex.context"


class AccessLogCodec:
    def __init__(self, payload: Parcel, settings: JobSettings) -> None:
        self._batch = decode(envoy.StreamAccessLogsMessage, payload.body, settings.limits)
        self.envelope = Envelope(ids=Ids(), counts=Counts())

    def request(self) -> UsageReports:
        reports = []
        for entry in self._batch.http_logs.log_entry:
            kept = entry.common_properties.metadata.filter_metadata[NAMESPACE]
            if "encoding" in kept:  # or else the provider did not answer, and billed nothing
                with suppress(ContextError):
                    reports.append(
                        (read_receipt(kept.fields["receipt"].string_value), _usage(kept))
                    )
        return UsageReports(reports)

    def reply(self, result: None, job: Job) -> Parcel:
        return Parcel(b"", b"")


def _usage(kept: Struct) -> Reported | None:
    parts = takewhile(kept.__contains__, map(str, count(1)))
    try:
        data = b"".join(base64.b64decode(kept.fields[part].string_value) for part in parts)
        return read_usage(usage_in(as_far_as_it_goes(data, kept.fields["encoding"].string_value)))
    except (ContextError, ValueError):
        return None
