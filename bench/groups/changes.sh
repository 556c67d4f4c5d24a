# Takes the hooks of 100 functions out of a running program and puts them back, among 5,000.
# shellcheck shell=bash

cd "$scratch" || exit
awk -v count="${FUNCTIONS:-5000}" -v machine="$(uname -m)" -f "$here/large.awk" |
	cc -O2 -o large "$here/large.c" -x assembler -

median_change_ms() {
	awk -v kind="$1" '$1 == kind && $2 >= 100 { print $3 / 1e6 }' changes | sort -g |
		awk '{ times[NR] = $1 } END { if (NR < 5) exit 1; print times[int((NR + 1) / 2)] }'
}

# churn NAME TARGET...: prints the time to add, and keeps the time to remove under that name.
churn() {
	rm -f changes
	CHANGES_FILE=changes "$build/churner" --engine inproc -f '*' --summary -d 1 "${@:2}" >tracer.log 2>&1 || true
	median_change_ms removed >>"$1.samples"
	median_change_ms added
}

adding_launched() { churn removing_launched -- timeout 1.5 ./large; }
adding_attached() {
	local program
	rm -f large.log
	./large >large.log &
	program=$!
	until grep -qs ready large.log; do sleep 0.005; done
	churn removing_attached -p $program
	kill $program
}

measure adding_launched adding_attached
constant ten 10
for way in launched attached; do
	compare "adding 100 functions, $way / 10 ms" ms adding_$way ten 1
	compare "removing them / 10 ms" ms removing_$way ten 1
done
