"""The layout of an output folder, and the one place that names its Parquet schemas."""

import io
import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from models.metrics.declared import stored_as
from search.errors import DamagedFileError, StudyError

FORMAT = 1

MANIFEST = "manifest.json"
RECORDS = "trials"
"""Append-only. Each file has a unique name and holds the records of trials that ended together."""
INDEX = "index.parquet"
"""Derived: every record known when it was written, with its `file`, so that readers open few files."""
INDEX_PARTS = "index"
"""Derived: the same for the records of a run that has not ended."""
POINTS = "points.parquet"
TRIALS = "trials.parquet"
CURVES = "curves.parquet"
TABLES = "tables"
FIGURES = "figures"
PREDICTIONS = "predictions"
VALIDATION = "validation"
"""Saves time: trials' answers on their validation rows, many to a file."""
SCORES = "scores"
"""Saves time, and lets tables run no user's code: what was worked out from the trials' predictions."""
SAMPLES = "samples"
WEIGHTS = "weights"
CHECKPOINTS = "checkpoints"
"""A file for each trial that is under way, or for a function a folder."""
FOLDERS = "folders"
"""What a function's final trials left in their `folder`."""
LOGS = "logs"
LOCK = "lock.json"
TENSORBOARD = "tensorboard"
EVENT_FILE = re.compile(rf"{TENSORBOARD}/([^./][^/]*/){{2}}events\.out\.tfevents\.\d+\.(?P<key>[0-9a-f-]+)")
MLFLOW = "mlflow.db"
WANDB = "wandb"
TRACKED = "tracked"
"""An empty file for each trial that W&B holds, in a folder for each project."""
STATE = (MANIFEST, RECORDS, POINTS, PREDICTIONS, VALIDATION, SCORES, SAMPLES, WEIGHTS, CHECKPOINTS, FOLDERS)
"""What only training brings back."""

_SCORES = pa.map_(pa.string(), pa.float64())

RECORD = pa.schema(
    [
        ("trial_id", pa.string()),
        ("stage", pa.string()),
        ("status", pa.string()),  # ok, failed or pruned; or withdrawn, in a copy that cancels a record
        ("seed", pa.int64()),
        ("repeat", pa.int64()),
        ("settings", pa.string()),  # JSON: every setting that the trial read
        ("validation", _SCORES),
        ("test", _SCORES),
        ("curves", pa.string()),  # JSON: a list with an object for each epoch
        ("epochs_run", pa.int64()),
        ("train_labels", pa.int64()),
        ("validation_labels", pa.int64()),
        ("seconds", pa.float64()),
        ("ended", pa.float64()),  # seconds since 1970, UTC
        ("error", pa.string()),
        ("traceback", pa.string()),
        ("host", pa.string()),
        ("pid", pa.int64()),
        ("device", pa.string()),
        ("gpus", pa.float64()),  # the share of a GPU that it was given
        ("gpu_ids", pa.string()),
        ("threads", pa.int64()),
        ("stopping", pa.string()),  # a hash of the rule, metric and cell that early stopping judged it by
        ("fused", pa.int64()),  # how many trials trained as one model with it, itself included
        ("versions", pa.string()),  # JSON: of Python and the main libraries, in the process that ran it
        ("collapsed", pa.bool_()),  # it gave one answer on nearly all its validation rows
    ]
)

INDEXED_RECORD = pa.schema([*RECORD, ("file", pa.string()), ("file_size", pa.int64())])

POINT = pa.schema(
    [
        ("key", pa.string()),  # a hash of all that decided the proposal
        ("point", pa.string()),  # JSON: the value of each tuned setting
    ]
)

PREDICTION = pa.schema(
    [
        ("label", pa.int32()),  # a position in the data set's classes; rows are in the test split's order
        ("prediction", pa.int32()),
        ("probabilities", pa.list_(pa.float32())),
        ("joint_nll", pa.float32()),  # of the pair that this row starts; its mean is the metric
        ("uncertainty", pa.float32()),  # the entropy of the probabilities, in nats
        ("epistemic", pa.float32()),  # the part of that on which the indices disagree
        ("novelty", pa.float32()),  # what `ood_auroc` ranks the rows by
    ]
)
PREDICTION_OF_SEVERAL = pa.schema(
    [*((name, pa.list_(pa.int8())) for name in PREDICTION.names[:2]), *list(PREDICTION)[2:]]
)
"""With several labels to a row, `label` and `prediction` hold a 0 or a 1 for each class."""
PREDICTION_OF_NUMBERS = pa.schema([(name, pa.float64()) for name in ("label", "prediction", "spread")])
"""`spread` is the prediction's standard deviation over the indices."""
TARGET = "target"
"""In the metadata of the field `label`: JSON of the kind of target, and each class's number if it has one."""
GROUP = pa.field("group", pa.int32())
"""A further column, where some test rows are no independent draws. It is equal for those."""
UNKNOWN = -1
"""The label of the rows of unknown classes, which follow all others. They have no `joint_nll`."""

