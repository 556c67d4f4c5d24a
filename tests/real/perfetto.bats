#!/usr/bin/env bats
# Timelines, as Perfetto's own trace processor nests them.

load ../trace_helpers

# Gives "NUMBER TID DEPTH NAME" for every slice of a thread, and a line for each fault that the import has met.
QUERY="select line from (
	select tid, ts, depth, printf('NUMBER %d %d %s', tid, depth, slice.name) as line
	from slice join thread_track on thread_track.id = track_id join thread using (utid)
	union all select 0, 0, 0, 'NUMBER ' || name from stats where severity != 'info' and value > 0
	union all select 0, 0, 0, 'NUMBER unended ' || name from slice where dur < 0
) order by tid, ts, depth"

# The same lines from a replay. A call that ends elsewhere is drawn there, and not here.
nesting() {
	awk -v number="$1" '
		NR == 1 || /began elsewhere/ { next }
		{ tid = $0; sub(/^[^[]*\[ */, "", tid); tid += 0; sub(/^[^|]*\| */, "") }
		/^}/ { is_elsewhere[open[tid]] = /: ends elsewhere/; open[tid] = parent[open[tid]]; next }
		{ tids[++count] = tid; parent[count] = open[tid] }
		/{$/ { open[tid] = count }
		{ sub(/\(\)( {|;)$/, ""); gsub(/^\/\* | \*\/$/, ""); names[count] = $0 }
		END { for (i = 1; i <= count; i++) {
			depth[i] = parent[i] ? depth[parent[i]] + !is_elsewhere[parent[i]] : 0
			if (!is_elsewhere[i]) print number, tids[i], depth[i], names[i]
		} }' | sort -s -n -k 2,2
}

# add VIEW_ARGUMENTS...: a timeline for the next check.
add() {
	local number=$((${#TIMELINES[@]} / 2))
	"$RUST_PERF" dump --chrome -o "$number.json" "$@"
	"$RUST_PERF" replay "$@" | nesting $number >>ours
	grep -q "^$number " ours
	TIMELINES+=("$number.json" "${QUERY//NUMBER/$number}")
}

@test "Perfetto nests calls, samples and tasks as replay does, also where times are equal" {
	TIMELINES=()
	add "$ROOT/tests/samples/recording-1.data"
	add "$ROOT/tests/samples/recording-2.data"
	add "$ROOT/tests/samples/spans-1.data"
	for scene in "threads 3" family jumps coroutines crashes; do
		read -ra words <<<"$scene"
		"$RUST_PERF" record "$CALLS" "${words[@]}" >log || [ "$scene" = crashes ]
		add
	done
	"$RUST_PERF" record "$CALLS" deep 600
	add -D 512
	"$RUST_PERF" dump --chrome 2>log | cmp - "${TIMELINES[-2]}"
	grep -q "nests 512 levels" log
	# A coarse clock: most calls take no time, or begin and end with their neighbours.
	"$RUST_PERF" record "$CALLS" numbers 12
	"$RUST_PERF" dump --uftrace coarse
	add --tsc-hz 3e10 coarse
	add --tsc-hz 1e12 coarse
	"$BUILD/cargo/release/measureme_oracle" write rustc
	add rustc.mm_profdata
	"$RUST_PERF" sample --wall --hz 5000 "$TARGETS/sampled" family >log
	add
	add -t 2ms -D 6
	"$RUST_PERF" record -b '*' -b resumed "$BUILD/cargo/release/futures"
	add
	node "$ROOT/tests/real/perfetto.js" "$BUILD/perfetto" "${TIMELINES[@]}" >theirs 2>log || fail "$(tail log)"
	diff ours theirs >differences || fail "$(head -n 40 differences)"
}
