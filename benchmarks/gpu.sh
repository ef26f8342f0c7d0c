#!/usr/bin/env bash
# Builds, checks and times the CUDA kernels, offline and within eight minutes.
#
#   benchmarks/gpu.sh [--rehearse] [STAGE...]
#
# The stages are build, test, memcheck, racecheck, race, thresholds and compiled; the default is all.
# Logs and JSON go to $OUT, or to build/gpu. With --rehearse, tiny cases run on the CPU under the
# host harness, which tries out this script and measures nothing.
set -u
cd "$(dirname "$0")/.."
out=${OUT:-build/gpu}
if [ -x .venv/bin/python ]; then python=${PYTHON:-.venv/bin/python}; else python=${PYTHON:-python3}; fi
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

# A stage may use its own seconds and those that earlier stages left over.
stages=(build test memcheck racecheck race thresholds compiled)
declare -A seconds=([build]=70 [test]=70 [memcheck]=35 [racecheck]=35 [race]=140 [thresholds]=35 [compiled]=80)

target=gpu
timing=("$python" benchmarks/cuda/race.py --out "$out")
if [ "${1:-}" = --rehearse ]; then
  shift
  target=emulated
  timing+=(--rehearse)
  PYTHONPATH+=:$PWD/tests
fi
for stage in "$@"; do
  [ -n "${seconds[$stage]:-}" ] || { echo "$stage is not one of: ${stages[*]}" >&2; exit 2; }
done

# Only a whole run on a GPU keeps to the clock.
deadline=
if [ $# -gt 0 ]; then stages=("$@"); elif [ $target = gpu ]; then deadline=0; fi

limited() {
  if [ -z "$deadline" ]; then "$@"; else timeout --kill-after 3 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@"; fi
}

# Without tests/conftest.py, which needs hypothesis.
pytest=("$python" -m pytest -q --confcutdir tests/cuda)

sanitize() {
  local tool=(compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no --kernel-name kns=pyopinion)
  [ $target = gpu ] || tool=()
  # Torch's caching allocator would hide overruns.
  limited env PYTORCH_NO_CUDA_MEMORY_CACHING=1 "${tool[@]}" "${pytest[@]}" tests/cuda/test_kernels.py \
    -k "$target and (every_form and gru or every_instantiation and lstm and (128 or 77))"
}

run() {
  case $1 in
    build) limited "$python" setup.py build_ext --inplace ;;
    test)
      [ $target != gpu ] || "$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU")' || return
      limited "${pytest[@]}" tests/cuda -k "$target or test_build" ;;
    memcheck | racecheck) sanitize "$1" ;;
    *) rm -f "$out/$1.json"; limited "${timing[@]}" "$1" ;;
  esac
}

mkdir -p "$out"
outcomes=() status=0
for stage in "${stages[@]}"; do
  [ -z "$deadline" ] || deadline=$((deadline + seconds[$stage]))
  echo "== $stage"
  started=$SECONDS
  run "$stage" >"$out/$stage.log" 2>&1
  case $? in
    0) outcome=passed ;;
    124 | 137) outcome="OUT OF TIME (run alone, it has no limit)" status=1 ;;
    *) outcome=FAILED status=1 ;;
  esac
  [ "$outcome" = passed ] || tail -n 15 "$out/$stage.log"
  outcomes+=("$(printf '%-11s%4d s  %s' "$stage" $((SECONDS - started)) "$outcome")")
done

echo
"${timing[@]}" table || status=1
printf '%s\n' "" "${outcomes[@]}" "Logs and JSON are in $out"
exit $status
