# shellcheck shell=bash
_rust_perf() {
	# Bash splits words at colons, which span names have.
	local line=${COMP_LINE:0:COMP_POINT} words current program
	read -ra words <<<"$line"
	[[ $line != *' ' ]] || words+=('')
	current=${words[-1]}
	program=$(realpath "$(command -v "${words[0]}")")
	mapfile -t COMPREPLY < <("${program%/*}/../lib/rust_perf/complete" "$current" "${words[@]:0:${#words[@]}-1}" 2>/dev/null)
	COMPREPLY=("${COMPREPLY[@]#"${current%"${current##*:}"}"}")
}
complete -o default -F _rust_perf rust_perf
