#!/usr/bin/env bats
# --by, --key and --where, with either engine.

load ../../helpers

labels() {
	totals 'map(select(.count > 0)["label"]) | join(" ")'
}

@test "--by splits by a number, a string, or an argument of the end" {
	trace -b work --by arg1 -- "$WORKLOAD" calls 100
	expect_counts "w:work[-1]=25 w:work[0]=25 w:work[1]=25 w:work[2]=25"
	trace -b work --by str:arg2 -- "$WORKLOAD" calls 101
	expect_counts "w:work[even]=51 w:work[odd]=50"
	trace -b work --by end:arg1 -- "$WORKLOAD" calls 100
	expect_counts "w:work[200]=90 w:work[500]=10"
	expect_totals count=100
}

@test "--by takes a pointer and a length" {
	trace -b text --by str:arg0:arg1 -- "$WORKLOAD" texts abcdef abcxyz x
	expect_counts "w:text[]=1 w:text[abc]=2"
}

@test "--by splits by process, thread and thread name" {
	trace -b work --by comm -- "$WORKLOAD" threads 3 10
	expect_counts "w:work[worker-0]=20 w:work[worker-1]=10"
	trace -b work --by tid -- "$WORKLOAD" threads 3 10
	expect_equal "$(totals 'map(.count)')" "[10,10,10]"
	trace -b work --by pid -- "$WORKLOAD" forks 3 10
	expect_equal "$(totals 'map(.count) | sort')" "[0,1,10,10,10]"
}

# bats test_tags=launched
@test "--by pid gives the id of a program that a script has started" {
	trace -b work --by pid --lib "$WORKLOAD" -- sh -c 'echo $$ >pid; exec "$0" calls 1' "$WORKLOAD"
	expect_equal "$(labels)" "$(cat pid)"
}

@test "--by label uses the label that the program gives" {
	trace -b labelled,loops --by label -- "$TARGETS/scopes"
	expect_counts "scopes:labelled[blue]=6 scopes:labelled[red]=3 scopes:loops=7"
}

@test "every type of argument arrives with its value" {
	local values=()
	for i in 0 1 2 3 4 5 6 7 8 9 10; do
		trace -b twelve --by "arg$i" -- "$TARGETS/arg_types"
		values+=("$(labels)")
	done
	expect_equal "${values[*]}" \
		"-8 200 -1600 60000 -320000 4000000000 -6400000000 9000000000000000000 1 7 -3"
	trace -b twelve --by str:arg11 -- "$TARGETS/arg_types"
	expect_equal "$(labels)" hello
	trace -b constants,floats --by arg0 -- "$TARGETS/arg_types"
	expect_equal "$(labels)" "5 1.5"
	trace -b constants,floats --by arg1 -- "$TARGETS/arg_types"
	expect_equal "$(labels)" "-1 -2.25"
}

@test "a string is read from a page that is not resident, and a bad pointer harms nothing" {
	trace -b text --by str:arg0 -- "$WORKLOAD" awkward-texts
	expect_counts "w:text[(unreadable)]=2 w:text[edge]=1 w:text[never touched]=1"
	trace -b text --by str:arg0:arg1 -- "$WORKLOAD" awkward-texts
	expect_counts "w:text[(unreadable)]=2 w:text[edge]=1 w:text[never]=1"
	expect_equal "$(totals 'map(.unreadable) | add')" 2
}

@test "a long label is cut between characters, and marked" {
	exact=$(printf 'x%.0s' {1..128})
	trace -b text --by str:arg0 -- "$WORKLOAD" texts "$exact" "${exact}y" "${exact:1}é"
	expect_equal "$(labels)" "${exact:1}... $exact $exact..."
}

@test "labels past the limit go under (other) with a warning, and the total stays right" {
	run trace -b work --by arg0 -- "$WORKLOAD" calls 10000
	expect_contains "$output" "more than 4096 labels"
	expect_totals count=10000
	expect_equal "$(totals '[length, .[-1]["label"], .[-1].count]')" '[4097,"(other)",5904]'
}

@test "--top keeps the busiest labels and adds the rest up" {
	trace -b text --by str:arg0 --top 2 -- "$WORKLOAD" texts a b b b c c d e
	expect_counts "w:text[b]=3 w:text[c]=2 w:text[(other)]=3"
}

@test "10,000 overlapping keyed spans end on other threads" {
	trace -b work --key arg0 -- "$WORKLOAD" keyed 10000
	expect_totals count=10000
}

@test "a key pairs only within its process" {
	trace -b work --key arg0 -- "$WORKLOAD" forks 10 1
	expect_totals "count=11 unmatched=10"
}

@test "many threads may use the same keys at once" {
	trace -b work --key arg0 -- "$WORKLOAD" threads 4 20000
	expect_totals count=80000
}

@test "keyed starts that never end are evicted, and new spans are still timed" {
	trace -b work --key arg0 -- "$WORKLOAD" leak 300000 1000
	expect_equal "$(totals '.[0] | [.count, .abandoned + .dropped, .dropped > 0, .in_flight]')" \
		"[1000,300000,true,0]"
}

@test "--where compares signed integers, and counts what it turns away" {
	local case
	for case in 'arg0 > 89:10' 'arg0>=0x5a:10' 'arg1 < 0:25' 'arg1 <= 0:50' 'arg1 == -1:25' \
		'arg1 != -1:75' 'arg0 < 18446744073709551615 && arg1 > -1:75'; do
		trace -b work --where "${case%:*}" -- "$WORKLOAD" calls 100
		expect_totals "count=${case#*:} filtered=$((100 - ${case#*:}))"
	done
}

@test "--where compares strings" {
	trace -b work --where 'str:arg2 == "odd"' --where 'arg0 < 10' -- "$WORKLOAD" calls 100
	expect_totals "count=5 filtered=95"
	trace -b text --where "str:arg0:arg1 != 'ab'" -- "$WORKLOAD" texts abcd abxy abcdef a
	expect_totals "count=2 filtered=2"
	trace -b work --where 'comm == worker-1' -- "$WORKLOAD" threads 3 10
	expect_totals "count=10 filtered=20"
}

@test "a filtered call keeps its place among nested and keyed calls" {
	trace -b work --where 'arg0 == 0' -- "$WORKLOAD" recurse 5
	expect_totals "count=1 filtered=4"
	expect_equal "$(totals '.[0].sum_ns >= 50e6')" true
	trace -b work --key arg0 --where 'arg0 < 100' -- "$WORKLOAD" keyed 1000
	expect_totals "count=100 filtered=900"
}
