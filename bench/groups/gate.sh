# How often `cmp --runs` is wrong, on a quiet machine and beside a load that comes and goes.
# shellcheck shell=bash

trials=100
requests=$build/bench/requests

# wrong_percent AFTER RIGHT_STATUS
wrong_percent() {
	local wrong=0 status
	for _ in $(seq $trials); do
		status=0
		"$rust_perf" cmp --runs 10 -b request --fail-above 5% "$requests" "$1" >/dev/null 2>&1 || status=$?
		[[ $status == [03] ]] || { echo "bench: cmp ended with status $status" >&2 && return 1; }
		wrong=$((wrong + (status != $2)))
	done
	echo $((100 * wrong / trials))
}

report_errors() {
	wrong_percent "$requests" 0 >"$scratch/false_alarms.samples"
	wrong_percent "${requests}_slower" 3 >"$scratch/misses.samples"
	rounds=1 constant one_in_50 2
	rounds=1 constant one_in_10 10
	compare "an identical binary fails, $1 / 1 in 50" % false_alarms one_in_50 1
	compare "a 10% regression passes, $1 / 1 in 10" % misses one_in_10 1
}

report_errors quiet
while [ -d "$scratch" ]; do
	for _ in $(seq "$(nproc)"); do timeout "0.$((RANDOM % 5 + 1))" sha256sum /dev/zero & done
	wait
	sleep "0.$((RANDOM % 5))"
done &
load=$!
report_errors loaded
kill "$load"
