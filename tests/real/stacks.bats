#!/usr/bin/env bats
# Stacks of musl, of panic=abort and of node, beside gdb and perf; and machines that are short of room.

load ../trace_helpers

@test "code with .debug_frame has gdb's stacks, and so it has with no table at all" {
	cc -O2 -g -fno-asynchronous-unwind-tables -o full "$ROOT/tests/targets/tableless.c"
	objcopy --strip-debug full tableless
	own='main|to_the_end|in_thread|in_handler|use_libc'
	gdb -q -batch -ex 'handle SIGUSR1 nostop' -ex 'break *use_libc' -ex run -ex bt -ex c -ex bt -ex c -ex bt ./full |
		sed -nE "s/^#([0-9]+) .*\<($own) \(.*/\1 \2/p" |
		awk '$1 == 0 && NR > 1 { print stack; stack = "" } { stack = $2 " " stack } END { print stack }' | sort >theirs
	expect_equal "$(wc -l <theirs)" 3
	for program in full tableless; do
		"$RUST_PERF" sample --hz 4999 ./$program
		expect_equal "$("$RUST_PERF" dump --flame-graph | grep use_libc |
			awk -F '[; ]' -v own="^($own)\$" '{ for (i = 1; i < NF; i++) if ($i ~ own) printf "%s ", $i; print "" }' | sort -u)" "$(cat theirs)"
	done
}

@test "a static musl program has whole stacks, and stripped its functions go by their starts" {
	sed 's/+ 25;/+ 250;/' "$ROOT/tests/targets/tableless.c" >longer.c
	musl-gcc -O2 -static -fno-asynchronous-unwind-tables -o full longer.c
	strip -o stripped full
	"$RUST_PERF" sample ./full
	"$RUST_PERF" dump --flame-graph | grep use_libc >stacks
	expect_equal "$(grep -cvE '(clone;start;in_thread|stage2;main;to_the_end|stage2;main;raise;.*;in_handler);use_libc' stacks)" 0
	"$RUST_PERF" sample ./stripped
	expect_equal "$(info '.samples > 300 and .cut_stacks < .samples / 50')" true
	for function in use_libc in_thread printf_core; do
		expect_equal "$(figure "stripped+0x$(nm full | sed -n "s/^0*\(.*\) t $function$/\1/p")" '.total_percent > 10')" true
	done
}

@test "the zeros that mold puts between functions are part of none" {
	musl-gcc -O2 -static -fno-asynchronous-unwind-tables -fuse-ld=mold -Wl,--no-dynamic-linker -o full "$ROOT/tests/targets/tableless.c"
	strip -o stripped full
	"$RUST_PERF" sample --hz 8000 ./stripped
	expect_equal "$("$RUST_PERF" dump --flame-graph | awk '{ all += $NF } /^.cut short/ { cut += $NF } END { print (cut < all / 20) }')" 1
	"$RUST_PERF" report --format json | jq -r .name | sed -n 's/^stripped+0x//p' | sort >starts
	[ "$(wc -l <starts)" -gt 5 ]
	expect_equal "$(nm full | sed 's/^0*//; s/ .*//' | sort | comm -13 - starts)" ""
}

@test "a Rust program that aborts on a panic has whole stacks" {
	cat >aborts.rs <<-'END'
		#[inline(never)]
		fn spin() { for step in 0..100_000_000u64 { std::hint::black_box(step); } }
		fn main() { spin(); std::hint::black_box(0); }
	END
	rustc -O -C panic=abort aborts.rs
	"$RUST_PERF" sample ./aborts
	expect_equal "$("$RUST_PERF" dump --flame-graph | grep aborts::spin | cut -d ';' -f 1 | sort -u)" _start
}

@test "node's hottest function is the one that perf finds, and its stacks are whole" {
	cat >fib.js <<-'END'
		function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
		require("fs").writeFileSync("pid", `${process.pid}`);
		fib(38);
	END
	"$RUST_PERF" sample -- perf record -qNe cpu-clock:u -o perf.data node --perf-basic-prof fib.js
	theirs=$(perf report --stdio --sort sym -F overhead,sym 2>/dev/null | sort -gr | sed -n 's/^ .*% *\[\.\] //p' | head -n 1 | sed 's/ *$//')
	rm "/tmp/perf-$(cat pid).map"
	expect_contains "$theirs" fib
	expect_equal "$("$RUST_PERF" report --sort self --format json | jq -rs 'map(select(.name != "[kernel]"))[0].name')" "$theirs"
	"$RUST_PERF" dump --flame-graph | grep -F "$theirs" >stacks
	expect_equal "$(awk '{ all += $NF } /^_start;.*node::Start/ { whole += $NF } END { print (whole > 0.95 * all) }' stacks)" 1
}

@test "a container's perf map names a slow call's stack, -f says why it cannot, and a stranger's map is not read" {
	needs_root
	cc -I "$ROOT/include" -o jit "$ROOT/tests/targets/jit.c"
	private_copy jit
	start target.log unshare --mount --pid --kill-child sh -c 'mount -t tmpfs none /tmp && exec "./$0" serve' "$NAME"
	eventually pgrep -x "$NAME" >pid
	map=/proc/$(cat pid)/root/tmp/perf-1.map
	eventually test -s "$map"
	attach out.json -p "$(cat pid)" -b call --slow 1ms -i 0.1
	eventually grep -q '"slow"' out.json
	interrupt "$TRACER"
	expect_equal "$(of slow '.[0] | [.stack[:3], .is_stack_cut]')" '[["called_back","first name","main"],false]'
	expect_error 1 "only the perf map of process $(cat pid) has it" -p "$(cat pid)" -f 'first name'
	chown 65534 "$map"
	expect_error 1 "no function matches" -p "$(cat pid)" -f 'first name'
	mv "$map" "$map.of-root"
	chown 0 "$map.of-root"
	ln -s perf-1.map.of-root "$map"
	expect_error 1 "no function matches" -p "$(cat pid)" -f 'first name'
}

@test "threads that no descriptor is left for are a gap, and the others keep their names" {
	start target.log python3 -c 'import threading, time
for _ in range(99): threading.Thread(target=time.sleep, args=[60]).start()
print("ready", flush=True)
while True: pass'
	eventually grep -q ready target.log
	prlimit --nofile=$((150 + 10 * $(nproc))) "$RUST_PERF" sample -p "$PID" -d 0.3
	[[ $("$RUST_PERF" info) =~ cannot\ sample\ [0-9]+\ of\ the\ 100\ threads.*limit\ on\ open\ files ]]
	expect_contains "$("$RUST_PERF" dump --flame-graph)" _PyEval_EvalFrameDefault
}

@test "a machine with many possible CPUs, and holes among those online, is sampled on each that is" {
	needs_root
	cp "$RUST_PERF" "$TARGETS/sampled" .
	last=$(($(nproc) - 1))
	echo 0-1023 >possible
	echo "0,$last" >online
	unshare --mount sh -c 'mount --bind possible /sys/devices/system/cpu/possible &&
		mount --bind online /sys/devices/system/cpu/online && exec "$@"' - \
		prlimit --memlock=8388608 taskset -c 0 "${NOBODY[@]}" ./rust_perf sample taskset -c $last ./sampled child
	expect_equal "$(figure in_child '.total_percent > 50')" true
}
