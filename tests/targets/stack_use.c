/*
 * Usage: stack_use [filtered] [GATE]
 * Makes hits of every kind, each on a stack that was just painted, and prints how far down the
 * deepest went. With "filtered" it has a seccomp filter. With GATE it says "ready", waits for that
 * file, and makes all hits again after the file GATE.again has come.
 */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <probe.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#ifdef __x86_64__
#define READ_STACK_POINTER "mov %%rsp, %0"
#else
#define READ_STACK_POINTER "mov %0, sp"
#endif

#define PAINT UINT64_C(0x5aa55aa55aa55aa5)
#define APART __attribute__((noinline, used))

/* So many threads outgrow the first view of the shared memory. */
enum { PAINTED_WORDS = 512, THREADS = 200, DEPTH = 40 };

static long deepest_bytes;
static int deepest_line;
static pthread_barrier_t turns[THREADS];

/* Nothing else may call a function between the painting and the reading. */
#define MEASURED(statement)                                       \
	do {                                                      \
		volatile uint64_t *top;                           \
		long words = PAINTED_WORDS;                       \
		__asm__ volatile(READ_STACK_POINTER : "=r"(top)); \
		for (long word = 1; word <= words; word++)        \
			top[-word] = PAINT;                       \
		statement;                                        \
		while (words > 0 && top[-words] == PAINT)         \
			words--;                                  \
		if (8 * words > deepest_bytes) {                  \
			deepest_bytes = 8 * words;                \
			deepest_line = __LINE__;                  \
		}                                                 \
	} while (0)

/* A site as the Rust crate makes them, whose last two operands have these roles. */
#define CRATE_PROBE(name, roles, text, first, second)                                 \
	__asm__ volatile(PROBE_ASM_(deep, name, "8@%0 8@%1 8@%2", "0", roles)         \
			 :                                                            \
			 : "r"(text), "r"((uint64_t)(first)), "r"((uint64_t)(second)) \
			 : "cc", "memory")

APART static long hit_leaf(const char *text)
{
	long result = 7;

	__asm__ volatile("nop; nop; nop; nop; nop" : "+r"(result) : "r"(text) : "memory");
	return result;
}

APART static long hit_tail_caller(const char *text)
{
	__asm__ volatile("nop; nop; nop; nop; nop" : "+r"(text));
	return hit_leaf(text);
}

APART static void nest(const char *text, int depth)
{
	MEASURED(PROBE_LABEL(deep, plain__start, text, text));
	MEASURED(hit_leaf(text));
	if (depth > 0)
		nest(text, depth - 1);
	MEASURED(PROBE(deep, plain__end, text));
}

static void hit_all(const char *text, uint64_t key)
{
	nest(text, DEPTH);
	MEASURED(hit_tail_caller(text));
	MEASURED(PROBE(deep, instant, text));
	MEASURED(CRATE_PROBE(guard__start, "sk", text, text, key));
	MEASURED(CRATE_PROBE(guard__end, "k", text, text, key));
	MEASURED(CRATE_PROBE(future__start, "kf", text, key, 0));
	MEASURED(CRATE_PROBE(future__poll, "q", text, text, key));
	MEASURED(CRATE_PROBE(future__polled, "q", text, text, key));
	MEASURED(CRATE_PROBE(future__end, "kc", text, key, 0));
}

/* The next thread on this stack has to abandon these. */
static void *leave_spans_open(void *unused)
{
	for (int i = 0; i < 2; i++)
		MEASURED(PROBE_LABEL(deep, open__start, "open", "open"));
	if (unused)
		PROBE(deep, open__end, "open");
	hit_all("reused", 1);
	return NULL;
}

/* Each keeps its slot until all have had their turn. */
static void *take_turn(void *number)
{
	char text[32];

	snprintf(text, sizeof(text), "label %ld", (long)number);
	hit_all(text, (uint64_t)number + 2);
	pthread_barrier_wait(&turns[(long)number]);
	pthread_barrier_wait(&turns[(long)number]);
	return NULL;
}

static void hit_on_threads(void)
{
	pthread_t threads[THREADS];

	for (long i = 0; i < 3; i++) {
		pthread_create(threads, NULL, leave_spans_open, NULL);
		pthread_join(*threads, NULL);
	}
	for (long i = 0; i < THREADS; i++) {
		pthread_barrier_init(&turns[i], NULL, 2);
		pthread_create(&threads[i], NULL, take_turn, (void *)i);
		pthread_barrier_wait(&turns[i]);
	}
	for (long i = 0; i < THREADS; i++) {
		pthread_barrier_wait(&turns[i]);
		pthread_join(threads[i], NULL);
	}
}

static void await(const char *gate, const char *suffix)
{
	char path[4096];

	snprintf(path, sizeof(path), "%s%s", gate, suffix);
	puts(*suffix ? "through" : "ready");
	fflush(stdout);
	while (access(path, F_OK) != 0)
		usleep(5000);
}

int main(int argc, char **argv)
{
	struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
	int is_filtered = argc > 1 && strcmp(argv[1], "filtered") == 0;
	const char *gate = argv[1 + is_filtered];

	if (is_filtered &&
	    (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
	     prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}) != 0))
		return 1;
	if (gate)
		await(gate, "");
	hit_on_threads();
	if (gate) {
		await(gate, ".again");
		hit_all("again", 1);
	}
	printf("%ld bytes at line %d\n", deepest_bytes, deepest_line);
	return 0;
}
