#!/usr/bin/env bats
# Bad input gets its cause, a remedy, and the right status.

load ../helpers

@test "wrong usage gives status 2" {
	expect_error 2 "no target"
	expect_error 2 "no span" -n x
	expect_error 2 "more than one target" -n x -p 1 -b a
	expect_error 2 "out of range" -n x -b a -i 0
	expect_error 2 "not a time in seconds" -n x -b a -d abc
	expect_error 2 "not a time in seconds" -n x -b a -i -1
	expect_error 2 "not a time in seconds" -n x -b a -i nan
	expect_error 2 "not a valid number" -p 12x -b a
	expect_error 2 "needs a value" -n x -b
	expect_error 2 "did you mean --matrix" -n x -b a --matrx
	expect_error 2 'did you mean "list"' lsit
	expect_error 2 "put -- before" -b a ./program
	expect_error 2 "text|json|csv" -n x -b a --format xml
	expect_error 2 "go together" -n x --start a
	expect_error 2 "cannot split" -n x -b a --by arg12
	expect_error 2 "expected one of" -n x -b a --where 'arg0 ~ 3'
}

@test "a missing process or command is named" {
	expect_error 1 "no such process" -p 2147483647 -b add
	expect_error 1 "no such process" -n "nobody-has-this-name-$$" -b add
	expect_error 1 "No such file" -b add -- ./missing
	touch plain
	expect_error 1 "chmod +x" -b add -- ./plain
}

# bats test_tags=x86
@test "a file that is no whole ELF program is refused" {
	echo text >text
	mkfifo fifo
	head -c 5000 "$WORKLOAD" >cut-off
	expect_error 1 "not an ELF file" -n ./text -b add
	expect_error 1 "not an ELF file" list ./fifo
	expect_error 1 "a directory" list .
	expect_error 1 "truncated" -n ./cut-off -b add
	expect_error 1 "object or core file" list "$TARGETS/operand_forms.o"
}

@test "a program with no probes is not launched" {
	expect_error 1 "no probes" -b add -- touch launched
	[ ! -e launched ]
}

@test "a script that never starts a program with probes fails when it ends" {
	expect_error 1 "no probes" -b add -- sh -c true
}

# bats test_tags=tools
@test "dropped notes come with a hint about the linker" {
	objcopy --remove-section .note.stapsdt "$TARGETS/names" stripped
	expect_error 1 "the linker" list ./stripped
}

@test "an unknown span gets the nearest name" {
	expect_error 1 'did you mean "add"?' -b ad -- "$BUILD/examples/test1"
	expect_error 1 'did you mean "test1:add"?' -b test2:add -- "$BUILD/examples/test1"
	expect_error 1 'no span "nothing"' -b add,nothing -- "$BUILD/examples/test1"
}

@test "half a pair, or only a semaphore, is no span" {
	expect_error 1 "add PROBE(one, endless__end)" -b endless -- "$TARGETS/names"
	expect_error 1 "has no start probe" -b startless -- "$TARGETS/names"
	expect_error 1 "no such probe" -b siteless -- "$TARGETS/names"
	expect_error 1 "no such probe" --start siteless__start --end closed -- "$TARGETS/names"
}

@test "an argument that the probes lack is refused" {
	expect_error 1 "w:work__start has no arg3" -b work --by arg3 -- "$WORKLOAD"
	expect_error 1 "w:work__end has no arg2" -b work --key arg2 -- "$WORKLOAD"
	expect_error 1 "has no label" -b work --by label -- "$WORKLOAD"
}

@test "the kernel engine says which privileges it needs" {
	cp "$RUST_PERF" "$WORKLOAD" .
	RUN_AS=(unprivileged)
	RUST_PERF=./rust_perf expect_error 1 "CAP_BPF and CAP_PERFMON" --engine kernel -n ./workload -b work
}

