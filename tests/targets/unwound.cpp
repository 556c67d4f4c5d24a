/*
 * Usage: unwound throw|jump MODE [GATE]
 *
 * Leaves a call of `request`, and of the probe unwound:request in it, by an exception or by
 * siglongjmp. Then it goes on for 0.3 s:
 *
 *	sleep, spin	where it has caught that
 *	deep		asleep, further down the stack, above which the lost frames are untouched
 *	stuck		asleep in a second call, a little further down
 *	coroutine	asleep, while a second call waits on a stack of its own
 *	neighbour	the same in a thread, whose stack is in one mapping with that one
 *	transaction	asleep inside unwound:transaction, which other functions start and end
 *
 * Or else:
 *
 *	again		it leaves 299 more, and then makes 10 calls that return at once
 *	threads		99 threads leave one each, and end 0.2 to 0.3 s later
 *	nested		a call of 0.1 s leaves one that it has made itself, at its very end
 */
#include <csetjmp>
#include <ctime>
#include <probe.h>
#include <pthread.h>
#include <string>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>

#define APART __attribute__((noipa))

enum job { RETURNS, FAILS, SLEEPS, YIELDS, NESTS };

static bool throws;
static thread_local sigjmp_buf *handler;
static ucontext_t scheduler;
static ucontext_t coroutine;
alignas(4096) static char stacks[2][1 << 18];

APART static void fail()
{
	if (throws)
		throw 0;
	siglongjmp(*handler, 1);
}

APART static void nap()
{
	usleep(300000);
	asm volatile("");
}

static void attempt();

extern "C" APART void request(job what)
{
	PROBE(unwound, request__start, static_cast<int>(what));
	if (what == FAILS)
		fail();
	if (what == SLEEPS)
		nap();
	if (what == YIELDS)
		swapcontext(&coroutine, &scheduler);
	if (what == NESTS) {
		usleep(100000);
		attempt();
	}
	PROBE(unwound, request__end);
}

/* The room keeps later calls from writing over the frame of the request. */
APART static void request_further_down(job what)
{
	volatile char room[512];

	room[0] = 0;
	request(what);
	room[1] = room[0];
}

APART static void attempt()
{
	sigjmp_buf here;

	handler = &here;
	try {
		if (!sigsetjmp(here, 1))
			request_further_down(FAILS);
	} catch (int) {
	}
	handler = nullptr;
}

APART static void spin()
{
	for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 10; clock() < end;)
		for (volatile int i = 0; i < 100000; i = i + 1)
			continue;
}

APART static void sleep_far_down(bool is_in_request)
{
	volatile char room[100000];

	room[0] = 0;
	if (is_in_request)
		request(SLEEPS);
	else
		nap();
	room[1] = room[0];
}

APART static void begin_transaction()
{
	PROBE(unwound, transaction__start);
}

APART static void end_transaction()
{
	PROBE(unwound, transaction__end);
}

static void start_coroutine()
{
	getcontext(&coroutine);
	coroutine.uc_stack = {stacks[1], 0, sizeof(stacks[1])};
	makecontext(
		&coroutine, [] { request(YIELDS); }, 0);
	swapcontext(&scheduler, &coroutine);
}

static void *wait_beside_coroutine(void *)
{
	start_coroutine();
	nap();
	return nullptr;
}

static void run_on_neighbouring_stack()
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stacks[0], sizeof(stacks[0]));
	pthread_create(&thread, &attributes, wait_beside_coroutine, nullptr);
	pthread_join(thread, nullptr);
}

static void fail_in_threads()
{
	std::vector<std::thread> threads(99);
	useconds_t life_us = 200000;

	for (std::thread &thread : threads)
		thread = std::thread([left_us = life_us += 1000] {
			attempt();
			usleep(left_us);
		});
	for (std::thread &thread : threads)
		thread.join();
}

// NOLINTNEXTLINE(bugprone-exception-escape): only `attempt` makes a call that fails.
int main(int argc, char **argv)
{
	const std::string mode = argv[2];

	throws = std::string(argv[1]) == "throw";
	while (argc > 3 && access(argv[3], F_OK) != 0)
		usleep(1000);
	if (mode == "nested") {
		request(NESTS);
		return 0;
	}
	if (mode == "transaction")
		begin_transaction();
	for (int i = mode == "again" ? 300 : 1; i > 0; i--)
		attempt();
	if (mode == "coroutine")
		start_coroutine();
	for (int i = 0; mode == "again" && i < 10; i++)
		request(RETURNS);
	if (mode == "spin")
		spin();
	else if (mode == "deep" || mode == "stuck")
		sleep_far_down(mode == "stuck");
	else if (mode == "neighbour")
		run_on_neighbouring_stack();
	else if (mode == "threads")
		fail_in_threads();
	else if (mode != "again")
		nap();
	if (mode == "transaction")
		end_transaction();
	return 0;
}
