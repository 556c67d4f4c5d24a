/* Makes system calls in each of the ways that programs do. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static sigjmp_buf escape;
static int ends[2];

/* As rustix and Go make them. */
static inline long own_call(long number)
{
#ifdef __x86_64__
	__asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
	return number;
#else
	register long x8 __asm__("x8") = number;
	register long x0 __asm__("x0");

	__asm__ volatile("svc 0" : "=r"(x0) : "r"(x8) : "memory");
	return x0;
#endif
}

static void *plain_calls(void *unused)
{
	for (int i = 0; i < 10; i++)
		if (getppid() != syscall(SYS_getppid) || own_call(SYS_getppid) <= 0)
			abort();
	return unused;
}

static void use_files(void)
{
	int zero = open("/dev/zero", O_RDONLY);
	char byte = 0;
	struct stat status;

	for (int i = 0; i < 5; i++)
		printf("%zd", read(zero, &byte, 1));
	printf(" %zd", write(ends[1], &byte, 1));
	printf(" %zd", read(ends[0], &byte, 1));
	for (int i = 0; i < 3; i++)
		printf(" %d", chdir(i ? "/no such place" : "/dev/zero") ? errno : 0);
	printf(" %d\n", chdir("/"));
	syscall(SYS_newfstatat, zero, "", &status, AT_EMPTY_PATH);
	syscall(SYS_faccessat, open("/dev", O_PATH), "null", F_OK);
	syscall(SYS_faccessat, AT_FDCWD, "dev", F_OK);
	close(zero);
}

static void *block(void *unused)
{
	char byte;

	return read(ends[0], &byte, 1) ? NULL : unused;
}

static void use_threads(void)
{
	pthread_t threads[4];
	void *result;

	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], NULL, i ? plain_calls : block, NULL);
	/* musl has such a one unmap its own stack. */
	pthread_detach(threads[1]);
	usleep(50000);
	pthread_cancel(threads[0]);
	pthread_join(threads[0], &result);
	pthread_join(threads[2], NULL);
	pthread_join(threads[3], NULL);
	printf("cancelled: %d\n", result == PTHREAD_CANCELED);
}

static void use_children(void)
{
	char *program = "/proc/self/exe";
	pid_t child;
	int status;

	fflush(stdout);
	for (int way = 0; way < 3; way++) {
		if (way == 0 && (child = fork()) == 0)
			_exit(plain_calls(NULL) ? 1 : 3);
		if (way == 1 && (child = vfork()) == 0) /* NOLINT */
			_exit(4);
		if (way == 2)
			posix_spawn(&child, program, NULL, NULL, (char *[]){program, "child", NULL},
				    environ);
		waitpid(child, &status, 0);
		printf("child: %d\n", WEXITSTATUS(status));
	}
}

static void on_alarm(int number)
{
	static int times;

	(void)number;
	if (getppid() && times++ > 0)
		siglongjmp(escape, 1);
}

/* The first read is restarted, and then left. */
static void use_signals(void)
{
	struct itimerval timer = {{0, 10000}, {0, 10000}};

	signal(SIGALRM, on_alarm);
	if (!sigsetjmp(escape, 0)) {
		setitimer(ITIMER_REAL, &timer, NULL);
		block(NULL);
	}
	puts("interrupted");
}

static void lose_thread_pointer(void)
{
#ifdef __x86_64__
	/* arch_prctl sets it to 0, getppid follows, and it is set back. */
	__asm__ volatile("mov %%fs:0, %%rdx; mov $0x1002, %%edi; xor %%esi, %%esi\n"
			 "mov $158, %%eax; syscall; nopl 1(%%rax, %%rax)\n"
			 "mov $110, %%eax; syscall; mov %%rdx, %%rsi; nopl 1(%%rax, %%rax)\n"
			 "mov $158, %%eax; syscall"
			 :
			 :
			 : "rax", "rcx", "rdx", "rsi", "rdi", "r11", "memory");
#endif
}

static int leave_at_once(void *unused)
{
	_exit(getppid() > 0 ? 3 : 4);
}

/* As a browser's sandbox does. */
static void start_child_with_empty_storage(bool is_by_clone3)
{
	static char stack[65536] __attribute__((aligned(16)));
	static char storage[16384] __attribute__((aligned(64)));
	int status = 0;
	/* The flags, the signal and the storage of a `struct clone_args`, which musl lacks. */
	size_t arguments[8] = {CLONE_SETTLS, [4] = SIGCHLD, [7] = (size_t)storage};

	if (!is_by_clone3)
		clone(leave_at_once, stack + sizeof(stack),
		      CLONE_VM | CLONE_VFORK | CLONE_SETTLS | SIGCHLD, NULL, NULL, storage);
	else if (syscall(SYS_clone3, &arguments, sizeof(arguments)) == 0)
		leave_at_once(NULL);
	wait(&status);
	printf("child: %x\n", status);
}

static void call_in_handler(int number)
{
	(void)number;
	syscall(SYS_getuid);
}

static void interrupt_from_higher_stack(void)
{
	char stack[65536];
	struct sigaction action = {.sa_handler = call_in_handler, .sa_flags = SA_ONSTACK};

	sigaltstack(&(stack_t){stack, .ss_size = sizeof(stack)}, NULL);
	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, NULL);
	for (int i = 0; i < 1000000; i++)
		getegid();
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

int main(int count, char **words)
{
	const char *wanted = count > 1 ? words[1] : "";
	char byte;

	if (strcmp(wanted, "child") == 0)
		return plain_calls(NULL) ? 1 : 5;
	if (strstr(wanted, "wait") &&
	    (puts("ready") < 0 || fflush(stdout) || read(0, &byte, 1) < 0))
		return 1;
	if (pipe(ends) != 0)
		return 1;
	plain_calls(NULL);
	use_files();
	if (strstr(wanted, "threads"))
		use_threads();
	if (strstr(wanted, "children"))
		use_children();
	if (strstr(wanted, "signals"))
		use_signals();
	if (strstr(wanted, "pointer"))
		lose_thread_pointer();
	if (strstr(wanted, "storage"))
		start_child_with_empty_storage(strstr(wanted, "storage3"));
	if (strstr(wanted, "altstack"))
		interrupt_from_higher_stack();
	return 7;
}
