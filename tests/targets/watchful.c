/*
 * Usage: watchful STOP_FILE SCENE...
 * Like patient, for what a stop or a patch could give away: each scene has a thread, and checks its
 * time-outs, its byte counts or its memory until the file appears. "SCENE*N" plays one N times.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <probe.h>
#include <pthread.h>
#include <pty.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum {
	/* A time-out that begins anew after a second is later than this allows. */
	TIME_OUT_MS = 3000,
	SLACK_MS = 700,
	BLOCK_BYTES = 1 << 20,
	PIECES = 16,
	GREEN_THREADS = 8,
	STACK_BYTES = 1 << 17,
};

static const char *stop_file;
static const char *volatile fault;
static volatile long longest_gap_us;
static unsigned char pattern[BLOCK_BYTES];

static void expect(int holds, const char *what)
{
	if (!holds && !fault)
		fault = what;
}

static int is_over(void)
{
	return access(stop_file, F_OK) == 0;
}

static long now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Nearly all its time is spent among the short instructions that a patch covers. */
#ifdef __x86_64__
uint64_t twirl(uint64_t state);
__asm__(".text\n.balign 16\n.type twirl, @function\n.globl twirl\ntwirl:\n.cfi_startproc\n"
	"push %rdi\n.cfi_adjust_cfa_offset 8\npause\npop %rax\n.cfi_adjust_cfa_offset -8\n"
	"inc %rax\nadd $1000, %rax\nret\n.cfi_endproc\n.size twirl, . - twirl\n.balign 16\n");
#else
__attribute__((noipa)) static uint64_t twirl(uint64_t state)
{
	return state + 1001;
}
#endif

__attribute__((noinline)) static void work(uint64_t count)
{
	uint64_t state = 0;

	for (uint64_t i = 0; i < count; i++) {
		PROBE(watchful, step__start);
		state = twirl(state);
		PROBE(watchful, step__end);
	}
	expect(state == 1001 * count, "a wrong sum");
}

static void repeat_wait(int (*wait_once)(int fd), int fd, const char *what)
{
	do {
		long start_us = now_us();
		int has_timed_out = wait_once(fd);
		long waited_ms = (now_us() - start_us) / 1000;

		expect(has_timed_out && waited_ms >= TIME_OUT_MS &&
			       waited_ms < TIME_OUT_MS + SLACK_MS,
		       what);
	} while (!is_over());
}

static int wait_in_epoll(int set)
{
	return epoll_wait(set, &(struct epoll_event){0}, 1, TIME_OUT_MS) == 0;
}

static void in_epoll(void)
{
	repeat_wait(wait_in_epoll, epoll_create1(0), "epoll_wait");
}

/* Code that makes the call itself may count on its registers afterwards. */
static int wait_inline(int set)
{
	struct epoll_event event;
#ifdef __x86_64__
	register long time_out __asm__("r10") = TIME_OUT_MS;
	long result = SYS_epoll_wait;

	__asm__ volatile("syscall"
			 : "+a"(result), "+r"(time_out)
			 : "D"(set), "S"(&event), "d"(1)
			 : "rcx", "r11", "memory");
#else
	register long result __asm__("x0") = set;
	register void *events __asm__("x1") = &event;
	register long count __asm__("x2") = 1;
	register long time_out __asm__("x3") = TIME_OUT_MS;
	register long mask __asm__("x4") = 0;
	register long number __asm__("x8") = SYS_epoll_pwait;

	__asm__ volatile("svc 0"
			 : "+r"(result), "+r"(time_out)
			 : "r"(events), "r"(count), "r"(mask), "r"(number)
			 : "memory");
#endif
	return result == 0 && time_out == TIME_OUT_MS;
}

static void in_own_call(void)
{
	repeat_wait(wait_inline, epoll_create1(0), "an inline epoll_wait");
}

static int wait_for_signal(int unused)
{
	struct timespec time_out = {TIME_OUT_MS / 1000, 0};
	sigset_t wanted;

	sigemptyset(&wanted);
	sigaddset(&wanted, SIGUSR2);
	return sigtimedwait(&wanted, NULL, &time_out) < 0 && errno == EAGAIN &&
	       time_out.tv_sec == TIME_OUT_MS / 1000;
}

static void in_sigtimedwait(void)
{
	repeat_wait(wait_for_signal, 0, "sigtimedwait");
}

