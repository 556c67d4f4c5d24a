/*
 * Usage: workload [--gate FILE] MODE [A [B]]
 * Fires a known number of spans. With --gate it prints "ready", and begins once FILE exists.
 */
#include <dlfcn.h>
#include <errno.h>
#include <probe.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long a;
static long b;
static char **words;
static pthread_barrier_t barrier;

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void start(long key)
{
	/* NOLINTNEXTLINE(bugprone-signal-handler): it takes a compiler builtin for a call. */
	PROBE(w, work__start, key, key % 4 - 1, key % 2 ? "odd" : "even");
}

static void end(long key)
{
	/* NOLINTNEXTLINE(bugprone-signal-handler) */
	PROBE(w, work__end, key, key % 10 ? 200 : 500);
}

static void work(long count)
{
	for (long i = 0; i < count; i++) {
		start(i);
		end(i);
	}
}

static void on_threads(long count, void *(*body)(void *))
{
	pthread_t *threads = calloc((size_t)count, sizeof(*threads));
	pthread_attr_t small_stack;

	pthread_attr_init(&small_stack);
	pthread_attr_setstacksize(&small_stack, 65536);
	pthread_barrier_init(&barrier, NULL, (unsigned)count);
	for (long i = 0; i < count; i++)
		if (pthread_create(&threads[i], &small_stack, body, (void *)i) != 0)
			abort();
	for (long i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	free(threads);
}

static void calls(void)
{
	work(a);
}

static void *work_on_thread(void *index)
{
	char name[16];

	snprintf(name, sizeof(name), "worker-%d", (int)((long)index % 2));
	prctl(PR_SET_NAME, name);
	pthread_barrier_wait(&barrier);
	work(b);
	pthread_barrier_wait(&barrier);
	return NULL;
}

/* A threads, all alive at once, with B calls each. */
static void threads(void)
{
	on_threads(a, work_on_thread);
}

static void *leave_two_open(void *index)
{
	work(1);
	start(0);
	start(0);
	return NULL;
}

/* A threads, one after another, that each finish one call and leave two open. */
static void churn(void)
{
	for (long i = 0; i < a; i++)
		on_threads(1, leave_two_open);
}

/* A levels. The outermost call alone takes over 50 ms. */
static void recurse(void)
{
	for (long depth = 0; depth < a; depth++) {
		start(depth);
		if (depth == 0)
			usleep(50000);
	}
	for (long depth = a; depth-- > 0;)
		end(depth);
}

static void overlap(void)
{
	for (long i = 0; i < a; i++) {
		start(i);
		PROBE(w, other__begin);
		end(i);
		PROBE(w, other__end);
	}
}

/* A children with B calls each, made inside a span that only the parent has started. */
static void forks(void)
{
	start(0);
	for (long i = 0; i < a; i++) {
		/* The raw call runs none of libc's fork handlers. */
		if ((i % 2 ? fork() : syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) == 0) {
			work(b);
			end(0);
			_exit(0);
		}
	}
	while (wait(NULL) > 0)
		continue;
	end(0);
}

static void execs(void)
{
	work(a);
	start(0);
	execv(words[1], words + 1);
	abort();
}

/* A starts that never end, then B whole calls. */
static void leak(void)
{
	for (long i = 0; i < a; i++)
		start(1000000 + i);
	work(b);
}

static void stray_ends(void)
{
	for (long i = 0; i < a; i++)
		end(i);
	work(b);
}

/* A quarter of the keys start on each thread, and end on the next. */
static void *hand_over(void *index)
{
	for (long key = (long)index; key < a; key += 4)
		start(key);
	pthread_barrier_wait(&barrier);
	for (long key = ((long)index + 1) % 4; key < a; key += 4)
		end(key);
	return NULL;
}

static void keyed(void)
{
	on_threads(4, hand_over);
}

static void fire_text(const char *text, size_t length)
{
	PROBE(w, text__start, text, length);
	PROBE(w, text__end);
}

static void texts(void)
{
	for (char **word = words; *word; word++)
		fire_text(*word, strlen(*word) / 2);
}

static void awkward_texts(void)
{
	FILE *file = tmpfile();
	char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	fputs("never touched", file);
	fflush(file);
	fire_text(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fileno(file), 0), 5);
	munmap(pages + 4096, 4096);
	fire_text(memcpy(pages + 4096 - 5, "edge", 5), 4);
	fire_text((const char *)8, 4);
	fire_text(NULL, 4);
	fclose(file);
}

