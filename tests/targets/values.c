/* Functions with arguments and results of each kind that C has. */
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "probe.h"

#define KEPT __attribute__((noinline, used))
#define USE(value) __asm__ volatile("" : : "g"(value) : "memory")

enum method { GET, POST = 5, GONE = -2 };

struct route {
	const char *path;
	char name[8];
	unsigned is_open : 1;
	int level : 5;
	short grid[2][3];
	char verbs[2][4];
};

struct request {
	enum method method;
	struct route *route;
	union {
		short port;
		long wide;
	};
	double weights[2];
	void *anything;
};

struct pair {
	long low;
	long high;
};

struct large {
	long numbers[5];
};

KEPT static int serve(const struct request *request, signed char small, bool is_retry)
{
	PROBE(values, serve__start, request);
	USE(request);
	USE(small);
	USE(is_retry);
	PROBE(values, serve__end);
	return small;
}

KEPT static double mixed(float ratio, int a, double scale, int b, int c, int d, int e, int f,
			 uint64_t on_stack)
{
	return ratio * scale + a + b + c + d + e + f + (double)(on_stack >> 62);
}

KEPT static struct pair by_value(struct pair pair, struct large large)
{
	return (struct pair){pair.low - 1, pair.high + large.numbers[4]};
}

KEPT static struct large in_memory(long seed)
{
	return (struct large){{seed, 0, 0, 0, 2 * seed}};
}

KEPT static const char *name_of(enum method method)
{
	USE(method);
	return method == GET ? "get it" : NULL;
}

KEPT static const char *by_tail_call(int method)
{
	return name_of((enum method)method);
}

KEPT static int fails(int with)
{
	errno = with;
	return with ? -1 : 0;
}

KEPT static void careless(const struct request *request)
{
	USE(request);
}

static inline __attribute__((always_inline)) void inlined(const struct route *route)
{
	USE(route);
	careless((const void *)route);
}

__attribute__((noinline)) static void ignores(int unused, int wanted)
{
	USE(wanted);
}

int main(void)
{
	struct route cart = {"/cart", "shopping", 1, -3, {{1, 2, 3}, {4, 5, 6}}, {"get", "set"}};
	struct route home = {"/", "home", 0, 7, {{0}}, {"", "put"}};
	struct request requests[] = {{GET, &cart, .port = 80, {0.5, 1.25}, &home},
				     {POST, &cart, .port = -1, {0.5, -8}, &home},
				     {GONE, &home, .port = 80, {0.5, 1.25}, &cart}};
	double sum = 0;

	for (volatile int i = 0; i < 3; i++) {
		struct large large = in_memory(i / 2 + 10);
		struct pair pair = {-i / 2, 7};

		sum += serve(&requests[i], (signed char)(i / 2 * 255), i == 1);
		sum += mixed(i ? 1.5F : -0.25F, 1, 1e10, 2, 3, 4, 5, -6, UINT64_MAX);
		sum += (double)by_value(pair, large).high;
		sum += by_tail_call(requests[i].method) != NULL;
		sum += fails(i ? ENOENT : 0);
		inlined(requests[i].route);
		ignores(rand(), i);
	}
	printf("%g\n", sum);
}
