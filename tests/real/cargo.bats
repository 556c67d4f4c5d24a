#!/usr/bin/env bats
# Programs that Cargo builds run as under Cargo itself, which is the oracle.

load ../trace_helpers

# A workspace whose every target writes down how it was run, and whose profiles hide all they can.
make_workspace() {
	mkdir -p .cargo "my app"/{src,benches,tests,examples} other/src
	cat >Cargo.toml <<-'END'
		[workspace]
		members = ["my app", "other"]
		resolver = "2"
		[profile.dev]
		debug = false
		[profile.release]
		strip = true
		[profile.release.package.app]
		debug = false
		strip = true
	END
	printf '[env]\nFROM_CONFIG = "a b"\n' >.cargo/config.toml
	printf '[package]\nname = "other"\nversion = "0.1.0"\nedition = "2021"\n' >other/Cargo.toml
	echo 'fn main() {}' >other/src/main.rs
	cat >"my app/Cargo.toml" <<-END
		[package]
		name = "app"
		version = "0.1.0"
		edition = "2021"
		[dependencies]
		rust-perf-probe = { path = "$ROOT/rust" }
		[[bench]]
		name = "speed"
		harness = false
	END
	cat >"my app/src/lib.rs" <<-'END'
		#[inline(never)]
		pub fn tell() {
		    let _timer = rust_perf_probe::span!(app, tell);
		    let ours = ["BASH_FUNC", "CRITERION_HOME", "LD_PRELOAD", "RUST_PERF", "_", "LD_LIBRARY_PATH", "VALGRIND", "GLIBC", "PWD"];
		    let mut lines: Vec<_> = std::env::vars()
		        .filter(|(name, _)| !ours.iter().any(|start| name.starts_with(start)))
		        .map(|pair| format!("{pair:?}").replace("/target/rust_perf", "/target"))
		        .collect();
		    lines.sort();
		    lines.push(format!("{:?} {:?}\n", std::env::current_dir(), std::env::args().skip(1).collect::<Vec<_>>()));
		    std::fs::write(std::env::var("TOLD").unwrap(), lines.join("\n")).unwrap();
		}
		#[test]
		fn unit() { tell() }
	END
	for file in src/main.rs benches/speed.rs examples/demo.rs; do echo 'fn main() { app::tell() }' >"my app/$file"; done
	echo '#[test] fn unit() { app::tell() }' >"my app/tests/whole.rs"
	export TOLD=$SCRATCH/told
	unset CARGO_TARGET_DIR
}

# expect_as_cargo "CARGO'S WORDS" OUR_WORDS...
expect_as_cargo() {
	# shellcheck disable=SC2086
	cargo $1 -- unit "a b"
	mv told wanted
	"$RUST_PERF" "${@:2}" -- unit "a b"
	diff wanted told
}

@test "each kind of target gets Cargo's environment, directory and arguments" {
	make_workspace
	expect_as_cargo "run -p app" -b tell --cargo -p app --format json -o out.json
	expect_totals count=1
	expect_as_cargo "bench -p app --bench speed" -p app --cargo --bench speed -f app::tell --format json -o out.json
	expect_totals count=1
	expect_contains "$(cat told)" '/my app") ["unit", "a b", "--bench"]'
	expect_as_cargo "test -p app --test whole" sample --cargo -p app --test whole
	expect_as_cargo "test -p app --lib" record --cargo --lib -p app
	expect_equal "$(figure app::tell .calls)" 1
	expect_as_cargo "test -p app --lib" -b tell --cargo --cargo-lib --package app
	expect_as_cargo "run --example demo --config env.MORE='1'" callgrind --example demo --config "env.MORE='1'" -b tell
	expect_contains "$(cat told)" '("MORE", "1")'
}

@test "a profile with no symbols or lines gets both, and the user's own builds stay" {
	make_workspace
	cargo build --release -p app
	cargo build -p app
	printf '[build]\nbuild-dir = "target"\n' >>.cargo/config.toml
	before=$(find target/{debug,release} -type f -exec cksum {} +)
	for profile in dev release; do
		run -0 --separate-stderr "$RUST_PERF" callgrind --profile $profile -p app --format json
		expect_contains "$(jq -r 'select(.name == "app::tell").file' <<<"$output")" lib.rs
	done
	expect_equal "$(find target/{debug,release} -type f -exec cksum {} +)" "$before"
}

