"""The settings that the shipped model is built with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingStage:
    sample_count: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class Recipe:
    roof_count: int = 120_000
    shard_size: int = 5_000  # roofs that are rendered, or labelled by the teacher, between saves
    teacher: TrainingStage = TrainingStage(14_400, 24, 1e-3)
    teacher_labelled_count: int = 25_000
    student: TrainingStage = TrainingStage(1_440_000, 128, 3.5e-3)
    seed: int = 2_000_003  # avoids repeating the roofs that a user's run renders
