#!/usr/bin/env bats
# Programs that check, drop or share their memory, and a rust_perf that does not run.

load ../trace_helpers

@test "code that the program checks is left alone, as a gap" {
	record_unharmed "$TARGETS/checked"
	expect_equal "$(figure outside .calls) $(figure inside .calls)" "10 "
	expect_equal "$(info .gap_count)" 1
	needs_root
	for ENGINE in inproc kernel; do
		expect_unharmed trace -b in,out -f '^(in|out)side$' -- "$TARGETS/checked"
		expect_counts "fn:outside=10 checked:out=10"
		expect_gaps "checked checked:in|checked fn:inside"
	done
}

# bats test_tags=tools
@test "no function of a stripped file that checks its code is changed" {
	gcc -O2 -s -rdynamic -I"$ROOT/include" -o stripped "$ROOT/tests/targets/checked.c"
	run -1 "$RUST_PERF" -f outside -- ./stripped
	expect_contains "$output" 'cannot time "outside" safely: the program checks'
}

@test "no new process waits for a stopped rust_perf, and each is a gap" {
	mkfifo fifo
	start log "$RUST_PERF" --engine inproc --format json -o out.json -b work -- sh -c '
		"$0" plain; kill -STOP $PPID
		for _ in 1 2 3 4 5 6 7 8 9 10; do "$0" plain; done
		echo over; read -r _ <fifo' "$TARGETS/awkward"
	PATIENCE_SECONDS=10 eventually grep -q over log
	kill -CONT "$PID"
	echo >fifo
	wait "$PID"
	expect_totals count=100
	expect_equal "$(of gap 'map(.pid) | unique | length')" 10
}

# bats test_tags=tools
@test "a new process waits for a rust_perf that is only busy" {
	gcc -shared -fPIC -include sys/syscall.h -include unistd.h -o slow.so -xc - <<<'int accept4(int fd, void *a, void *b, int flags) {
		static int count; if (++count == 3) usleep(3300000); return syscall(SYS_accept4, fd, a, b, flags); }'
	RUN_AS=(env LD_PRELOAD="$PWD/slow.so")
	ENGINE=inproc trace -b work -- sh -c '"$0" plain; "$0" plain' "$TARGETS/awkward"
	expect_totals count=200
	expect_gaps ""
}

@test "code that the program drops from memory is still timed, or else a gap" {
	ENGINE=inproc
	for way in madvise syscall; do
		expect_unharmed trace -b work -f step -- "$TARGETS/dropper" $way
		expect_counts "fn:step=20 dropper:work=20"
		expect_gaps ""
		record_unharmed "$TARGETS/dropper" $way
		expect_equal "$(figure step .calls)" 20
	done
	expect_unharmed trace -b work -- "$TARGETS/dropper" inline
	expect_counts dropper:work=10
	expect_contains "$(of gap 'map(.reason)')" "dropped patched code"
}

@test "a program may drop any one page of its patched code" {
	for function in cramped straddling; do
		ENGINE=inproc expect_unharmed trace -f $function -- "$TARGETS/dropper" each_page
	done
	record_unharmed "$TARGETS/dropper" each_page
}

# by_process SPAN: the parent's count, and then those of its children.
by_process() {
	totals "map(select(.span == \"$1\" and .count > 0)) | sort_by(.[\"label\"] != \"$(tail -n 1 pid)\") | map(.count) | join(\" \")"
}

@test "a child that shares its parent's memory has its own pid and its own spans" {
	ENGINE=inproc
	for way in vfork clone; do
		expect_unharmed trace -b work,outer -f step --by pid -- "$TARGETS/spawner" $way 2>log
		grep -x '[0-9]*' log >pid
		expect_equal "$(by_process spawner:work), $(by_process fn:step), $(by_process spawner:outer)" "30 5 5 5, 30 5 5 5, 1"
		expect_totals "count=91 abandoned=3"
		record_unharmed "$TARGETS/spawner" $way
		expect_equal "$("$RUST_PERF" dump --chrome | jq -c '[.traceEvents[] | select(.name == "step" and .ph != "E")] |
			group_by(.pid) | map(length) | sort')" "[5,5,5,30]"
	done
	expect_unharmed trace -f dup2 --by pid -- "$TARGETS/spawner" spawn 2>log
	grep -x '[0-9]*' log >pid
	expect_equal "$(by_process fn:dup2)" "1 1 1 1"
}

@test "a child that runs beside its parent in the same memory is a gap" {
	ENGINE=inproc expect_unharmed trace -b work,outer -- "$TARGETS/spawner" concurrent
	expect_totals count=31
	expect_contains "$(of gap 'map(.reason)')" CLONE_VM
	record_unharmed "$TARGETS/spawner" concurrent
	expect_equal "$(figure step .calls) $(info .gap_count)" "30 1"
	ENGINE=inproc expect_unharmed trace -b work,outer -- "$TARGETS/spawner_static" concurrent
	expect_totals count=31
	expect_contains "$(of gap 'map(.reason)')" CLONE_VM
}

# bats test_tags=tools
@test "a program that redirects an import of its own keeps that, and its patches, past a dlopen" {
	gcc -O1 -fno-plt -Wl,-z,norelro -xc -o mocking - <<-'EOF'
		#include <dlfcn.h>
		#include <stdio.h>
		#include <sys/prctl.h>
		extern void *_DYNAMIC[], *__data_start[];
		static int mock(void) { return 42; }
		__attribute__((noipa)) int work(void) { return prctl(PR_GET_DUMPABLE); }
		int main(void) {
			void *volatile real = prctl;
			for (void **slot = _DYNAMIC; slot < __data_start; slot++)
				if (*slot == real) *slot = mock;
			for (int i = 0; i < 2; i++, dlopen("libm.so.6", RTLD_NOW)) printf("%d\n", work());
		}
	EOF
	expect_equal "$(./mocking | xargs)" "42 42"
	ENGINE=inproc expect_unharmed trace -f work -- ./mocking
	expect_totals count=2
}
