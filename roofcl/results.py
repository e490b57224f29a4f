"""Result types of the public functions."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from footprints.columns import DEFAULT_TASK


@dataclass(frozen=True)
class JoinResult:
    """Counts from joining the labels of `labels_from` to the buildings."""

    file: str
    matched: int  # labels that matched a building
    unmatched: int  # labels that matched no building
    labelled: int  # buildings that received a label
    conflicts: int  # buildings left unlabelled because their labels disagree


@dataclass(frozen=True)
class TileResult:
    buildings: int
    chips: int
    statuses: dict[str, int]  # counts over the tiled buildings: all, or the sample
    unreadable: list[str]  # names of corrupt imagery files
    contact_sheet: Path
    reused: bool = False
    aligned: bool = False  # whether the imagery gave enough evidence of the roofs' positions
    shifted: int = 0  # roofs that are offset from their footprints
    typical_shift: float = 0.0  # their median offset, in metres
    suggested_area: str | None = None  # box of the imaged buildings, if most are not imaged


@dataclass(frozen=True)
class PretrainResult:
    method: str
    steps: int
    loss: float
    chips_per_second: float
    probe: float | None  # macro-F1 of nearest neighbours, if labels were given
    encoder: Path
    metrics: Path
    reused: bool = False


@dataclass(frozen=True)
class ClassScore:
    name: str
    scored: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Evaluation:
    """Scores on labelled buildings in spatial blocks that were held out from training."""

    scored: int
    accuracy: float
    macro_f1: float
    macro_f1_interval: list[float]  # 95%
    calibration_error: float
    classes: list[ClassScore]
    confusion: list[list[int]]  # rows are true classes
    reliability: list[list[float]]  # confidence, accuracy and count of each bin
    biased: bool  # some scored labels are checks, and the review order oversamples hard roofs

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        data["classes"] = [ClassScore(**score) for score in data["classes"]]
        return cls(**data)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% interval
    high: float
    standard_error: float


@dataclass(frozen=True)
class ClassEstimates:
    """Audit estimates for one class. An estimate is None if the sample has no roof for it."""

    name: str
    audited: int  # audited roofs whose true class is this one
    precision: Estimate | None  # user's accuracy
    recall: Estimate | None  # producer's accuracy
    share: Estimate | None  # fraction of the buildings
    area_share: Estimate | None  # fraction of the footprint area


@dataclass(frozen=True)
class AuditResult:
    """Audit estimates. Accuracies cover the roofs with no label or check when the audit began."""

    audited: int
    unclear: int  # audited roofs marked unclear, which count for no class
    population: int
    accuracy: Estimate
    classes: list[ClassEstimates]
    more_to_halve: int  # additional roofs to audit to halve the intervals
    temperature: float  # calibrates the model's confidences

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        def parse_estimates(entry: dict[str, Any]) -> dict[str, Any]:
            return {k: Estimate(**v) if isinstance(v, dict) else v for k, v in entry.items()}

        data["classes"] = [ClassEstimates(**parse_estimates(entry)) for entry in data["classes"]]
        return cls(**parse_estimates(data))


@dataclass(frozen=True)
class FinetuneResult:
    classes: list[str]
    labels: dict[str, int]  # training label count per class
    too_rare: dict[str, int]  # classes excluded from training
    checks: int
    evaluation: Evaluation | None  # None if there were too few labels to evaluate
    model: Path
    reused: bool = False
    task: str = DEFAULT_TASK
    audit: AuditResult | None = None  # of this model, if the task has been audited
    joined: JoinResult | None = None


@dataclass(frozen=True)
class PredictResult:
    output: Path
    layer: str
    buildings: int
    statuses: dict[str, int]
    classes: dict[str, int]
    checks: int
    unreadable: list[str]
    shifted: int = 0  # as in `TileResult`
    typical_shift: float = 0.0
    planes: str | None = None  # name of the planes layer
    suggested_area: str | None = None
    unrecognised: int = 0  # chips that show no known roof shape, or an occluded roof


@dataclass(frozen=True)
class RunResult:
    tile: TileResult
    pretrain: PretrainResult | None
    finetune: FinetuneResult
    predict: PredictResult
    report: Path

    @property
    def unreadable(self) -> list[str]:
        return self.predict.unreadable


@dataclass(frozen=True)
class StatusResult:
    workdir: Path
    tile: TileResult | None
    pretrain: PretrainResult | None
    finetune: FinetuneResult | None
    outputs: list[Path]
    next_step: str
    tasks: list[str] = field(default_factory=list)  # with a model; `finetune` describes one
    out_of_date: list[str] = field(default_factory=list)  # one message per stale item
    audit: AuditResult | None = None


@dataclass(frozen=True)
class LabelResult:
    task: str
    checks: int  # buildings that now have a check
    decisions: int  # annotations made on the page


@dataclass(frozen=True)
class ComparisonRow:
    variant: str
    share: int  # percent of the training labels
    labels: int
    seeds: int
    accuracy: float
    accuracy_spread: float  # standard deviation over seeds
    macro_f1: float
    macro_f1_spread: float


@dataclass(frozen=True)
class CompareResult:
    rows: list[ComparisonRow]
    estimated_minutes: float
    table: Path | None
    plot: Path | None