static int wait_in_recv(int fd)
{
	return recv(fd, &(char){0}, 1, 0) < 0 && errno == EAGAIN;
}

static int socket_with_time_out(int ends[2], long time_out_ms)
{
	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){time_out_ms / 1000, 0},
		   sizeof(struct timeval));
	return ends[0];
}

static void in_recv(void)
{
	repeat_wait(wait_in_recv, socket_with_time_out((int[2]){0}, TIME_OUT_MS), "recv");
}

static pthread_t start_thread(void *(*play)(void *), void *argument)
{
	pthread_attr_t small;
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, STACK_BYTES);
	expect(pthread_create(&thread, &small, play, argument) == 0, "no thread");
	return thread;
}

static void *answer_at_end(void *fd)
{
	while (!is_over())
		usleep(10000);
	expect(write(*(int *)fd, "late", 4) == 4, "write");
	return NULL;
}

static void in_answered_recv(void)
{
	int ends[2];
	char text[8];

	socket_with_time_out(ends, 600000);
	start_thread(answer_at_end, &ends[1]);
	expect(recv(ends[0], text, sizeof(text), 0) == 4 && memcmp(text, "late", 4) == 0,
	       "an answered recv");
}

/* Half of the bytes that the read waits for are there already. */
static void read_in_halves(int from, int to)
{
	char text[8];

	expect(write(to, "half", 4) == 4, "write");
	start_thread(answer_at_end, &to);
	expect(read(from, text, sizeof(text)) == sizeof(text), "half a read");
}

static void below_low_water(void)
{
	int ends[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &(int){8}, sizeof(int));
	read_in_halves(ends[0], ends[1]);
}

static void at_raw_terminal(void)
{
	struct termios modes = {.c_cflag = CS8 | CREAD, .c_cc[VMIN] = 8};
	int keyboard;
	int terminal;

	if (openpty(&keyboard, &terminal, NULL, &modes, NULL) != 0)
		exit(2);
	read_in_halves(terminal, keyboard);
}

#ifdef CANCELS
static void note_clean_up(int *unused)
{
	stop_file = NULL;
}

static void *wait_for_cancel(void *unused)
{
	int guard __attribute__((cleanup(note_clean_up))) = 0;

	wait_in_recv(socket_with_time_out((int[2]){0}, 600000));
	return NULL;
}

static void cancelling(void)
{
	pthread_t waiter = start_thread(wait_for_cancel, NULL);

	while (!is_over())
		usleep(10000);
	pthread_cancel(waiter);
	pthread_join(waiter, NULL);
	expect(!stop_file, "no clean-up");
}
#endif

struct ring {
	int fd;
	struct io_uring_sqe *entry;
	volatile unsigned *tail, *done, *seen;
};

static struct ring open_ring(unsigned flags)
{
	struct io_uring_params p = {.flags = flags, .sq_thread_idle = 1000};
	int fd = (int)syscall(SYS_io_uring_setup, 1, &p);
	char *queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (fd < 0)
		exit(2);
	return (struct ring){
		fd, mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES),
		(void *)(queues + p.sq_off.tail), (void *)(queues + p.cq_off.tail),
		(void *)(queues + p.cq_off.head)};
}

/* Returns whether the one call took the entry, and saw it done. */
static int run_in_ring(const struct ring *ring, struct io_uring_sqe entry, unsigned flags)
{
	*ring->entry = entry;
	__sync_fetch_and_add(ring->tail, 1);
	return syscall(SYS_io_uring_enter, ring->fd, 1, 1, IORING_ENTER_GETEVENTS | flags, 0, 0) ==
		       1 &&
	       (*ring->seen)++ != *ring->done;
}

static int wait_in_ring(int unused)
{
	struct timespec time_out = {TIME_OUT_MS / 1000, 0};
	struct ring ring = open_ring(0);

	return run_in_ring(
		&ring,
		(struct io_uring_sqe){IORING_OP_TIMEOUT, .addr = (uintptr_t)&time_out, .len = 1},
		0);
}

static void in_ring(void)
{
	repeat_wait(wait_in_ring, 0, "io_uring_enter");
}

