"""Contrastive methods, one per module. Each computes a loss from two views."""

from roofcl.methods.base import Method
from roofcl.methods.byol import Byol
from roofcl.methods.scatsimclr import ScatSimClr
from roofcl.methods.simclr import SimClr

METHODS: dict[str, type[Method]] = {"byol": Byol, "simclr": SimClr, "scatsimclr": ScatSimClr}
