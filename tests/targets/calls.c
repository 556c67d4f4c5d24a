/* Usage: calls SCENE [NUMBER|PATH]. Each scene does something that a call tracer could get wrong.
 */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <probe.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT __attribute__((noinline)) static
#else
#define KEPT __attribute__((noipa)) static
#endif
/* Keeps the call before it from becoming a jump or a loop. */
#define NO_TAIL() __asm__ volatile("" ::: "memory")

typedef double pair __attribute__((vector_size(16)));

static volatile long sink;
static const char *argument;
static const char *program;
static long number;

KEPT void leaf(void)
{
	sink++;
}
KEPT void inner(void)
{
	leaf();
	leaf();
	NO_TAIL();
}
KEPT void other(void)
{
	leaf();
	NO_TAIL();
}
KEPT void outer(void)
{
	inner();
	other();
	inner();
	NO_TAIL();
}

KEPT long fib(long n)
{
	if (n < 2)
		return n;

	long sum = fib(n - 1) + fib(n - 2);

	__asm__ volatile("" : "+r"(sum));
	return sum;
}

KEPT void nap(long depth)
{
	if (depth > 1)
		nap(depth - 1);
	else
		usleep(100000);
	NO_TAIL();
}

KEPT void descend(long depth)
{
	if (depth > 1)
		descend(depth - 1);
	NO_TAIL();
}

KEPT void *worker(void *name)
{
	pthread_setname_np(pthread_self(), name);
	return (void *)fib(number);
}

KEPT void tree(void)
{
	outer();
	other();
	NO_TAIL();
}
KEPT void numbers(void)
{
	printf("%ld\n", fib(number));
	NO_TAIL();
}
KEPT void slow(void)
{
	leaf();
	nap(number);
	leaf();
	NO_TAIL();
}
KEPT void deep(void)
{
	descend(number);
	NO_TAIL();
}

KEPT void threads(void)
{
	pthread_t all[4];

	for (int i = 0; i < 4; i++)
		pthread_create(&all[i], NULL, worker, "work\"er\\\x1b\xff");
	for (int i = 0; i < 4; i++)
		pthread_join(all[i], NULL);
}

KEPT void family(void)
{
	if (fork() == 0) {
		inner();
		execl(program, program, "numbers", "5", NULL);
	}
	wait(NULL);
	other();
	NO_TAIL();
}

KEPT void loads(void)
{
	for (int i = 0; i < 3; i++) {
		void *library = dlopen(argument, RTLD_NOW);

		((void (*)(long))dlsym(library, "library_work"))(1);
		dlclose(library);
	}
}

static jmp_buf landing;

KEPT void leap(long depth)
{
	if (depth > 1)
		leap(depth - 1);
	else if (sink >= 0)
		longjmp(landing, 1);
	NO_TAIL();
}

KEPT void jumps(void)
{
	for (volatile int i = 0; i < 10; i++)
		if (!setjmp(landing))
			leap(3);
	other();
	printf("%ld\n", sink);
}

static volatile long ticks;

KEPT void on_tick(int signal_number)
{
	ticks++;
}

KEPT void signals(void)
{
	long rounds = 0;

	signal(SIGALRM, on_tick);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
	for (; ticks < 2000; rounds++)
		inner();
	signal(SIGALRM, SIG_IGN);
	printf("inner=%ld leaf=%ld on_tick=%ld\n", rounds, 2 * rounds, ticks);
}

KEPT long odd(long n);
KEPT long even(long n)
{
	return n ? odd(n - 1) : 1;
}
KEPT long odd(long n)
{
	return n ? even(n - 1) : 0;
}
KEPT void tails(void)
{
	printf("%ld\n", even(number));
	NO_TAIL();
}

KEPT void look_back(void)
{
	void *frames[32];
	Dl_info place;

	for (int count = backtrace(frames, 32), i = 0; i < count; i++)
		if (dladdr(frames[i], &place))
			printf("%s+%tx\n", place.dli_fname,
			       (char *)frames[i] - (char *)place.dli_fbase);
}

