#!/usr/bin/env bats
# With --cargo, the functions that are asked for have the calls that their source makes.

load ../trace_helpers

# rustup's proxies, and linking the standard library, would take most of the time.
PATH=$(rustc --print sysroot)/bin:$PATH
export RUSTFLAGS=-Cprefer-dynamic
unset CARGO_TARGET_DIR RUSTC_WRAPPER RUSTC_BOOTSTRAP

# make_package FOLDER NAME [LINES OF ITS MANIFEST...]
make_package() {
	mkdir -p "$1/src"
	printf '%s\n' '[package]' "name = \"$2\"" 'version = "0.1.0"' 'edition = "2021"' "${@:3}" >"$1/Cargo.toml"
}

# A program, another member of its workspace, and a crate of a registry.
make_shop() {
	make_package . shop '[dependencies]' 'tools = { path = "tools" }' 'far-away = "0.1"' '[workspace]' 'exclude = ["vendor"]'
	make_package tools tools
	make_package vendor/far-away far-away
	echo '{"files":{}}' >vendor/far-away/.cargo-checksum.json
	mkdir .cargo
	printf '[source.crates-io]\nreplace-with = "here"\n[source.here]\ndirectory = "vendor"\n' >.cargo/config.toml
	cat >vendor/far-away/src/lib.rs <<-'END'
		#[inline] pub fn hash(x: u64) -> u64 { x.rotate_left(5) ^ 9 }
		pub fn twice<T: Copy + std::ops::Add<Output = T>>(x: T) -> T { same(x) + x }
		fn same<T>(x: T) -> T { x }
	END
	cat >tools/src/lib.rs <<-'END'
		pub trait Priced { fn price(&self) -> u64; }
		impl Priced for u8 { fn price(&self) -> u64 { 1 } }
		pub fn zero() -> u64 { 0 }
		pub fn round(x: u64) -> u64 { (x + zero()) & !1 }
	END
	cat >src/main.rs <<-'END'
		use std::{future::Future, hint::black_box, task::{Context, Poll, Waker}};
		use tools::Priced;
		struct Cart { items: u64 }
		impl Cart { fn items(&self) -> u64 { self.items } }
		impl Priced for Cart { fn price(&self) -> u64 { self.items() * 3 } }
		fn mix(x: u64) -> u64 { x.wrapping_mul(31) ^ 7 }
		fn nothing() {}
		#[inline(always)] fn always(x: u64) -> u64 { x + 1 }
		fn total<T: Into<u64> + Copy>(all: &[T]) -> u64 { all.iter().map(|x| (*x).into()).sum() }
		fn handle(path: &str, _unused: u32, cart: &Cart) -> u64 { total(path.as_bytes()) + cart.items }
		async fn serve(mut waits: u8) {
		    std::future::poll_fn(|_| if waits == 0 { Poll::Ready(()) } else { waits -= 1; Poll::Pending }).await
		}
		fn main() {
		    let cart = Cart { items: 2 };
		    let mut sum = black_box(mix as fn(u64) -> u64)(1);
		    for n in 0..100 {
		        handle("/cart", 4, &cart);
		        nothing();
		        sum += mix(3) + mix(3) + always(n) + total(&[1u16, 2]) + cart.price() + 7u8.price();
		        sum += tools::round(n) + far_away::hash(n) + far_away::twice(n) + u64::from(far_away::twice(1u8));
		        let mut future = std::pin::pin!(serve(2));
		        while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
		    }
		    print!("{sum} {:?} {:?} ", option_env!("RUSTC_BOOTSTRAP"), option_env!("RUSTC_WRAPPER"));
		    println!("{:?}", ["RUSTC_WRAPPER", "RUST_PERF_INNER_WRAPPER", "RUST_PERF_KEEP_shop"].map(std::env::var));
		}
	END
}

