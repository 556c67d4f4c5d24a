#!/usr/bin/env bats
# The Rust crate in every kind of build.

ENGINE=kernel
load ../helpers

EVERY_SPAN="guards:halve=3 guards:moved=1000 guards:nine[nine]=1 guards:panics=1 guards:plain=1 library:generic=2 machine:loop[A]=2 machine:loop[B]=1"

# build PROFILE CARGO_ARGUMENTS...: sets $OUT. Each test has its own flags, and so its own directory.
build() {
	OUT=$BUILD/cargo-crate/$BATS_TEST_NUMBER/${1/dev/debug}
	cargo build --quiet --locked --workspace --profile "$@" --target-dir "${OUT%/*}" \
		--manifest-path "$ROOT/tests/real/rust/Cargo.toml"
}

check_build() {
	build "$@"
	for ENGINE in inproc kernel; do
		expect_equal "$(trace -b '*' --by label -- "$OUT/guards")" "evaluated 3, size 16"
		expect_counts "$EVERY_SPAN"
		expect_totals count=1011
		trace -b library:call --by label --lib "$OUT/libguards_library.so" -- \
			"$WORKLOAD" load 2 5 "$OUT/libguards_library.so"
		expect_counts "library:call[from C]=10"
	done
}

@test "guards work in a debug build" {
	check_build dev
}

@test "guards work with fat LTO" {
	CARGO_PROFILE_RELEASE_LTO=fat check_build release
}

@test "guards work with panic=abort" {
	CARGO_PROFILE_RELEASE_PANIC=abort check_build release
}

@test "guards work with each linker" {
	for linker in bfd gold lld mold; do
		RUSTFLAGS="-C link-arg=-fuse-ld=$linker" check_build release
	done
}

@test "arguments arrive, and lazy ones are evaluated only while traced" {
	build release
	expect_equal "$("$OUT/guards")" "evaluated 0, size 16"
	for ENGINE in inproc kernel; do
		expect_equal "$(trace -b lazy,event --by arg0 -- "$OUT/guards")" "evaluated 2, size 16"
		expect_counts "guards:lazy[4]=1 guards:event[1]=1"
		trace -b twelve --by arg11 -- "$OUT/guards"
		expect_counts "guards:twelve[12]=1"
		trace -b plain --by end:arg3 -- "$OUT/guards"
		expect_counts "guards:plain[7]=1"
	done
}

@test "a guard made before the attach ends as unmatched" {
	build release
	start_gated "$OUT/guards"
	attach out.json -p "$PID" -b moved
	touch gate
	wait "$TRACER"
	expect_totals "count=1000 unmatched=1"
}

@test "without the enabled feature a guard has no size, and the binary no trace of the probes" {
	build release --no-default-features
	expect_equal "$("$OUT/guards")" "evaluated 0, size 0"
	expect_equal "$(grep -c -a -e stapsdt -e rust_perf -e moved__start "$OUT/guards")" 0
}

@test "the crate's examples in its documentation pass, with and without the enabled feature" {
	for features in --all-features "--no-default-features --features=macros"; do
		read -ra flags <<<"$features"
		run -0 cargo test --quiet --locked --doc "${flags[@]}" --manifest-path "$ROOT/rust/Cargo.toml" \
			--target-dir "$BUILD/cargo"
		expect_contains "$output" "$((${#flags[@]} == 1 ? 8 : 6)) passed"
	done
}
