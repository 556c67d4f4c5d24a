#!/bin/bash
# Usage: try.sh RUST_PERF untried|quick|slow      in an empty directory
# Prints what is wrong. `untried` lists each option of a --help that table.txt lacks. The other two
# run that part of the table, and end with the number of trials.
set -uo pipefail
shopt -s nullglob

here=$(dirname "$(realpath "$0")")
samples=$here/../samples
rust_perf=$1
declare -A groups baselines

# Prints "PART;SUBCOMMAND;OPTION;REST;OUTCOME" for each subcommand of each row.
trials() {
	local line part subcommands rest word subcommand
	while read -r line; do
		case $line in
		'' | '#'*) ;;
		'['*) part=${line//[][]/} ;;
		*' ; '*)
			IFS=';' read -r subcommands rest <<<"${line// ; /;}"
			for word in $subcommands; do
				for subcommand in ${groups[$word]:-$word}; do echo "$part;$subcommand;$rest"; done
			done
			;;
		*) groups[${line%% =*}]=${line#*= } ;;
		esac
	done <"$here/table.txt"
}

offered() {
	local subcommand
	for subcommand in $("$rust_perf" --help | sed -nE '1,/^$/s/^(Usage:)? +rust_perf \[?([a-z|]+).*/\2/p' | tr '|' ' '); do
		"$rust_perf" "$subcommand" --help | sed '1,/^$/d; /^Examples:/,$d' | grep '^ ' |
			grep -oE -e '--[a-z][a-z-]*' | grep -vx -e --help | sed "s/^/$subcommand /"
	done
}

make_inputs() {
	gcc -O1 -g -I"$here/../../include" -o program "$here/program.c"
	strip -o stripped program
	cp "$samples/recording-1.data" calls.data
	cp "$samples/recording-2.data" samples.data
	cp "$samples/lines-2.data" lines.data
	seq 200 >sampled.c
	cp "$samples"/latency-1.{json,txt} .
	"$rust_perf" dump --uftrace uftrace.data calls.data 2>/dev/null
	cp -r uftrace.data generic.data
	sed -i 's/ leaf$/ _ZN3app4leafIiEEvv/; s/ other$/ _ZN3app4leafIlEEvv/' generic.data/*.sym
	cp "$here/callgrind.out" .
	sed "s/^5 300/5 400/; s/^totals: 600/totals: 700/" callgrind.out >dearer.out
	[ "$1" = quick ] || make_slow_inputs
}

make_slow_inputs() {
	gcc -O1 -pg -I"$here/../../include" -o instrumented "$here/program.c"
	"$rust_perf" massif --keep --bin ./program >/dev/null
	"$rust_perf" dhat --keep --bin ./program >/dev/null
	printf '%s\n' 'extern "C" long clock(); volatile int sink; int step() { for (int i = 0; i < 99999; i++) sink = i; return 1; }' \
		'namespace app { template <int N> void spin() { while (step() && clock() < N); } } int main() { app::spin<20000>(); }' >own.cpp
	g++ -g -o own own.cpp && "$rust_perf" sample --hz 4000 -o own.data ./own >/dev/null 2>&1
	# Cargo itself answers about the project. A build is only told of.
	mkdir -p spy project/src
	printf '[package]\nname = "project"\nversion = "0.1.0"\nedition = "2021"\n' >project/Cargo.toml
	echo 'fn main() {}' >project/src/main.rs
	# shellcheck disable=SC2016
	printf '#!/bin/sh\necho "cargo $* ${CARGO_TARGET_DIR:-}" >&2\n[ "$1" = metadata ] && exec %s "$@"\nexit 1\n' \
		"$(command -v cargo)" | install /dev/stdin spy/cargo
}

# observe SUBCOMMAND ARGUMENTS OPTION: sets $result to the status, the output and the files that are left.
observe() {
	local command="$rust_perf $1 $2" files
	if [[ $3 == --as-root* ]]; then local -x SUDO_UID=65534 SUDO_GID=65534; fi
	if [[ $1 == top || $3 == --no-pager* ]]; then
		script -qec "$command" /dev/null
	else
		eval "$command"
	fi </dev/null >"$PWD.out" 2>&1
	result="status $?"$'\n'
	files=(*)
	if [ ${#files[@]} -gt 0 ]; then
		stat -c 'file %n of %u' "${files[@]}"
		[ ! -s rust_perf.data ] || { "$rust_perf" report && "$rust_perf" info; }
		rm -r "${files[@]}"
	fi >>"$PWD.out" 2>&1
	{ result+=$(<"$PWD.out"); } 2>/dev/null
	result=${result//$'\r'/}
}

# Succeeds if the outcome holds for $with and $without.
holds() {
	local LC_ALL=C pattern=${1#* } refusal=$'^status 2\nrust_perf: [^\n]+\n  [^\n]+$'
	case $1 in
	refused) [[ $with =~ $refusal && $with != *'unknown option'* && $without != 'status 2'* ]] ;;
	differs) [[ $with == 'status 0'* && $without == 'status 0'* && $with != "$without" ]] ;;
	shows*) [[ $with =~ $pattern && ! $without =~ $pattern && $with != *'unknown option'* ]] ;;
	hides*) [[ ! $with =~ $pattern && $without =~ $pattern && $with != 'status 2'* ]] ;;
	*) false ;;
	esac
}

# Trials that share a run without the option share a lane. A uprobe belongs to a file, so each lane has copies.
run_lane() {
	local subcommand option rest outcome with without key result
	cp -a inputs "lane$1" && mkdir -m 777 "lane$1/run" && cd "lane$1/run" || return
	while IFS=';' read -r _ subcommand option rest outcome; do
		key="$subcommand $rest"
		[[ $option != --as-root* && $option != --no-pager* ]] || key+=" $option"
		if [ -z "${baselines[$key]:-}" ]; then
			observe "$subcommand" "$rest" "$option"
			baselines[$key]=$result
		fi
		observe "$subcommand" "$option $rest" "$option"
		with=$result without=${baselines[$key]}
		holds "$outcome" || printf '%s\n' "FAILED: $subcommand $option $rest: $outcome" "${with:0:1500}" "WITHOUT IT: ${without:0:500}"
	done <"../../lane$1.txt"
}

run_part() {
	local lane
	mkdir inputs && (cd inputs && make_inputs "$1")
	export PATH=$PWD/inputs/spy:$PATH PAGER='sed s/^/paged:/' TERM=xterm COLUMNS=200 LINES=50 LC_ALL=C.UTF-8
	trials | awk -F ';' -v part="$1" '$1 == part {
		if (!(($2, $4) in lanes)) lanes[$2, $4] = count++ % 3
		print >("lane" lanes[$2, $4] ".txt") }'
	for lane in 0 1 2; do run_lane $lane & done
	wait
	echo "$(cat lane?.txt | wc -l) trials"
}

if [ "$2" = untried ]; then
	offered | sort -u >pairs
	trials | awk -F '[; ]' '{ print $2, $3 }' | sort -u | comm -13 - pairs
	echo "$(wc -l <pairs) pairs"
else
	run_part "$2"
fi
