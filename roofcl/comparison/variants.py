"""Parse a variant: a set of `pretrain` and `finetune` options, written on one line."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from roofcl.errors import RoofclError
from roofcl.options import CompareOptions, FinetuneOptions, PretrainOptions

BASELINE = "supervised"
DEFAULT_VARIANTS = ("none", "byol", "simclr")
_FINETUNE_PREFIX = "finetune."
_LABEL_OPTIONS = {"task", "labels", "labels_from", "id", "encoding", "classes", "codes", "shapes"}
_RESERVED_OPTIONS = _LABEL_OPTIONS | {"method", "finetune.seed"}


@dataclass(frozen=True)
class Variant:
    name: str
    pretraining: PretrainOptions | None
    finetuning: FinetuneOptions


def parse_variant(text: str, common: CompareOptions) -> Variant:
    """Parse `text`, such as "simclr sampler=labels batch-size=32 finetune.freeze=true".

    The method `none` skips pretraining.
    """
    try:
        method, *assignments = shlex.split(text)
        overrides = {
            name.lstrip("-").replace("-", "_"): value
            for name, value in (assignment.split("=", 1) for assignment in assignments)
        }
    except ValueError:
        raise RoofclError(
            f'Invalid --variant "{text}". Expected a method followed by name=value pairs, '
            'like "simclr sampler=labels finetune.freeze=true".'
        ) from None
    for name in overrides:
        if {name, name.removeprefix(_FINETUNE_PREFIX)} & _RESERVED_OPTIONS:
            raise RoofclError(
                f'--variant "{text}" cannot set {name}: compare sets that option itself.'
            )
    finetune_overrides = {
        name.removeprefix(_FINETUNE_PREFIX): overrides.pop(name)
        for name in list(overrides)
        if name.startswith(_FINETUNE_PREFIX)
    }
    # By default, variants differ only in their pretraining.
    finetuning = {
        **FinetuneOptions.select_fields(vars(common)),
        "self_training": False,
        "rendered_roofs": False,
    }
    if method in ("none", BASELINE):
        initial_weights = {"weights": "public"} if method == BASELINE else {}
        return Variant(
            text,
            None,
            FinetuneOptions.parse(
                _merge_options(finetuning, initial_weights | overrides | finetune_overrides)
            ),
        )
    pretraining = PretrainOptions.select_fields(vars(common)) | {"method": method}
    if method == "scatsimclr":
        pretraining |= {"backbone": None, "weights": None}
    return Variant(
        text,
        PretrainOptions.parse(_merge_options(pretraining, overrides)),
        FinetuneOptions.parse(_merge_options(finetuning, finetune_overrides)),
    )


def _merge_options(
    common: Mapping[str, object], overrides: Mapping[str, object]
) -> dict[str, object]:
    """Merge `overrides` into `common`. Setting either epochs or minutes replaces both."""
    unset_duration = dict.fromkeys(["epochs", "minutes"])
    return {
        **common,
        **(unset_duration if unset_duration.keys() & overrides.keys() else {}),
        **overrides,
    }