SAMPLE = pa.schema([("label", pa.int32()), ("h", pa.list_(pa.float32()))])


VALIDATED = pa.schema(
    [
        ("trial_id", pa.string()),
        ("ended", pa.float64()),  # that of its record
        *((name, pa.list_(pa.float64())) for name in ("labels", "prediction")),  # all lists go row by row
        ("probabilities", pa.list_(pa.float32())),
        ("weights", pa.list_(pa.float64())),
        (TARGET, pa.string()),
    ]
)

RESCORED = pa.schema(
    [
        ("trial_id", pa.string()),
        ("ended", pa.float64()),
        ("split", pa.string()),
        ("metric", pa.string()),
        ("score", pa.float64()),
    ]
)

SENSITIVITY = pa.schema(
    [
        *list(RESCORED)[:4],
        ("influence", pa.list_(pa.float32())),  # what each block of test rows adds to the score
        ("floor", pa.float64()),  # the score that a collapse would give
        ("step", pa.float64()),  # about what one test row, or one group of them, can move the score by
        ("collapsed", pa.bool_()),
    ]
)


def predictions_file(trial_id: str, part: str = "test") -> str:
    """`part` is `test`, or `test:HASH` for a further test set."""
    return f"{PREDICTIONS}/{trial_id}{part.removeprefix('test').replace(':', '-')}.parquet"


def score_key(metric: str, part: str) -> str:
    """Where a record's `test` holds a score on this part."""
    return f"{part}/{metric}" if ":" in part else stored_as(metric)


def sample_file(trial_id: str) -> str:
    return f"{SAMPLES}/{trial_id}.parquet"


def weights_file(trial_id: str) -> str:
    return f"{WEIGHTS}/{trial_id}.safetensors"


def checkpoint_file(trial_id: str) -> str:
    return f"{CHECKPOINTS}/{trial_id}.safetensors"


def working_folder(trial_id: str) -> str:
    return f"{CHECKPOINTS}/{trial_id}"


def kept_folder(trial_id: str) -> str:
    return f"{FOLDERS}/{trial_id}"


def log_file(trial_id: str) -> str:
    return f"{LOGS}/{trial_id}.log"


def event_file(run: str, ended: float, key: str) -> str:
    return f"{TENSORBOARD}/{run}/events.out.tfevents.{int(ended)}.{key}"


def check_format(found: int, name: str) -> None:
    if found > FORMAT:
        raise StudyError(f"{name} has format {found}, but this episweep reads up to {FORMAT}: upgrade it")


def to_parquet(table: pa.Table) -> bytes:
    """The table as a Parquet file that carries the format version and checksums."""
    sink, versioned = io.BytesIO(), table.replace_schema_metadata({"episweep_format": str(FORMAT)})
    pq.write_table(versioned, sink, compression="zstd", write_page_checksum=True)
    return sink.getvalue()


def from_parquet(content: bytes, name: str, columns: list[str] | None = None) -> pa.Table:
    """Those of the columns that the file has."""
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        check_format(int((file.metadata.metadata or {}).get(b"episweep_format", FORMAT)), name)
        return file.read(columns, use_threads=False).replace_schema_metadata()
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DamagedFileError(f"{name} is damaged: {error}") from error


def conformed(table: pa.Table, layout: pa.Schema, constants: Mapping[str, object] | None = None) -> pa.Table:
    """The table in this layout. A column that was added after its file was written is null."""
    found, constants = set(table.column_names), constants or {}
    columns = [
        table[field.name]
        if field.name in found and field.name not in constants
        else pa.repeat(pa.scalar(constants.get(field.name), field.type), len(table))
        for field in layout
    ]
    try:
        return pa.Table.from_arrays(columns, schema=layout)
    except pa.ArrowException as error:
        raise DamagedFileError(f"a column has another type: {error}") from error