KEPT void stack(void)
{
	look_back();
	NO_TAIL();
}

KEPT pair mix(double a, float b, pair c, long d, long e, long f, long g, long h, long i, long j)
{
	errno += 1;
	return c * a + (double)b + (double)(d + 2 * e + 3 * f + 4 * g + 5 * h + 6 * i + 7 * j);
}

KEPT long double widen(long double value)
{
	return value / 3;
}

KEPT void aligned(long size)
{
	char __attribute__((aligned(128))) block[128];
	char varying[size];

	__asm__ volatile("" : : "r"(block), "r"(varying) : "memory");
	leaf();
	NO_TAIL();
}

KEPT void values(void)
{
	pair sum = {0};

	errno = 0;
	for (long i = 0; i < 300000; i++)
		sum += mix(1.5, 0.25F, (pair){2, (double)i}, i, 2, 3, 4, 5, 6, 7);
	aligned(errno % 7 + 1);
	printf("%f %f %Lf %d\n", sum[0], sum[1], widen(errno), errno);
}

static ucontext_t contexts[2];

KEPT void pass_turn(int from)
{
	swapcontext(&contexts[from], &contexts[!from]);
	NO_TAIL();
}

KEPT void coroutine(void)
{
	for (int i = 0; i < 100; i++) {
		leaf();
		pass_turn(1);
	}
}

KEPT void coroutines(void)
{
	static char room[65536];

	getcontext(&contexts[1]);
	contexts[1].uc_stack = (stack_t){.ss_sp = room, .ss_size = sizeof(room)};
	makecontext(&contexts[1], coroutine, 0);
	for (int i = 0; i < 100; i++)
		pass_turn(0);
	printf("%ld\n", sink);
}

static jmp_buf turns[2];

static void jump_to_and_fro(void)
{
	for (;;) {
		if (!_setjmp(turns[1]))
			_longjmp(turns[0], 1);
		leaf();
	}
}

/* As QEMU's coroutines do: a context starts one, and longjmp switches to it from then on. */
KEPT void switches(void)
{
	static char room[65536];
	static int turns_taken;

	getcontext(&contexts[1]);
	contexts[1].uc_stack = (stack_t){.ss_sp = room, .ss_size = sizeof(room)};
	makecontext(&contexts[1], jump_to_and_fro, 0);
	if (!_setjmp(turns[0]))
		setcontext(&contexts[1]);
	if (turns_taken++ < 100)
		_longjmp(turns[1], 1);
	printf("%ld\n", sink);
}

KEPT void crashes(void)
{
	outer();
	raise(SIGKILL);
	NO_TAIL();
}

KEPT void endless(void)
{
	puts("ready");
	fflush(stdout);
	while (access(argument, F_OK) != 0)
		fib(15);
	puts("done");
}

KEPT void spans(void)
{
	for (int i = 0; i < 2; i++) {
		PROBE_SCOPE_LABEL(demo, step, i ? "second" : "first");
		other();
		PROBE(demo, mark);
	}
	PROBE(demo, left__start);
	PROBE(demo, right__start);
	PROBE(demo, left__end);
	PROBE(demo, right__end);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = {
#define SCENE(name) {#name, name}
		SCENE(tree),   SCENE(numbers),	SCENE(slow),	   SCENE(deep),	   SCENE(threads),
		SCENE(family), SCENE(loads),	SCENE(jumps),	   SCENE(signals), SCENE(tails),
		SCENE(stack),  SCENE(values),	SCENE(coroutines), SCENE(crashes), SCENE(endless),
		SCENE(spans),  SCENE(switches),
	};

	program = argv[0];
	argument = argc > 2 ? argv[2] : "";
	number = strtol(argument, NULL, 10);
	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
		if (strcmp(argv[1], scenes[i].name) == 0)
			scenes[i].play();
	return 0;
}
