/* Leaves scopes in every way. Compiles as C and as C++, and prints how many labels it made. */
#include <probe.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#ifdef __cplusplus
#include <string>
#endif

static volatile int labels_made;
static jmp_buf landing;

static const char *colour(int i)
{
	labels_made = labels_made + 1;
	return i % 3 == 0 ? "red" : "blue";
}

static int leave_by_return(int i)
{
	PROBE_SCOPE(scopes, returns, i);
	if (i % 2)
		return 1;
	return 2;
}

static void leave_loops(void)
{
	for (int i = 0;; i++) {
		PROBE_SCOPE(scopes, loops);
		if (i == 6)
			break;
		if (i % 2)
			continue;
	}
	{
		PROBE_SCOPE(scopes, jumps);
		goto out;
	}
out:;
}

static void nest(int depth)
{
	PROBE_SCOPE(scopes, outer);
	PROBE_SCOPE(scopes, inner);
	if (depth > 1)
		nest(depth - 1);
}

/* pthread_exit unwinds the stack as an exception does. */
static void *leave_by_unwinding(void *unused)
{
	PROBE_SCOPE(scopes, unwinds);
	pthread_exit(unused);
}

static void leave_by_longjmp(void)
{
	PROBE_SCOPE(scopes, skipped);
	if (labels_made >= 0)
		longjmp(landing, 1);
}

static void label(int i)
{
#ifdef __cplusplus
	PROBE_SCOPE_LABEL(scopes, labelled, std::string(colour(i)).c_str(), i);
	try {
		PROBE_SCOPE(scopes, throws);
		throw i;
	} catch (int) {
	}
#else
	PROBE_SCOPE_LABEL(scopes, labelled, colour(i), i);
#endif
	PROBE_LABEL(scopes, event, i == 0 ? NULL : "tick");
}

int main(void)
{
	pthread_t thread;

	for (int i = 0; i < 9; i++) {
		leave_by_return(i);
		label(i);
	}
	leave_loops();
	nest(4);
	pthread_create(&thread, NULL, leave_by_unwinding, NULL);
	pthread_join(thread, NULL);
	if (!setjmp(landing))
		leave_by_longjmp();
	printf("labels made: %d\n", labels_made);
	return 0;
}