# A binary and a library, each with two functions of equal code, of which only `ran` runs.
make_twins() {
	mkdir -p .cargo src part/src
	printf '[package]\nname = "twins"\nversion = "0.1.0"\n[dependencies]\npart = { path = "part" }\n[workspace]\n' >Cargo.toml
	printf '[package]\nname = "part"\nversion = "0.1.0"\n' >part/Cargo.toml
	cat >part/src/lib.rs <<-'END'
		#[inline(never)] fn idle(n: usize) -> usize { std::hint::black_box(n) * 3 }
		#[inline(never)] fn ran(n: usize) -> usize { std::hint::black_box(n) * 3 }
		pub fn work(n: usize) -> usize { if n > 9 { idle(n) + 1 } else { ran(n) + 2 } }
	END
	cp part/src/lib.rs src/main.rs
	cat >>src/main.rs <<-'END'
		extern crate part;
		fn main() { let n = std::env::args().count(); println!("{}", work(n) + part::work(n)); }
		#[cfg(own_flag)] #[test] fn works() { (0..7).for_each(|n| { std::hint::black_box(work(n)); }) }
	END
	unset CARGO_TARGET_DIR
}

expect_twins_apart() {
	trace -f twins::idle -f twins::ran -f part::idle -f part::ran --cargo -q --release "$@" 2>warnings
	expect_equal "$(totals 'map("\(.span)=\(.count)") | sort | join(" ")')" "fn:part::idle=0 fn:part::ran=1 fn:twins::idle=0 fn:twins::ran=1"
	run ! grep -e "shares its code" -e "counted as one" warnings
}

@test "functions with equal code stay apart, also under LTO and where the user's flags fold them" {
	make_twins
	expect_twins_apart --config "profile.release.lto='thin'"
	CARGO_ENCODED_RUSTFLAGS=$'-C\x1flink-arg=-fuse-ld=lld\x1f-Clink-arg=-Wl,--icf=all' expect_twins_apart
	printf '[build]\nrustflags = "-Clink-arg=-fuse-ld=lld -Clink-arg=-Wl,--icf=all"\n' >.cargo/config.toml
	expect_twins_apart
	printf '[target."cfg(unix)"]\nrustflags = ["-Clink-arg=-fuse-ld=mold", "-Clink-arg=-Wl,--icf=all"]\n' >>.cargo/config.toml
	expect_twins_apart
	"$RUST_PERF" record --cargo -q --release
	expect_equal "$(figure twins::ran .calls) $(figure part::ran .calls)" "1 1"
}

@test "no build needs RUSTC_BOOTSTRAP, or shows it to a build script" {
	make_twins
	echo 'fn main() { assert!(std::env::var("RUSTC_BOOTSTRAP").map_or(true, |value| value == "-1")) }' >build.rs
	unset RUSTC_BOOTSTRAP
	expect_twins_apart
	rm -r target
	export RUSTC_BOOTSTRAP=-1
	expect_twins_apart
	"$RUST_PERF" record --cargo -q --release
	expect_equal "$(figure twins::ran .calls) $(figure part::ran .calls)" "1 1"
	expect_equal "$("$RUST_PERF" live --cargo -q --release -F part::ran | grep -c 'part::ran()')" 1
}

@test "record runs the same binary as the other commands" {
	make_twins
	expect_twins_apart
	run -0 "$RUST_PERF" record --cargo --release
	[[ $output != *Compiling* ]]
}

# expect_flags WANTED CARGO'S_OPTIONS...
expect_flags() {
	expect_equal "$(cargo run -q "${@:2}")" "$1"
	expect_equal "$(trace -f flags::main --cargo -q "${@:2}")" "$1"
}

@test "the user's flags are those that Cargo would choose, wherever they are set" {
	mkdir .cargo src
	host=$(rustc --print host-tuple)
	printf '[package]\nname = "flags"\nversion = "0.1.0"\n[lints.rust]\nunexpected_cfgs = "allow"\n[workspace]\n' >Cargo.toml
	echo 'fn main() { print!("{:?}", [cfg!(a), cfg!(b), cfg!(c = "x y")].map(u8::from)) }' >src/main.rs
	unset CARGO_TARGET_DIR RUSTFLAGS
	printf '[build]\nrustflags = "--cfg a"\n' >.cargo/config.toml
	expect_flags "[1, 0, 0]"
	printf '[target."cfg(windows)"]\nrustflags = ["--cfg=b"]\n' >>.cargo/config.toml
	expect_flags "[1, 0, 0]" --target "$host"
	cat >>.cargo/config.toml <<-'END'
		[target."cfg(unix)"]
		rustflags = ["--cfg", 'c="x y"']
	END
	expect_flags "[0, 0, 1]"
	expect_flags "[0, 1, 1]" --target "$host" --config "target.$host.rustflags=['--cfg=b']" --frozen
	RUSTFLAGS="--cfg b" expect_flags "[0, 1, 0]"
	RUSTFLAGS="" expect_flags "[0, 0, 0]"
}

