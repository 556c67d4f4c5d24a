#compdef rust_perf
local -a found
found=(${(f)"$('@PREFIX@/lib/rust_perf/complete' "$PREFIX" "${(@Q)words[1,CURRENT-1]}")"})
compadd -a found || _files
