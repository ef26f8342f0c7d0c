#!/usr/bin/env bash
# Builds, checks and times the CUDA kernels, offline and within ten minutes.
#
#   benchmarks/gpu.sh [--rehearse] [STAGE...]
#
# The default is every stage below. One log and four JSON files go to $OUT, or to build/gpu. With
# --rehearse, tiny cases run on the CPU under the host harness, which tries out this script and
# measures nothing.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-build/gpu}
if [ -x .venv/bin/python ]; then python=${PYTHON:-.venv/bin/python}; else python=${PYTHON:-python3}; fi
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}

# A stage may use its own seconds and those that earlier stages left over.
stages=(build check test modules tasks memcheck racecheck tune bench race compiled threads)
declare -A seconds=([build]=90 [check]=10 [test]=60 [modules]=50 [tasks]=30 [memcheck]=25 [racecheck]=25
  [tune]=70 [bench]=10 [race]=100 [compiled]=60 [threads]=50)

target=gpu
timing=("$python" benchmarks/cuda/race.py --out "$out")
pyopinion=("$python" -m pyopinion)
modules=(-k "cuda and not native_build" tests/nn)
if [ "${1:-}" = --rehearse ]; then
  shift
  target=emulated
  timing+=(--rehearse)
  pyopinion=("$python" -m gpu_owner)
  modules=(tests/gpu_paths/test_modules.py)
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

pytest=("$python" -m pytest -q -p no:cacheprovider)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
[ $target = gpu ] || export XDG_CACHE_HOME=$scratch # a rehearsal's table is not for keeping

train_and_predict() {
  limited "${pyopinion[@]}" train "$@" --device cuda --epochs 1 --out "$scratch/$1" &&
    limited "${pyopinion[@]}" predict "$scratch/$1" --device cuda --explain <<<"We loved it. Critics called it a terrible mistake."
}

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
    check) limited "${pyopinion[@]}" check | tee "$scratch/check" && grep -q "^cuda " "$scratch/check" ;;
    test)
      [ $target != gpu ] || "$python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU")' || return
      limited "${pytest[@]}" tests/cuda -k "$target or test_build" ;;
    modules) limited "${pytest[@]}" "${modules[@]}" ;;
    tasks)
      "$python" benchmarks/cuda/span_sample.py >"$scratch/spans.jsonl" &&
        train_and_predict spans "$scratch/spans.jsonl" --hidden 16 &&
        head -n 32 pyopinion/ratings/sample.csv >"$scratch/ratings.csv" &&
        train_and_predict ratings "$scratch/ratings.csv" ;;
    # The table stays in the user's cache, where later stages find it; its copy is the one to ship.
    tune) limited "${pyopinion[@]}" tune --copy "$out/table.json" ;;
    bench) limited "${pyopinion[@]}" bench --quick --device cuda ;;
    memcheck | racecheck) sanitize "$1" ;;
    *) rm -f "$out/$1.json"; limited "${timing[@]}" "$1" ;;
  esac
}

mkdir -p "$out"
: >"$out/gpu.log"
outcomes=() status=0
for stage in "${stages[@]}"; do
  [ -z "$deadline" ] || deadline=$((deadline + seconds[$stage]))
  echo "== $stage"
  started=$SECONDS
  run "$stage" >"$scratch/log" 2>&1
  case $? in
    0) outcome=passed ;;
    124 | 137) outcome="OUT OF TIME (run alone, it has no limit)" status=1 ;;
    *) outcome=FAILED status=1 ;;
  esac
  { echo "== $stage"; cat "$scratch/log"; } >>"$out/gpu.log"
  [ "$outcome" = passed ] || tail -n 15 "$scratch/log"
  outcomes+=("$(printf '%-11s%4d s  %s' "$stage" $((SECONDS - started)) "$outcome")")
done

echo
"${timing[@]}" table || status=1
printf '%s\n' "" "${outcomes[@]}" "The log and JSON are in $out"
exit $status
