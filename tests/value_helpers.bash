# For the tests of values.

load "$(dirname "${BASH_SOURCE[0]}")/helpers"

labels() {
	totals 'map(select(.count > 0 and .["label"] != null) | "\(.["label"])=\(.count)") | sort | join(" ")'
}

# expect_table_of_values LANGUAGE PROGRAM: each of that language's lines in targets/values.txt.
expect_table_of_values() {
	local function value wanted plain
	plain=$("$2")
	while read -r _ function value wanted; do
		[[ $value != +* || $ENGINE != kernel ]] || continue
		expect_equal "$(trace -f "$function" --by "${value#+}" -- "$2" </dev/null)" "$plain"
		expect_equal "$function $value $(labels)" "$function $value $wanted"
	done < <(grep "^$1 " "$ROOT/tests/targets/values.txt")
}