# expect_calls "SPAN=COUNT ..." OPTIONS...: none of them rests on inlined copies.
expect_calls() {
	trace --cargo --offline "${@:2}" >printed 2>messages || fail "$(cat messages)"
	expect_equal "$(totals 'map(select(.count > 0) | "\(.span | ltrimstr("fn:"))\(.label // "" | sub("^(?=.)"; ":"))=\(.count)") | sort | join(" ")')" "$1"
	expect_equal "$(totals 'map(.inlined_calls // 0) | add')" 0
	run ! grep inlined messages
}

compiled() {
	awk '$1 == "Compiling" { print $2 }' | sort | xargs
}

NAMES="shop::mix,nothing,shop::always,shop::total,Cart::items,tools::Priced::price,serve,tools::zero,hash,far_away::same,shop::total::{{closure}}"

expect_each_kind() {
	expect_calls "<shop::Cart as tools::Priced>::price=100 <u8 as tools::Priced>::price=100 far_away::hash=100 far_away::same=200 shop::Cart::items=100 shop::always=100 shop::mix=201 shop::nothing=100 shop::serve=300 shop::total::$1=700 shop::total=200 tools::zero=100" \
		-f "$NAMES" "${@:2}"
	expect_equal "$(cat printed)" "198374 None None [Err(NotPresent), Err(NotPresent), Err(NotPresent)]"
}

@test "a name gets every call of its function, of whatever kind and crate, also under LTO and v0 mangling" {
	make_shop
	unset RUSTFLAGS
	expect_each_kind "{{closure}}" --release
	expect_contains "$(cat messages)" "this build keeps 12 functions out of line"
	RUSTFLAGS=-Csymbol-mangling-version=v0 expect_each_kind "{closure#0}" --release \
		--config 'profile.release.lto=true' --config profile.release.codegen-units=1 --config profile.release.opt-level=1
}

@test "an unoptimised build is made again only for what must be inlined, also as the end of a span" {
	make_shop
	expect_calls shop::mix=201 -f shop::mix
	expect_equal "$(compiled <messages)" "far-away shop tools"
	trace --cargo --offline -q --start fn:shop::nothing --end fn:always:return
	expect_totals count=100
}

@test "a glob takes those with a call or a loop, and only the packages of the functions are built again" {
	make_shop
	expect_calls "shop::handle=100 shop::main=1 shop::total=200" --release -f 'shop::[!s]*'
	expect_contains "$(cat messages)" "leaves out 6 functions with no call and no loop"
	run -1 trace --cargo --offline --release -f 'shop::mi?,tools::round'
	expect_contains "$output" "matches only functions with no call and no loop"
	expect_equal "$(compiled <<<"$output")" "shop tools"
	expect_calls "shop::mix=201 tools::round=100" --release -f mix,tools::round
	expect_equal "$(compiled <messages)" shop
	sed -i 's/0\.\.100/0..50/' src/main.rs
	expect_calls "shop::mix=101 tools::round=50" --release -f mix,tools::round
	expect_equal "$(compiled <messages)" shop
}

@test "parameters and results outlast the optimiser, and a second run compiles nothing" {
	make_shop
	expect_calls shop::handle:/cart=100 --release -f shop::handle --by path --where '_unused == 4' --where 'cart.items == 2'
	expect_calls shop::handle:475=100 --release -f shop::handle --by result
	expect_equal "$(compiled <messages)" ""
	expect_contains "$("$RUST_PERF" live --cargo --offline --release -q --values -f shop::handle)" \
		'shop::handle(path = "/cart", _unused = 4, cart = 2) = 475;'
	expect_calls shop::handle:4=100 --release -f shop::handle --by arg2
	expect_contains "$("$RUST_PERF" list --functions -v target/rust_perf/release/shop handle)" \
		"  fn handle(path: &str, _unused: u32, cart: &Cart) -> u64"
}

@test "a probe's variables have their names" {
	make_package . small '[dependencies]' "rust-perf-probe = { path = \"$ROOT/rust\" }" '[workspace]'
	echo 'fn main() { for size in [3, 3, 5] { let _timer = rust_perf_probe::span!(app, step); std::hint::black_box(size); } }' >src/main.rs
	expect_calls "app:step:3=2 app:step:5=1" -b step --by size
}

@test "a test, a benchmark and an example keep functions out of line, through the user's wrapper" {
	make_package . small '[[bench]]' 'name = "speed"' 'harness = false' '[workspace]'
	mkdir .cargo benches examples
	echo 'pub fn one() -> u8 { 1 } pub fn work(n: u8) { if n > 0 { one(); work(n - 1) } } #[test] fn unit() { work(9) }' >src/lib.rs
	echo 'fn main() { small::work(9); small::one(); }' | tee benches/speed.rs >examples/demo.rs
	printf '#!/bin/sh\necho "$*" >>"$0.log"\nexec "$@"\n' | install /dev/stdin wrapper
	printf '[build]\nrustc-wrapper = "./wrapper"\n' >.cargo/config.toml
	expect_calls "small::one=9 small::work=1" -f small::one,work --release --lib
	expect_contains "$(cat messages)" "may turn recursion into a loop, which counts as one call, in small::work"
	expect_calls small::one=10 -f small::one --bench speed
	grep -q -e '--crate-name speed .*\.flags$' wrapper.log
	cp wrapper other
	RUSTC_WRAPPER=./other "$RUST_PERF" record --cargo --offline --release --example demo -f small::one
	grep -q -e '--crate-name demo .*\.flags$' other.log
	expect_equal "$(figure small::one .calls)" 10
}
