/* Fires probes with every kind of argument. Compiles as C and as C++. */
#include <probe.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum colour { RED, GREEN = 7 };

static int evaluations;

static int evaluate(void)
{
	return ++evaluations;
}

/* Nothing calls this, so --gc-sections may drop it and leave its note behind. */
void unused(void);
void unused(void)
{
	PROBE(types, unused);
}

int main(int argc, char **argv)
{
	/* Derived from argc, which is 1, so that they are not constants. */
	int8_t i8 = (int8_t)(-8 * argc);
	uint8_t u8 = (uint8_t)(200 * argc);
	int16_t i16 = (int16_t)(-1600 * argc);
	uint16_t u16 = (uint16_t)(60000 * argc);
	int32_t i32 = -320000 * argc;
	uint32_t u32 = 4000000000U * (uint32_t)argc;
	int64_t i64 = -6400000000LL * argc;
	uint64_t u64 = UINT64_C(9000000000000000000) * (uint64_t)argc;
	bool yes = argc == 1;
	enum colour colour = yes ? GREEN : RED;
	struct {
		signed int field : 5;
	} bits = {yes ? -3 : 0};
	char text[] = "hello";

	(void)argv;
	PROBE(types, none);
	PROBE(types, twelve, i8, u8, i16, u16, i32, u32, i64, u64, yes, colour, bits.field, text);
	PROBE(types, constants, 5, -1, 5000000000LL);
	PROBE(types, floats, 1.5F * (float)argc, -2.25 * argc, 0.5L);
	PROBE_LAZY(types, lazy, evaluate());
	if (PROBE_ENABLED(types, guarded))
		PROBE(types, guarded, evaluate());
	printf("evaluated %d\n", evaluations);
	return 0;
}
