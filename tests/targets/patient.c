/*
 * Usage: patient STOP_FILE [SCENE...]
 * A server in small, for attaching to. Until the file appears, its threads compute, or wait in
 * system calls, and check all that comes back. It then prints "right", or what went wrong, and how
 * many steps it made. With "gated", it waits for STOP_FILE.go, and then makes 1000 steps a thread.
 */
#include <errno.h>
#include <linux/futex.h>
#include <probe.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_THREADS = 128, LONG_WRITE_BYTES = 1 << 20, GATED_STEPS = 1000 };

static const char *stop_file;
static const char *volatile fault;
static volatile int is_over;
static long steps;
static long signals_sent;
static long signals_taken;
static int never_written[2];
static int never_read[2];

static void expect(int holds, const char *what)
{
	if (!holds && !fault)
		fault = what;
}

__attribute__((noinline)) static uint64_t mix(uint64_t state)
{
	__asm__ volatile("" : "+r"(state));
	return state * 6364136223846793005U + 1442695040888963407U;
}

/* Its entry and its exit are several short instructions, between which a thread can stand. */
__attribute__((noinline)) static uint64_t mix_twice(uint64_t state, uint64_t other)
{
	uint64_t first = mix(state);

	return first ^ mix(other) ^ state;
}

__attribute__((noinline)) static uint64_t step(uint64_t state)
{
	PROBE_LAZY(patient, step__start, state % 4);
	state = mix_twice(state, ~state);
	PROBE(patient, step__end);
	return state;
}

static void work(long count)
{
	uint64_t traced = 1;
	volatile uint64_t plain = 1;

	for (long i = 0; i < count; i++) {
		traced = step(traced);
		plain = (plain * 6364136223846793005U + 1442695040888963407U) ^
			(~plain * 6364136223846793005U + 1442695040888963407U) ^ plain;
	}
	expect(traced == plain, "a wrong sum");
	PROBE(patient, other__start);
	__sync_fetch_and_add(&steps, count);
	PROBE(patient, other__end);
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void busy(void)
{
	work(1000);
}

static void gated(void)
{
	char go[4096];

	snprintf(go, sizeof(go), "%s.go", stop_file);
	while (access(go, F_OK) != 0)
		usleep(2000);
	work(GATED_STEPS);
	puts("stepped");
	fflush(stdout);
	while (!is_over)
		usleep(2000);
}

static void in_epoll(void)
{
	int set = epoll_create1(0);
	long start_ms = now_ms();

	expect(epoll_wait(set, &(struct epoll_event){0}, 1, 200) == 0, "epoll_wait failed");
	expect(now_ms() - start_ms >= 200, "epoll_wait ended early");
	close(set);
}

static void in_sleep(void)
{
	long start_ms = now_ms();

	expect(usleep(200000) == 0 && now_ms() - start_ms >= 200, "a sleep was cut short");
}

static void in_futex(void)
{
	static int word;

	expect(syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){0, 200000000}) <
			       0 &&
		       errno == ETIMEDOUT,
	       "futex failed");
}

static void in_read(void)
{
	expect(read(never_written[0], &(char){0}, 1) == 0, "read failed");
}

static void in_socket(void)
{
	int ends[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 200000},
		   sizeof(struct timeval));
	expect(recv(ends[0], &(char){0}, 1, 0) < 0 && errno == EAGAIN, "recv failed");
	close(ends[0]);
	close(ends[1]);
}

static void in_write(void)
{
	static char bytes[LONG_WRITE_BYTES];

	expect(write(never_read[1], bytes, sizeof(bytes)) == sizeof(bytes) || is_over,
	       "a write was cut short");
}

static void on_signal(int number)
{
	__sync_fetch_and_add(&signals_taken, 1);
	work(20);
}

static void *take_signals(void *is_done)
{
	while (!*(volatile int *)is_done)
		work(100);
	return NULL;
}

/* Real-time signals are queued, so each must arrive exactly once. */
static void signalled(void)
{
	volatile int is_done = 0;
	pthread_t taker;

	sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART},
		  NULL);
	pthread_create(&taker, NULL, take_signals, (void *)&is_done);
	for (int i = 0; i < 200; i++) {
		__sync_fetch_and_add(&signals_sent, pthread_kill(taker, SIGRTMIN) == 0);
		usleep(50);
	}
	for (int waits = 0; __sync_add_and_fetch(&signals_taken, 0) < signals_sent && waits < 20000;
	     waits++)
		usleep(1000);
	is_done = 1;
	pthread_join(taker, NULL);
}

static void forking(void)
{
	int status = 0;
	pid_t child = fork();

	if (child == 0) {
		work(100);
		_exit(fault != NULL);
	}
	expect(waitpid(child, &status, 0) == child && status == 0, "a child failed");
}

/* Its children end while it does something else, and nothing handles SIGCHLD. */
static void parenting(void)
{
	for (int i = 0; i < 40; i++)
		if (fork() == 0)
			_exit(usleep(20000 + 500 * (unsigned)i));
	usleep(45000);
	while (wait(NULL) > 0)
		continue;
}

/* The same by a thread that never waits. */
static void parenting_busily(void)
{
	for (int i = 0; i < 100; i++)
		if (fork() == 0)
			_exit(usleep(200 * (unsigned)i));
	while (waitpid(-1, NULL, WNOHANG) >= 0)
		work(1000);
}

static const struct scene {
	const char *name;
	void (*play)(void);
} scenes[] = {{"busy", busy},	     {"gated", gated},	    {"epoll", in_epoll},
	      {"sleep", in_sleep},   {"futex", in_futex},   {"read", in_read},
	      {"socket", in_socket}, {"write", in_write},   {"signals", signalled},
	      {"forks", forking},    {"parent", parenting}, {"busy-parent", parenting_busily}};

static void *play(void *scene)
{
	while (!is_over)
		((const struct scene *)scene)->play();
	return NULL;
}

static const struct scene *scene_named(const char *name)
{
	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
		if (strcmp(name, scenes[i].name) == 0)
			return &scenes[i];
	exit(2);
}

int main(int argc, char **argv)
{
	pthread_t threads[MOST_THREADS];
	int count = 0;

	stop_file = argv[1];
	signal(SIGPIPE, SIG_IGN);
	if (argc < 3 || pipe(never_written) != 0 || pipe(never_read) != 0)
		return 2;
	/* The main thread plays the first scene, so that there can be just one thread. */
	for (; count + 3 < argc && count < MOST_THREADS; count++)
		pthread_create(&threads[count], NULL, play, (void *)scene_named(argv[count + 3]));
	puts("ready");
	fflush(stdout);
	while (access(stop_file, F_OK) != 0)
		scene_named(argv[2])->play();
	is_over = 1;
	close(never_written[1]);
	close(never_read[0]);
	while (count > 0)
		pthread_join(threads[--count], NULL);
	expect(signals_taken == signals_sent, "a signal was lost or added");
	printf("%s %ld %s\n", fault ? fault : "right", steps,
	       PROBE_ENABLED(patient, step__start) ? "traced" : "free");
	return fault != NULL;
}
