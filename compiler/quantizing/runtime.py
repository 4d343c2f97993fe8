"""onnxruntime, as the quantizer and as the reference whose outputs errors are measured on."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import onnx

from npu.compiler.editing.document import Document, label
from npu.dialects.errors import NpuError
from npu.dialects.tensors import Array

Sample: TypeAlias = dict[str, Array]
_FATAL_ONLY = 4


def require_runtime() -> None:
    if not find_spec("onnxruntime"):
        raise NpuError('--precision needs onnxruntime; install the `qualcomm` extra: `uv tool install ".[qualcomm]"`')


@contextmanager
def _runtime(doing: str) -> Iterator[Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    runtime, level = import_module("onnxruntime"), logging.root.manager.disable
    logging.disable(logging.WARNING)  # Its quantizer logs advice to the root logger.
    try:
        yield runtime
    except NpuError:
        raise
    except Exception as error:  # its errors share no narrower class
        raise NpuError(f"onnxruntime cannot {doing}: {' '.join(str(error).split())}; use --precision keep") from None
    finally:
        logging.disable(level)


def _session(runtime: Any, path: Path, optimized: Path | None = None) -> Any:
    """Unoptimized, a quantized op is float work between its roundings, which is the same on every CPU."""
    options, levels = runtime.SessionOptions(), runtime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if optimized else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath, options.log_severity_level = str(optimized or ""), _FATAL_ONLY
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class Runner:
    def __init__(self, document: Document) -> None:
        with _runtime("load the model") as runtime:
            self._session = _session(runtime, document.path)

    def __call__(self, sample: Sample) -> list[Array]:
        with _runtime("run the model on a sample"):
            return list(self._session.run(None, sample))


def folded(document: Document) -> Document:
    """With its constants folded and its batch norms merged, as the quantizer expects, and a name for every node."""
    with TemporaryDirectory(dir=document.workspace.folder) as folder, _runtime("prepare the model") as runtime:
        document.save(source := Path(folder, "source.onnx"))
        _session(runtime, source, result := Path(folder, "folded.onnx"))
        model = onnx.load(result)
        for node in model.graph.node:
            node.name = label(node)
        return _adopted(model, result, document)


def quantized(
    document: Document, samples: Sequence[Sample], bits: int, in_16_bits: Collection[str], in_floats: Collection[str]
) -> Document:
    """Activations get `bits`, but for the tensors `in_16_bits` and the nodes `in_floats`. Weights get 8."""
    with TemporaryDirectory(dir=document.workspace.folder) as folder, _runtime("quantize the model"):
        tools = import_module("onnxruntime.quantization")
        settings = import_module("onnxruntime.quantization.execution_providers.qnn")
        document.save(source := Path(folder, "float.onnx"))
        config = settings.get_qnn_qdq_config(
            source,
            _Samples(samples),
            activation_type=tools.QuantType[f"QUInt{bits}"],
            weight_type=tools.QuantType.QInt8,
            per_channel=True,
            init_overrides={name: [{"quant_type": tools.QuantType.QUInt16}] for name in in_16_bits},
            nodes_to_exclude=sorted(in_floats),
        )
        tools.quantize(source, result := Path(folder, "quantized.onnx"), config)
        return _adopted(onnx.load(result), result, document)


class _Samples:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._rest = iter(samples)

    def get_next(self) -> Sample | None:
        return next(self._rest, None)


def _adopted(model: onnx.ModelProto, path: Path, original: Document) -> Document:
    """onnxruntime signs the model as its own, and imports every domain that it knows."""
    result = original.copy()
    result.graph.CopyFrom(model.graph)
    result.graph.ClearField("value_info")
    result.ClearField("functions")
    result.ClearField("opset_import")
    domains = {"", *(node.domain for node in model.graph.node)}
    result.opset_import.extend(sorted((x for x in model.opset_import if x.domain in domains), key=lambda x: x.domain))
    result.ir_version = max(result.ir_version, model.ir_version)
    return original.workspace.adopt(result, path)