static void write_through_ring(unsigned setup_flags, unsigned enter_flags)
{
	struct ring ring = open_ring(setup_flags);
	int file = memfd_create("written", 0);

	while (!is_over()) {
		expect(run_in_ring(&ring,
				   (struct io_uring_sqe){IORING_OP_WRITE, IOSQE_ASYNC, .fd = file,
							 .addr = (uintptr_t)pattern,
							 .len = BLOCK_BYTES},
				   enter_flags),
		       "a write through a ring");
		work(1);
	}
}

static void with_ring_workers(void)
{
	write_through_ring(0, 0);
}

static void with_ring_poller(void)
{
	write_through_ring(IORING_SETUP_SQPOLL, IORING_ENTER_SQ_WAKEUP);
}

static void cut_in_pieces(struct iovec pieces[static PIECES], void *block)
{
	for (size_t i = 0; i < PIECES; i++)
		pieces[i] = (struct iovec){(char *)block + i * (BLOCK_BYTES / PIECES),
					   BLOCK_BYTES / PIECES};
}

/* On arm64, newer kernels erase a call's first argument, and these two wrappers keep no copy. */
#ifdef __x86_64__
#define KEEPS_ARGUMENTS 1
#else
#define KEEPS_ARGUMENTS 0
#endif

static void reading(void)
{
	int random = open("/dev/urandom", O_RDONLY);
	void *block = malloc(BLOCK_BYTES);
	struct iovec pieces[PIECES];

	cut_in_pieces(pieces, block);
	while (!is_over()) {
		expect(read(random, block, BLOCK_BYTES) == BLOCK_BYTES, "a short read");
		expect(readv(random, pieces, PIECES) == BLOCK_BYTES, "a short readv");
		expect(!KEEPS_ARGUMENTS || getrandom(block, BLOCK_BYTES, 0) == BLOCK_BYTES,
		       "a short getrandom");
		work(1);
	}
	free(block);
}

static void *check_blocks(void *fd)
{
	unsigned char *block = malloc(BLOCK_BYTES);

	for (ssize_t size; (size = recv(*(int *)fd, block, BLOCK_BYTES, MSG_WAITALL)) != 0;) {
		expect(size == BLOCK_BYTES, "a short recv");
		expect(memcmp(block, pattern, BLOCK_BYTES) == 0, "other bytes than were sent");
		usleep(300);
	}
	free(block);
	return NULL;
}

static void sending(void)
{
	int file = memfd_create("sent", 0);
	struct iovec pieces[PIECES];
	int ends[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
	cut_in_pieces(pieces, pattern);
	expect(write(file, pattern, BLOCK_BYTES) == BLOCK_BYTES, "no file to send");

	pthread_t receiver = start_thread(check_blocks, &ends[1]);

	while (!is_over()) {
		expect(write(ends[0], pattern, BLOCK_BYTES) == BLOCK_BYTES, "a short write");
		expect(writev(ends[0], pieces, PIECES) == BLOCK_BYTES, "a short writev");
		expect(send(ends[0], pattern, BLOCK_BYTES, MSG_NOSIGNAL) == BLOCK_BYTES,
		       "a short send");
		expect(sendmsg(ends[0], &(struct msghdr){.msg_iov = pieces, .msg_iovlen = PIECES},
			       0) == BLOCK_BYTES,
		       "a short sendmsg");
		expect(!KEEPS_ARGUMENTS ||
			       sendfile(ends[0], file, &(off_t){0}, BLOCK_BYTES) == BLOCK_BYTES,
		       "a short sendfile");
		work(1);
	}
	close(ends[0]);
	pthread_join(receiver, NULL);
}

/* Each read is short by right, and one that went on would wait for ever. */
static void reading_scraps(void)
{
	char text[64];
	int ends[2];

	expect(pipe(ends) == 0, "no pipe");
	while (!is_over())
		for (int i = 0; i < 100; i++)
			expect(write(ends[1], "scrap", 5) == 5 &&
				       read(ends[0], text, sizeof(text)) == 5,
			       "a scrap");
}

static ucontext_t green_threads[GREEN_THREADS];
static volatile int current;

static void preempt(int number)
{
	int last = current;

	current = (last + 1) % GREEN_THREADS;
	swapcontext(&green_threads[last], &green_threads[current]);
}

static void work_for_ever(void)
{
	for (;;)
		work(1000);
}

/* It must be the only scene. The first green thread is the one that ends it. */
static void being_preempted(void)
{
	for (int i = 1; i < GREEN_THREADS; i++) {
		getcontext(&green_threads[i]);
		green_threads[i].uc_stack = (stack_t){malloc(STACK_BYTES), 0, STACK_BYTES};
		makecontext(&green_threads[i], work_for_ever, 0);
	}
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = preempt, .sa_flags = SA_RESTART},
		  NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
	while (!is_over())
		work(1000);
	signal(SIGALRM, SIG_IGN);
}