@test "the user's own wrappers of rustc wrap the build" {
	make_twins
	printf '#!/bin/sh\necho "$*" >>"$0.log"\nexec "$@"\n' | install /dev/stdin outer
	cp outer inner
	printf '[build]\nrustc-wrapper = "./outer"\nrustc-workspace-wrapper = "./inner"\n' >.cargo/config.toml
	expect_twins_apart
	grep -q -e '--crate-name part' outer.log
	grep -q -e '--crate-name twins' inner.log
}

@test "a rustc that cannot keep equal functions apart builds, with a warning" {
	make_twins
	printf '#!/bin/sh\ncase "$*" in *-opt-disable*) exit 1 ;; esac\nexec rustc "$@"\n' | install /dev/stdin old-rustc
	printf '[build]\nrustc = "./old-rustc"\n' >.cargo/config.toml
	run -0 trace -f twins::main --cargo -q
	expect_totals count=1
	expect_contains "$output" "equal functions may be counted as one"
}

@test "--tests runs the unit tests of a binary, built with the user's flags" {
	make_twins
	printf '[build]\nrustflags = ["--cfg", "own_flag", "-L", "contest-icfp"]\n' >.cargo/config.toml
	trace -f twins::ran --cargo -q --tests
	expect_totals count=7
	mkdir tests
	echo '#[test] fn other() {}' >tests/whole.rs
	run -2 trace -f twins::ran --cargo -q --tests
	expect_contains "$output" "several programs to run"
	trace -f twins::ran --cargo -q --tests --bin twins
	expect_totals count=7
}

@test "options of the build itself reach Cargo" {
	make_workspace
	run -1 trace -b tell --cargo -p app --frozen
	expect_contains "$output" "--frozen was passed"
	run -1 trace -b tell --cargo -p app --jobs 0
	expect_contains "$output" "jobs may not be 0"
	run -0 trace -b tell --cargo -p app -q -j 1 --target-dir "my target"
	expect_totals count=1
	[[ $output != *Compiling* ]]
	[ -x "my target/rust_perf/debug/app" ]
	[ ! -e target ]
}

@test "a benchmark keeps Criterion's results apart from the user's" {
	make_workspace
	echo 'fn main() { app::tell(); print!("{}", std::env::var("CRITERION_HOME").unwrap()) }' >"my app/benches/speed.rs"
	expect_equal "$(trace -b tell --cargo --bench speed)" "$SCRATCH/target/rust_perf/criterion"
	expect_equal "$(CRITERION_HOME=mine trace -b tell --cargo --bench speed)" mine
}

@test "under sudo, the user's own cargo is run, as that user" {
	needs_root
	mkdir -p home/.cargo/bin
	printf '#!/bin/sh\necho "own cargo as $(id -u)" >&2\nexit 1\n' >home/.cargo/bin/cargo
	chmod +x home/.cargo/bin/cargo
	echo "user:x:4242:4242::$SCRATCH/home:/bin/sh" >passwd
	SUDO_UID=4242 SUDO_GID=4242 CARGO='' run -1 unshare --mount sh -c 'mount --bind passwd /etc/passwd && exec "$0" -b tell --cargo' "$RUST_PERF"
	expect_contains "$output" "own cargo as 4242"
}

@test "a dynamic standard library is found, and a runner of the user's is left out" {
	make_workspace
	printf '[build]\nrustflags = ["-Cprefer-dynamic"]\n[target.%s]\nrunner = ["false", "x"]\n' "$(rustc --print host-tuple)" >>.cargo/config.toml
	trace -b tell --cargo -p app
	expect_totals count=1
	readelf -d target/rust_perf/debug/app | grep -q libstd
}

@test "what Cargo cannot choose, or was not asked to build, is refused" {
	make_workspace
	expect_error 2 "add --cargo" -b tell --release -- true
	expect_error 2 "more than one target" -b tell --cargo -p 1
	expect_error 2 "not a valid number" -b tell -p app
	expect_error 2 "no span to time" --cargo -p app
	expect_error 2 "sets a runner" -b tell --cargo --config "target.x.runner='env'"
	[ ! -e target ]
	run -2 "$RUST_PERF" -b tell --cargo
	expect_contains "$output" "several binaries"
	echo 'pub fn nothing() {}' >other/src/lib.rs
	run -2 "$RUST_PERF" -b tell --cargo --lib
	expect_contains "$output" "several programs to run: app-"
}
