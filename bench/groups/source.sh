# Inlined copies, values by name, and system calls, beside bpftrace and strace.
# shellcheck shell=bash

peers bpftrace strace

n=2000000
with_warm_up=$((n + n / 20))
cd "$scratch" || exit
cp "$pairs" private

inlined_call() { traced_ns $with_warm_up -f as_copy -- "$pairs" copy $n 1; }
real_call() { traced_ns $with_warm_up -f as_function -- "$pairs" twin $n 1; }
measure inlined_call real_call
compare "an inlined call / a real one" ns inlined_call real_call 1.1

plain_call() { traced_ns $with_warm_up -f serve -- "$pairs" requests $n 1; }
by_string() {
	traced_ns $with_warm_up -f serve --by 'request->route->path' -- "$pairs" requests $n 1
	grep -q '"label":"/cart"' counts.json
}
# shellcheck disable=SC2016
peer_by_string() {
	reported_ns bpftrace -o peer.out -c './private requests 100000 1' -e '
		uprobe:./private:serve { @path[tid] = str(*(*(arg0 + 8) + 8)); @start[tid] = nsecs; }
		uretprobe:./private:serve { @ns[@path[tid]] = hist(nsecs - @start[tid]); }'
	grep -q '@ns\[/cart\]' peer.out
}
measure plain_call by_string peer_by_string
compare "--by a string behind two pointers / a plain call" ns by_string plain_call 2
compare "the same / bpftrace" ns by_string peer_by_string 0.05

# added_ns COMMAND...: what it adds to a system call, whose plain time is taken just before.
added_ns() {
	local plain traced
	plain=$(reported_ns "$pairs" syscall $n 1)
	traced=$("$@")
	awk -v traced="$traced" -v plain="$plain" 'BEGIN { print traced - plain }'
}
system_call() {
	added_ns reported_ns "$rust_perf" -b 'syscall:*' --format json -o counts.json -- "$pairs" syscall $n 1
	grep -q "\"syscall:getppid\".*\"count\":$with_warm_up," counts.json
}
peer_system_call() { added_ns reported_ns strace -f -c -o /dev/null "$pairs" syscall 50000 1; }
measure system_call peer_system_call
constant hundred 100
compare "what timing adds to a system call / 100 ns" ns system_call hundred 1
compare "the same / what strace -c adds" ns system_call peer_system_call 0.02

first_hit() {
	wall_ms "$rust_perf" -f serve --by 'request->route->path' --format json -o counts.json -- "$pairs"_heavy requests 4 1
	grep -q '"label":"/cart"' counts.json
}
[ "$(size -A "$pairs"_heavy | awk '/^\.debug/ { sum += $2 } END { print sum }')" -ge 300000000 ]
measure first_hit
constant second 1000
compare "a whole run by a field, with 300 MB of DWARF / 1 s" ms first_hit second 1
