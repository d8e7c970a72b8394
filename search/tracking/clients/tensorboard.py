"""TensorBoard: a folder for each cell, and in it one for each trial, with one event file."""

import io
import shlex
import textwrap
from collections.abc import Iterator, Mapping

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from cluster.storage import Folder
from search.store import schema
from search.tracking.clients import fields
from search.tracking.record import Tracker, TrialRecord

_LONGEST_FOLDER = 200


class Log(Tracker):
    def __init__(self, folder: Folder, study: str) -> None:
        self._folder = folder

    def logged(self) -> list[str]:
        names = self._folder.list(schema.TENSORBOARD)
        return [found["key"] for found in map(schema.EVENT_FILE.fullmatch, names) if found]

    def __call__(self, record: TrialRecord) -> None:
        # TensorBoard's own writer appends to a file. This one appears whole, and also in a bucket.
        content = io.BytesIO()
        writer = RecordWriter(content)
        writer.write(Event(wall_time=record.ended, file_version="brain.Event:2").SerializeToString())
        for step, summary in _summaries(record):
            writer.write(Event(wall_time=record.ended, step=step, summary=summary).SerializeToString())
        run = f"{fields.plain_name(record.cell, _LONGEST_FOLDER)}/{fields.run_name(record)}"
        self._folder.write(schema.event_file(run, record.ended, record.key), content.getvalue())

    def where(self) -> str:
        path = self._folder.path(schema.TENSORBOARD)
        if self._folder.is_local:
            return f"{path}. To see them: tensorboard --logdir {shlex.quote(path)}"
        return f"{path} in the bucket. `episweep pull` fetches them"


def _summaries(record: TrialRecord) -> Iterator[tuple[int, Summary]]:
    yield 0, hparams_pb(fields.parameters(record), record.key, record.ended - record.seconds)
    for step, values in fields.steps(record).items():
        yield step, _scalars(values)
    if record.error:
        # Indented, or it would be read as Markdown.
        yield 0, text_pb("error", textwrap.indent(str(fields.value_of(record.error)), "    "))
    yield 0, _ending(record)


def _scalars(values: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=name, simple_value=value) for name, value in values.items()])


def _ending(record: TrialRecord) -> Summary:
    status = api_pb2.STATUS_FAILURE if record.status == "failed" else api_pb2.STATUS_SUCCESS
    info = plugin_data_pb2.SessionEndInfo(status=status, end_time_secs=record.ended)
    about = metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(session_end_info=info))
    value = Summary.Value(tag=metadata.SESSION_END_INFO_TAG, metadata=about, tensor=metadata.NULL_TENSOR)
    return Summary(value=[value])