/* Prints, for each of A calls of up to B ns, the clock readings just inside and just outside it. */
static void timed(void)
{
	unsigned seed = 1;

	for (long i = 0; i < a; i++) {
		long wanted_ns = b >> (i ? rand_r(&seed) % 5 : 0);
		long outside_ns = now_ns();

		wanted_ns -= rand_r(&seed) % (wanted_ns / 2);
		start(i);

		long begin_ns = now_ns();
		long inside_ns;

		while ((inside_ns = now_ns() - begin_ns) < wanted_ns)
			continue;
		end(i);
		printf("[%ld,%ld]\n", inside_ns, now_ns() - outside_ns);
	}
}

static volatile sig_atomic_t interruptions;

static void on_alarm(int number)
{
	work(1);
	interruptions++;
}

/* Makes calls until a signal handler has made A of its own, and prints the total. */
static void signals(void)
{
	long made = 0;

	signal(SIGALRM, on_alarm);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
	for (; interruptions < a; made++) {
		errno = EDOM;
		work(1);
		if (errno != EDOM)
			abort();
	}
	signal(SIGALRM, SIG_IGN);
	printf("%ld\n", made + interruptions);
}

static void crash(void)
{
	work(a);
	start(0);
	raise(SIGKILL);
}

static void stay_in_a_span(void)
{
	start(0);
	pause();
}

/* Loads a library A times, and has it make B calls each time. */
static void load(void)
{
	for (long i = 0; i < a; i++) {
		void *library = dlopen(words[2], RTLD_NOW);

		if (!library)
			abort();
		((void (*)(long))dlsym(library, "library_work"))(b);
		dlclose(library);
	}
}

/* Makes a call every millisecond or so, and prints each change in whether it is traced. */
static void forever(void)
{
	for (int was_traced = 0;; usleep(1000)) {
		int is_traced = PROBE_ENABLED(w, lazy__start);

		if (is_traced != was_traced)
			puts(is_traced ? "traced" : "untraced");
		was_traced = is_traced;
		work(1);
		PROBE_LAZY(w, lazy__start);
		PROBE_LAZY(w, lazy__end);
	}
}

static void wait_for_file(const char *path)
{
	while (access(path, F_OK) != 0)
		usleep(1000);
}

/* Loads a library, and has it make 10 calls once the file appears. */
static void load_and_wait(void)
{
	void *library = dlopen(words[0], RTLD_NOW);

	wait_for_file(words[1]);
	((void (*)(long))dlsym(library, "library_work"))(10);
}

/* A calls each time that the next of the named files appears. */
static void phases(void)
{
	for (char **path = words + 1; *path; path++) {
		wait_for_file(*path);
		work(a);
		printf("done %s\n", *path);
	}
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} modes[] = {
		{"calls", calls},	    {"threads", threads},
		{"churn", churn},	    {"recurse", recurse},
		{"overlap", overlap},	    {"forks", forks},
		{"execs", execs},	    {"leak", leak},
		{"stray-ends", stray_ends}, {"keyed", keyed},
		{"texts", texts},	    {"awkward-texts", awkward_texts},
		{"timed", timed},	    {"signals", signals},
		{"crash", crash},	    {"load", load},
		{"forever", forever},	    {"phases", phases},
		{"pause", stay_in_a_span},  {"load-and-wait", load_and_wait},
	};

	setvbuf(stdout, NULL, _IOLBF, 0);
	if (argc > 2 && strcmp(argv[1], "--gate") == 0) {
		puts("ready");
		wait_for_file(argv[2]);
		argv += 2;
	}
	for (size_t i = 0; argv[1] && i < sizeof(modes) / sizeof(*modes); i++) {
		if (strcmp(argv[1], modes[i].name) != 0)
			continue;
		words = argv + 2;
		a = words[0] ? strtol(words[0], NULL, 10) : 0;
		b = words[0] && words[1] ? strtol(words[1], NULL, 10) : 0;
		modes[i].run();
		return 0;
	}
	fputs("workload: unknown mode\n", stderr);
	return 2;
}
