# shellcheck shell=bash
_rust_perf() {
	# Bash splits words at colons, which span names have.
	local line=${COMP_LINE:0:COMP_POINT} words current
	read -ra words <<<"$line"
	[[ $line != *' ' ]] || words+=('')
	current=${words[-1]}
	mapfile -t COMPREPLY < <('@PREFIX@/lib/rust_perf/complete' "$current" "${words[@]:0:${#words[@]}-1}")
	COMPREPLY=("${COMPREPLY[@]#"${current%"${current##*:}"}"}")
}
complete -o default -F _rust_perf rust_perf
