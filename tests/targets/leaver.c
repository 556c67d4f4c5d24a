/*
 * Usage: leaver early|late|raw|relay|chain|exec
 * A process whose main thread goes away. Another thread makes 100 calls of its own span and 100 of
 * library.c's, once when the file "first" appears and again when "second" does.
 *
 *	early	main leaves at once
 *	late	main leaves during the first calls; raw: the same without pthread_exit
 *	relay	main leaves at once, and a third thread makes the second calls
 *	chain	main leaves once "first" is there, and ten threads in turn make 100 calls
 *	exec	the thread runs the program afresh, and that makes the second calls
 */
#include <probe.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void library_work(long count);

static char **words;
static volatile int calls_made;

static int is(const char *mode)
{
	return strcmp(words[1], mode) == 0;
}

static void *work_after(void *gate)
{
	printf("waiting for %s\n", (const char *)gate);
	while (access(gate, F_OK) != 0)
		usleep(1000);
	for (int i = 0; i < 100; i++, calls_made++) {
		PROBE_LAZY(leaver, work__start);
		PROBE(leaver, work__end);
		library_work(1);
		usleep(100);
	}
	return NULL;
}

static void *run_in_chain(void *gate)
{
	pthread_t next;

	work_after(gate);
	if (calls_made < 1000)
		pthread_create(&next, NULL, run_in_chain, gate);
	else
		puts("waiting for second");
	return NULL;
}

static void *run(void *unused)
{
	pthread_t next;

	if (is("chain"))
		return run_in_chain("first");
	work_after("first");
	if (is("exec"))
		execl(words[0], words[0], "again", NULL);
	if (!is("relay"))
		return work_after("second");
	pthread_create(&next, NULL, work_after, "second");
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	words = argv;
	setvbuf(stdout, NULL, _IOLBF, 0);
	if (is("again"))
		return work_after("second") != NULL;
	pthread_create(&thread, NULL, run, NULL);
	while (is("exec") || ((is("late") || is("raw") || is("chain")) && calls_made < 20))
		usleep(100);
	if (is("raw"))
		syscall(SYS_exit, 0);
	pthread_exit(NULL);
}
