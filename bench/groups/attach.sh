# The in-process engine on a running process, beside a launch and beside bpftrace.
# shellcheck shell=bash

peers bpftrace

n=5000000
with_warm_up=$((n + n / 20))
cd "$scratch" || exit
cp "$pairs" "$build"/targets/{patient,watchful} .

# hold KIND COUNT: starts the loop, which waits for the file "gate", and sets $held.
hold() {
	rm -f gate
	GATE=gate ./pairs "$1" "$2" 1 >held.log &
	held=$!
	until grep -q ready held.log; do sleep 0.005; done
}

release() {
	touch gate
	wait "$held"
	sed -n 's/^ns //p' held.log
}

# attached KIND SPANS...
attached() {
	hold "$1" $n
	rm -f counts.json
	"$rust_perf" --engine inproc -p "$held" --format json -o counts.json "${@:2}" 2>/dev/null &
	until grep -qs start counts.json; do sleep 0.005; done
	release
	wait $!
	[ "$(jq 'select(.type == "total").count' counts.json)" = $with_warm_up ]
}

script="usdt:./pairs:bench:plain__start { @s[tid] = nsecs; }
	usdt:./pairs:bench:plain__end / @s[tid] / { @h = hist(nsecs - @s[tid]); delete(@s[tid]);"
pair() { attached plain -b plain; }
call() { attached function -f called; }
launched_pair() { traced_ns $with_warm_up -b plain -- ./pairs plain $n 1; }
launched_call() { traced_ns $with_warm_up -f called -- ./pairs function $n 1; }
peer_pair() { reported_ns bpftrace -c "./pairs plain 200000 1" -e "$script }"; }
never_traced() { hold plain $((40 * n)) && release; }
after_detach() {
	hold plain $((40 * n))
	"$rust_perf" --engine inproc -p "$held" -b plain -d 0.01 >/dev/null
	release
}

measure pair launched_pair peer_pair call launched_call never_traced after_detach
compare "a pair / bpftrace" ns pair peer_pair 0.02
compare "a pair / a launched one" ns pair launched_pair 1.1
compare "a call with -f / a launched one" ns call launched_call 1.1
compare "a pair after the detach / never traced" ns after_detach never_traced 1.05

# ms_until PATTERN COMMAND...: from its start to the first such line of its output.
ms_until() {
	local start=$EPOCHREALTIME
	"${@:2}" 2>&1 | { grep -qm 1 "$1" && echo "$start $EPOCHREALTIME" && cat >/dev/null; } |
		awk '{ print ($2 - $1) * 1000 }'
}

./pairs plain 100000000000000 1 &
busy=$!
first_hit() { ms_until '"count":[1-9]' "$rust_perf" --engine inproc -p "$busy" -b plain -i 0.001 -d 0.01 --format json; }
peer_first_hit() { ms_until counted bpftrace -p "$busy" -e "$script"' if (!@once) { @once = 1; printf("counted\n"); exit(); } }'; }
measure first_hit peer_first_hit
kill "$busy"
wait "$busy" || true
constant fifty 50
compare "to the first counted hit / 50 ms" ms first_hit fifty 1
compare "the same / bpftrace" ms first_hit peer_first_hit 0.1

mapfile -t waiting < <(for _ in $(seq 33); do printf '%s\n' epoll read futex; done)
./patient stop busy "${waiting[@]}" >patient.log &
patient=$!
until grep -q ready patient.log; do sleep 0.005; done
longest_pause() {
	"$rust_perf" --engine inproc -p "$patient" -v -d 0.02 "$@" 2>&1 |
		awk '/paused/ { ms = $(NF - 1) / ($NF == "us" ? 1000 : 1); if (ms > most) most = ms } END { print most }'
}
probe_pause() { longest_pause -b step; }
function_pause() { longest_pause -f mix_twice; }
measure probe_pause function_pause
touch stop
wait "$patient"
constant five 5
compare "the longest pause of 100 threads, for probes / 5 ms" ms probe_pause five 1
compare "the same for a function / 5 ms" ms function_pause five 1

# One thread works, and the others wake five times a second.
rm stop
./watchful stop busy 'doze*1999' >watchful.log &
patient=$!
until grep -q ready watchful.log; do sleep 0.005; done
crowd_probe_pause() { longest_pause -b step; }
crowd_function_pause() { longest_pause -f twirl; }
measure crowd_probe_pause crowd_function_pause
touch stop
wait "$patient"
constant twenty 20
compare "the longest pause of 2,000 threads, for probes / 20 ms" ms crowd_probe_pause twenty 1
compare "the same for a function / 20 ms" ms crowd_function_pause twenty 1
