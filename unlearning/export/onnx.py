"""A model as an ONNX graph, with its scaling of the inputs and any vote or linearisation."""

import logging
import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from unlearning.errors import WorkError
from unlearning.extras import optional
from unlearning.models.forms import Form
from unlearning.tensors import Tensors

_INPUT = "inputs"
_OUTPUTS = {"classify": "log_probabilities", "regress": "values", "multilabel": "log_odds"}


def as_onnx(form: Form, published: Tensors) -> bytes:
    optional("onnxscript", "onnx")
    form.network.channels_last = False  # forward derivatives cannot be traced through that copy
    output = _OUTPUTS[form.recipe.task]
    shape = form.network.probe.shape[1:]

    def predict(inputs: Tensor) -> Tensor:
        form.network.flops = 0  # or it would carry one trace's symbols into the next
        return form.predicted(published, inputs)

    # The tracer takes axes of equal length for one, so the rows' must differ from the others.
    example = torch.zeros(min(set(range(5, 10)) - set(shape)), *shape)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        predict(example)  # so that the network's own probing is over, and is not traced
        try:
            try:
                model = _converted(predict, example, output)
            except RuntimeError:  # forward derivatives, for one, fix the number of rows
                of_one = _converted(lambda row: predict(row[None])[0], example[0], None)
                model = _row_by_row(of_one, output)
        except Exception as error:  # the exporter raises many kinds
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
            raise WorkError(
                f"PyTorch cannot write this model as ONNX ({cause}). Leave out --onnx."
            ) from None
    return bytes(model.SerializeToString())


def _converted(predict: Callable[[Tensor], Tensor], example: Tensor, output: str | None) -> Any:
    """With the name of an output it takes any number of rows, and otherwise just one."""
    any_rows = output is not None
    # A trace first turns hooks and forward derivatives into plain operators.
    mode: Literal["symbolic", "real"] = "symbolic" if any_rows else "real"
    graph = make_fx(predict, tracing_mode=mode, _allow_non_fake_inputs=True)(example)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    program = torch.onnx.export(
        graph.eval(),
        (example,),
        input_names=[_INPUT if any_rows else "one_row"],
        output_names=[output or "one_result"],
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] if any_rows else None,
        verbose=False,
    )
    assert program is not None
    return program.model_proto


def _row_by_row(model: Any, output: str) -> Any:
    """A model of one row, as one that scans a batch."""
    onnx = optional("onnx", "onnx")

    def batched(name: str, value: Any) -> Any:
        shape = ["rows", *(axis.dim_value for axis in value.type.tensor_type.shape.dim)]
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    body = model.graph
    scan = onnx.helper.make_node("Scan", [_INPUT], [output], body=body, num_scan_inputs=1)
    ends = [batched(_INPUT, body.input[0])], [batched(output, body.output[0])]
    model.graph.CopyFrom(onnx.helper.make_graph([scan], "rows", *ends))
    return model
