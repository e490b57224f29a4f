#!/bin/sh
# The papers' experiments, from random weights, at a size that a laptop can run.
# Usage: benchmarks/methods.sh SCENE WORKDIR
set -eu
export ROOFCL_WORKDIR="$2"
roofcl tile "$1/ortho" "$1/buildings.gpkg" --size 48 --sample 1500 --labels roof_type

length="epochs=10"
compare() { roofcl compare --labels roof_type --weights none "$@"; }
main() {
  compare --variant none --variant "byol $length" --variant "simclr $length" \
    --variant "scatsimclr $length" "$@"
}
main --shares 1,5 --epochs 20
main --shares 25 --seeds 2 --epochs 8
compare --shares 5 --epochs 20 \
  --variant "simclr $length sampler=labels" \
  --variant "simclr $length sampler=clusters" \
  --variant "simclr $length batch-size=256" \
  --variant "simclr $length batch-size=256 sampler=labels" \
  --variant "simclr $length batch-size=256 sampler=clusters" \
  --variant "simclr $length sampler=labels finetune.sampler=labels" \
  --variant "simclr $length pretext=rotation" \
  --variant "simclr $length pretext=jigsaw" \
  --variant "scatsimclr $length finetune.freeze=true" \
  --variant "scatsimclr $length finetune.freeze=true pretext=rotation" \
  --variant "scatsimclr $length finetune.freeze=true pretext=jigsaw"