@test "a kernel without BTF is named as the cause" {
	needs_root
	RUN_AS=(unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/btf && exec "$@"' -)
	expect_error 1 "no BTF" --engine kernel -b work -- "$WORKLOAD" calls 1
}

# damaged_copy OLD NEW: a rust_perf in whose BPF object that text is changed.
damaged_copy() {
	LC_ALL=C sed "s|$1|$2|g" "$RUST_PERF" >damaged
	chmod +x damaged
	RUST_PERF=./damaged
}

@test "a program that the verifier refuses is named, with the verifier's reason" {
	needs_root
	damaged_copy "Dual MIT/GPL" "Unacceptable"
	expect_error 1 "from non-GPL compatible program" --engine kernel -b work -- "$WORKLOAD" calls 1
	expect_contains "$stderr" "prog '"
	[[ $stderr != *6.1* ]]
}

@test "doctor loads the programs that plain timing does not" {
	needs_root
	damaged_copy tp_btf/sched_switch tp_btf/sched_swatch
	ENGINE=kernel trace -b work -- "$WORKLOAD" calls 3
	expect_totals count=3
	run -0 "$RUST_PERF" doctor
	expect_contains "$output" "(kernel): does not work here"
	expect_contains "$output" on_switch
}

# bats test_tags=tools
@test "check-tools names each tool that fails and each library that is too old, and no other" {
	printf '#!/bin/sh\necho "WARNING: bpftool not found for kernel 5.15" >&2\nexit 2\n' >bpftool
	chmod +x bpftool
	sed 's/^Version:.*/Version: 0.5.0/' "$(pkg-config --variable pcfiledir libbpf)/libbpf.pc" >libbpf.pc
	PKG_CONFIG_PATH=$SCRATCH run -2 make -s -C "$ROOT" check-tools BPFTOOL="$SCRATCH/bpftool"
	expect_equal "$(grep -c '^  ' <<<"$output")" 2
	expect_contains "$output" "bpftool not found for kernel 5.15"
	expect_contains "$output" "libbpf 1.1 or later"
	PATH=$SCRATCH:$PATH make -s -C "$ROOT" check-tools
}

@test "a full disk and a closed pipe are failures, not signals" {
	expect_error 1 "No space left" -b work -o /dev/full -- "$WORKLOAD" calls 1
	run bash -c '"$0" -b work -i 0.01 -d 1 -- "$1" pause | head -n 1; echo "status ${PIPESTATUS[0]}"' \
		"$RUST_PERF" "$WORKLOAD"
	expect_contains "$output" "Broken pipe"
	expect_contains "$output" "status 1"
}

@test "a run that fails to start leaves the output file as it was" {
	echo precious >kept
	expect_error 1 "no span" -b nothing -o kept -- "$WORKLOAD"
	expect_error 1 "no span" -b nothing -o new -- "$WORKLOAD"
	expect_equal "$(cat kept) $(ls)" "precious kept"
}

@test "an output that is an input, under any name, is refused before anything is cut" {
	cp "$ROOT"/tests/samples/{latency-1.json,latency-1.csv,recording-1.data} .
	"$RUST_PERF" dump --uftrace directory recording-1.data 2>/dev/null
	printf 'events: Ir\nfn=f\n1 5\ntotals: 5\n' >profile
	ln -s latency-1.json symlink
	ln recording-1.data link
	before=$(find . -type f -exec cksum {} +)
	while read -ra words; do
		expect_error 1 "would destroy an input" "${words[@]}" <latency-1.csv
	done <<-END
		matrix latency-1.csv latency-1.json -o symlink
		matrix - -o latency-1.csv
		html symlink -o ./latency-1.json
		cmp latency-1.csv latency-1.json -o symlink
		cmp latency-1.csv latency-1.json --html latency-1.csv
		report recording-1.data -o link
		replay link -o recording-1.data
		graph link -o link
		info link -o link
		dump --chrome link -o link
		dump --svg profile -o profile
		report directory -o directory/task.txt
		callgrind --input profile -o profile
	END
	expect_error 2 "one file" cmp latency-1.csv latency-1.json -o new --html ./new
	expect_equal "$(find . -type f -exec cksum {} +)" "$before"
}

@test "an output that is the target, its library, its script or its input is refused" {
	cp "$WORKLOAD" "$TARGETS/libtarget.so" .
	cp workload data.old
	printf '#!/bin/sh\n./workload calls 1\n' >script
	chmod +x script
	echo precious >input
	before=$(cksum ./*)
	while read -ra words; do
		expect_error 1 "would destroy" "${words[@]}" </dev/null
	done <<-END
		-b work -o workload -- ./workload calls 1
		-b work --html workload -- ./script
		-b work -o libtarget.so -- ./workload load 1 1 ./libtarget.so
		-b work -o script -- ./script
		-b work -o input -- ./workload texts input
		record -b work -o workload ./workload calls 1
		record -b work -o script ./script
		record -b work -o data ./data.old calls 1
	END
	expect_error 2 "one file" -b work -o both --html ./both -- ./workload calls 1
	expect_equal "$(cksum ./*)" "$before"
}

@test "root does not write through a symlink that another user made" {
	needs_root
	mkdir real
	echo precious >real/file
	"${NOBODY[@]}" ln -s real/file file
	"${NOBODY[@]}" ln -s real directory
	expect_error 1 "another user" -b work -o file -- "$WORKLOAD" calls 1
	expect_error 1 "another user" -b work -o directory/file -- "$WORKLOAD" calls 1
	expect_equal "$(cat real/file)" precious
}
