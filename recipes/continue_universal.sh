#!/usr/bin/env bash
# Goes on with universal.toml from the shipped weights: continue_universal.sh DATA RUN [train's options]
# On a GPU, add --minutes, and --set data.pixels_per_batch=1300000 for 16 clips in each step.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
steps_taken=118164

# Each step would otherwise map and unmap its large arrays anew.
export MALLOC_MMAP_THRESHOLD_=2000000000 MALLOC_TRIM_THRESHOLD_=4000000000
export PYTHONPATH="$here/../sdk:$here/../calibration:$here/../train:$here/../export"
exec python3 -m underglass train --config "$here/universal.toml" --data-root "$1" -o "$2" \
    --init universal --set "training.first_step=$steps_taken" "${@:3}"
