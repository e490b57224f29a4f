from pathlib import Path

from roofcl.errors import translate_errors
from roofcl.models.model_file import read_model_info
from roofcl.options import (
    ExportOptions,
    FilePath,
    Workdir,
)
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace


@translate_errors()
def export(
    *,
    workdir: Workdir = None,
    task: str | None = None,
    output: FilePath = ExportOptions.output,
    overwrite: bool = ExportOptions.overwrite,
    model: FilePath | None = None,
) -> Path:
    """Write the model as ONNX, with its classes and chip settings, and return the output path.

    The options are those of `roofcl export`.
    """
    options = ExportOptions.from_arguments(locals())
    model_path = options.model or Workspace(workdir).get_model_path(options.task)
    read_model_info(model_path)

    from roofcl.inference.export import PRODUCER, export_float_graph
    from roofcl.models.network import Network

    files.check_overwrite(options.output, PRODUCER.encode(), options.overwrite)
    files.write_bytes(options.output, export_float_graph(Network.load(model_path)))
    return options.output