/* A buffer takes the place of ./libtarget.so as soon as that is unloaded. */
static void unloading(void)
{
	int memory = open("/proc/self/mem", O_RDONLY);

	for (unsigned round = 0; !is_over(); round++) {
		void *library = dlopen("./libtarget.so", RTLD_NOW);
		void (*call)(long) = dlsym(library, "library_work");
		size_t size = 5 * (size_t)getpagesize();
		Dl_info place;

		dladdr(call, &place);
		call(3);
		usleep(round * 7919 % 20000);

		unsigned char *copy = calloc(size, 1);

		/* This way, since a gap between its segments may not be readable. */
		expect(pread(memory, copy, size, (off_t)place.dli_fbase) > 0, "no copy");
		dlclose(library);

		unsigned char *buffer =
			mmap(place.dli_fbase, size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

		/* With the same bytes, so that no look at them alone can tell. */
		if (buffer != MAP_FAILED) {
			memcpy(buffer, copy, size);
			usleep(4000);
			expect(memcmp(buffer, copy, size) == 0, "a buffer was written to");
			munmap(buffer, size);
		}
		free(copy);
	}
}

static void busy(void)
{
	for (long last_us = now_us(), round = 0; round % 1000 != 0 || !is_over(); round++) {
		work(10);

		long gap_us = now_us() - last_us;

		last_us += gap_us;
		longest_gap_us = gap_us > longest_gap_us ? gap_us : longest_gap_us;
	}
}

static void dozing(void)
{
	while (!is_over()) {
		expect(usleep(200000) == 0, "usleep");
		work(1);
	}
}

/* It is held until the first scene ends. */
static pthread_mutex_t curtain = PTHREAD_MUTEX_INITIALIZER;

static void idling(void)
{
	pthread_mutex_lock(&curtain);
	pthread_mutex_unlock(&curtain);
}

static const struct scene {
	const char *name;
	void (*play)(void);
} scenes[] = {
	{"epoll", in_epoll},
	{"inline", in_own_call},
	{"sigtimedwait", in_sigtimedwait},
	{"recv", in_recv},
	{"answered", in_answered_recv},
	{"lowat", below_low_water},
	{"terminal", at_raw_terminal},
#ifdef CANCELS
	{"cancel", cancelling},
#endif
	{"ring", in_ring},
	{"workers", with_ring_workers},
	{"poller", with_ring_poller},
	{"read", reading},
	{"send", sending},
	{"scraps", reading_scraps},
	{"green", being_preempted},
	{"unload", unloading},
	{"busy", busy},
	{"doze", dozing},
	{"idle", idling},
};

static void *play(void *scene)
{
	((const struct scene *)scene)->play();
	return NULL;
}

static const struct scene *scene_named(const char *word)
{
	for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
		if (strcspn(word, "*") == strlen(scenes[i].name) &&
		    strncmp(word, scenes[i].name, strlen(scenes[i].name)) == 0)
			return &scenes[i];
	exit(2);
}

int main(int argc, char **argv)
{
	static pthread_t threads[4096];
	size_t count = 0;

	if (argc < 3)
		return 2;
	stop_file = argv[1];
	pthread_mutex_lock(&curtain);
	for (size_t i = 0; i < BLOCK_BYTES; i++)
		pattern[i] = (unsigned char)(i % 251);
	for (int i = 3; i < argc; i++) {
		const char *times = strchr(argv[i], '*');

		for (long left = times ? strtol(times + 1, NULL, 10) : 1; left > 0; left--)
			threads[count++] = start_thread(play, (void *)scene_named(argv[i]));
	}
	puts("ready");
	fflush(stdout);
	scene_named(argv[2])->play();
	pthread_mutex_unlock(&curtain);
	while (count > 0)
		pthread_join(threads[--count], NULL);
	printf("%s %ld free\n", fault ?: "right", longest_gap_us);
	return fault != NULL;
}
