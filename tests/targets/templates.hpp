/* Probes in code that several translation units each get a copy of. */
#pragma once

#include <probe.h>

enum class Level : unsigned char { high = 200 };

inline int shared_inline(int value)
{
	PROBE_LAZY(cxx, inlined__start, value, Level::high, nullptr);
	PROBE(cxx, inlined__end);
	return value;
}

template <typename T> __attribute__((noinline)) T shared_template(T value)
{
	PROBE_SCOPE(cxx, templated, value);
	return value;
}

int second_unit();
