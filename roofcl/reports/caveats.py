"""Warnings that accompany a model's scores, in the terminal and in the report."""

from collections.abc import Iterator

from roofcl.results import FinetuneResult

_MIN_VALIDATION_COUNT = 5
_AUDIT_HINT = "An audit in `roofcl label`"


def generate_caveats(result: FinetuneResult) -> Iterator[str]:
    if result.too_rare:
        rare = ", ".join(f"{name} ({count})" for name, count in result.too_rare.items())
        yield (
            f"Excluded from training, too few labels: {rare}. Label more, or merge them with "
            "--classes."
        )
    scores = result.evaluation
    if scores is None:
        if not result.audit:
            yield f"No accuracy was measured on this imagery. {_AUDIT_HINT} gives an estimate."
        return
    undersampled = [
        f"{score.name} ({result.labels[score.name]} labels, {score.scored} held out)"
        for score in scores.classes
        if score.scored < _MIN_VALIDATION_COUNT
    ]
    if undersampled:
        yield f"Too few labels to score reliably: {', '.join(undersampled)}."
    if scores.biased:
        yield (
            f"These scores are biased: labels from {result.task}_checked oversample hard "
            f"cases. {'The audit' if result.audit else _AUDIT_HINT} gives an unbiased "
            "estimate."
        )
