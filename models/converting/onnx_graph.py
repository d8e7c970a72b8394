"""Traces a model into one ONNX file."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest.mock import patch

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from models.converting.traceable import Features, Outputs
from models.errors import ModelError

OPSET = 18
INPUTS = ("input_ids", "attention_mask")
LARGEST_FILE = 2**31 - 2**24
"""A protocol buffer holds 2 GB. Weights that leave no room there for the graph go in a file beside it."""
_FEATURES = "features"


@torch.no_grad()
def write_graph(file: Path, features: Features, outputs: Outputs, example: Sequence[Tensor]) -> None:
    """`example` holds the inputs for a few texts of different lengths."""
    free = {0: "rows", example[0].ndim - 1: "tokens"}
    # With one row, what a head makes of `len(x)` broadcasts to any number of rows.
    row = features(*example)[:1]
    outputs.check_traceable(row)
    head = _traced(outputs, [row], {_FEATURES: {0: "rows"}}, outputs.names, file.parent)
    for declared, value in zip(head.graph.output, outputs(row), strict=True):
        _set_shape(declared, ["rows", *value.shape[1:]])
    model = _traced(features, example, dict.fromkeys(INPUTS, free), [_FEATURES], file.parent)
    _append(model.graph, head.graph, outputs.by_row)
    model.producer_name, model.producer_version = "episweep", ""
    weights = [*features.state_dict().values()]
    is_large = sum(tensor.nbytes for tensor in weights) + head.ByteSize() > LARGEST_FILE
    onnx.save(model, file, save_as_external_data=is_large, location=f"{file.name}.data")


def _traced(
    module: nn.Module,
    example: Sequence[Tensor],
    inputs: Mapping[str, Mapping[int, str]],
    outputs: Sequence[str],
    folder: Path,
) -> onnx.ModelProto:
    # The exporter that is built on torch.export takes several times as long, and refuses `len(x)`.
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        warnings.catch_warnings(action="ignore"),
        patch.object(torch._C, "_jit_onnx_log"),  # On a failure it prints the whole graph.
    ):
        file = Path(scratch, "part.onnx")
        try:
            torch.onnx.export(
                module.eval(),
                tuple(example),
                str(file),
                dynamo=False,
                opset_version=OPSET,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes={**inputs, **{name: {0: "rows"} for name in outputs}},
            )
        except OSError:
            raise
        # The tracer passes on whatever the traced code raises.
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:300]
            raise ModelError(f"torch cannot write it as ONNX: {reason}") from error
        return onnx.load(file)


def _append(graph: onnx.GraphProto, head: onnx.GraphProto, by_row: bool) -> None:
    """Joins the head to the graph's only output, and makes the head's outputs the graph's."""
    inner = compose.add_prefix_graph(head, "head/")
    # The shapes that the tracer noted are those of its example.
    del inner.value_info[:]
    if by_row:
        graph.node.extend(_row_by_row(inner, [own.name for own in head.output]))
    else:
        graph.node.append(helper.make_node("Identity", [_FEATURES], [inner.input[0].name]))
        graph.node.extend(inner.node)
        graph.initializer.extend(inner.initializer)
        for own, outer in zip(inner.output, head.output, strict=True):
            graph.node.append(helper.make_node("Identity", [own.name], [outer.name]))
    del graph.output[:]
    graph.output.extend(head.output)


def _row_by_row(head: onnx.GraphProto, outputs: Sequence[str]) -> list[onnx.NodeProto]:
    """Runs the head on each row as a batch of one."""
    for declared in (*head.input, *head.output):
        declared.type.tensor_type.shape.dim[0].dim_value = 1
    stacked = [f"rows/{name}" for name in outputs]
    return [
        helper.make_node("Constant", [], ["rows/axis"], value_ints=[1]),
        helper.make_node("Unsqueeze", [_FEATURES, "rows/axis"], ["rows/each"]),
        helper.make_node("Scan", ["rows/each"], stacked, body=head, num_scan_inputs=1),
        *(helper.make_node("Squeeze", [f"rows/{name}", "rows/axis"], [name]) for name in outputs),
    ]


def _set_shape(declared: onnx.ValueInfoProto, shape: Sequence[int | str]) -> None:
    declared.CopyFrom(
        helper.make_tensor_value_info(declared.name, declared.type.tensor_type.elem_type, shape)
    )
