"""A job's imagery and footprints, opened once and shared between steps."""

from functools import cached_property

from roofcl.data.inputs import ImageryId, Inputs
from roofcl.scene.alignment import find_alignment
from roofcl.scene.buildings import Buildings
from roofcl.scene.imagery import (
    compute_imagery_version,
    identify_imagery,
    open_imagery,
    plan_buildings,
)
from tiles.alignment.estimation import Alignment
from tiles.cells import TilingPlan
from tiles.framing import ChipSpec
from tiles.imagery.mosaic import Mosaic


class Scene:
    """The inputs of a job, each opened lazily."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._alignment: Alignment | None = None if inputs.options.align else Alignment()

    @cached_property
    def buildings(self) -> Buildings:
        return Buildings(self.inputs.footprints, self.inputs.options)

    @cached_property
    def mosaic(self) -> Mosaic:
        return open_imagery(self.inputs, lambda: self.buildings)

    @cached_property
    def imagery(self) -> ImageryId:
        return identify_imagery(self.mosaic)

    @cached_property
    def imagery_version(self) -> str:
        return compute_imagery_version(self.mosaic)

    def get_alignment(self, scheduler: str | None) -> Alignment:
        """Return the alignment, estimated from all buildings so that shifts match in any subset."""
        if self._alignment is None:
            plan = plan_buildings(self.buildings, self.mosaic, ChipSpec(), Alignment())
            self._alignment = find_alignment(self.buildings, plan, scheduler)
        return self._alignment

    def build_plan(self, spec: ChipSpec, scheduler: str | None) -> TilingPlan:
        """Return the plan for extracting every building's chip at its aligned position."""
        return plan_buildings(self.buildings, self.mosaic, spec, self.get_alignment(scheduler))

    def refresh(self) -> None:
        """Invalidate the cached footprints if their file has changed, e.g. during a long step."""
        if self.buildings.has_changed:
            del self.buildings
