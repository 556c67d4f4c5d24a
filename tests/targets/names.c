/* Probes named in every way that pairs, and in some that do not. Each fires once, or as marked. */
#include <probe.h>

#define PAIR(provider, start, end) \
	PROBE(provider, start);    \
	PROBE(provider, end)

static inline __attribute__((always_inline)) void inlined(void)
{
	PROBE_LAZY(one, inlined__start);
	PROBE(one, inlined__end);
}

int main(void)
{
	PAIR(one, a__start, a__done);
	PAIR(one, b__start, b__stop);
	PAIR(one, c__begin, c__end);
	PAIR(one, d__entry, d__return);
	PAIR(one, e__entry, e__exit);
	PAIR(one, f_start, f_end);
	PAIR(one, g_entry, g_return);
	PAIR(one, twin__start, twin__end);
	PAIR(two, twin__start, twin__end);
	PAIR(two, twin__start, twin__end);
	PAIR(one, opened, closed);
	PROBE(one, endless__start);
	PROBE(one, startless__end);
	inlined();
	inlined();
	inlined();
	return PROBE_ENABLED(one, siteless__start);
}
