#include "agent/preload/libc_hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/mman.h>
#include <linux/sched.h>

#include "agent/machine/stub.h"
#include "agent/preload/client.h"
#include "agent/preload/patcher.h"
#include "agent/preload/vfork.h"
#include "agent/runtime/memory.h"
#include "agent/runtime/text.h"
#include "agent/runtime/unwind_rules.h"
#include "core/restrictions.h"

extern char **program_environment __asm__("environ") __attribute__((weak, visibility("default")));

static int (*real_prctl)(int option, ...);
static long (*real_syscall)(long number, ...);
static int (*real_madvise)(uintptr_t start, size_t size, int advice);

static void begin_restriction(enum restriction restriction)
{
	if (restriction != ADDS_FILTER) {
		post_notice(NOTICE_NO_CLOCK, "");
		runtime_withdraw();
		sandbox_forbid_all();
	}
	sandbox_begin_change();
}

static void end_restriction(enum restriction restriction, bool has_worked, long filter)
{
	bool is_added = restriction == ADDS_FILTER && has_worked;

	sandbox_end_change(is_added ? (const void *)filter : NULL);
	if (is_added)
		vouch_for_filters();
}

static int hooked_prctl(int option, long a, long b, long c, long d)
{
	enum restriction restriction = restriction_of(SYS_prctl, (uint64_t)option, (uint64_t)a);

	if (!restriction)
		return real_prctl(option, a, b, c, d);
	begin_restriction(restriction);

	int result = real_prctl(option, a, b, c, d);

	end_restriction(restriction, result == 0, b);
	return result;
}

/* Both system calls have the filter as their third argument. */
__attribute__((noinline)) static long restricting_syscall(long number, long a, long b, long c,
							  long d, long e)
{
	enum restriction restriction = restriction_of(number, (uint64_t)a, (uint64_t)b);

	if (!restriction)
		return real_syscall(number, a, b, c, d, e);
	begin_restriction(restriction);

	long result = real_syscall(number, a, b, c, d, e);

	end_restriction(restriction, result >= 0, c);
	return result;
}

typedef int adviser(uintptr_t start, size_t size, int advice);

/* Dropped code comes back as it is in its file. So patched pages stay, which the program cannot
 * tell. */
static int advise_around_patches(adviser *advise, uintptr_t start, size_t size, int advice)
{
	enum { DONTNEED_LOCKED = 24 };
	uintptr_t end = start + size;
	uintptr_t hooked = loader_hooked_page();

	if ((advice != MADV_DONTNEED && advice != DONTNEED_LOCKED) || start != page_start(start) ||
	    end <= start)
		return advise(start, size, advice);
	for (uintptr_t kept; start < end; start = kept + runtime.page_bytes) {
		kept = first_patched_page((struct range){
			start, hooked && hooked >= start && hooked < end ? hooked : end});
		if (kept == end)
			return advise(start, end - start, advice);
		if (kept > start && advise(start, kept - start, advice) != 0)
			return -1;
	}
	return 0;
}

static int hooked_madvise(uintptr_t start, size_t size, int advice)
{
	return advise_around_patches(real_madvise, start, size, advice);
}

static int advise_by_syscall(uintptr_t start, size_t size, int advice)
{
	return (int)real_syscall(SYS_madvise, start, size, advice);
}

static long hooked_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	if ((int)number == SYS_prctl || (int)number == SYS_seccomp)
		return restricting_syscall((int)number, a, b, c, d, e);
	if ((int)number == SYS_madvise)
		return advise_around_patches(advise_by_syscall, (uintptr_t)a, (size_t)b, (int)c);
	return real_syscall(number, a, b, c, d, e, f);
}

enum { OF_THE_PROGRAM = -1, AFTER_THE_WORDS = -2 };

/* How a function names its program. A descriptor is the first argument. */
enum naming {
	BY_PATH,
	BY_SEARCH,
	BY_DESCRIPTOR,
	BY_DESCRIPTOR_AND_PATH,
	ALWAYS_THE_SHELL,
	NO_PROGRAM
};

/* The child that it makes in our memory. libc's own child runs only libc's code. */
enum child { NO_CHILD, CHILD_OF_LIBC, CHILD_OF_VFORK, CHILD_OF_CLONE };

/* In the order of EXEC_THUNK_NUMBERS. The numbers are those of arguments. */
static const struct exec_function {
	const char *name;
	size_t path;
	int environment;
	enum naming naming;
	enum child child;
} exec_functions[] = {
	{"execve", 0, 2, BY_PATH, NO_CHILD},
	{"execv", 0, OF_THE_PROGRAM, BY_PATH, NO_CHILD},
	{"execvp", 0, OF_THE_PROGRAM, BY_SEARCH, NO_CHILD},
	{"execvpe", 0, 2, BY_SEARCH, NO_CHILD},
	{"execl", 0, OF_THE_PROGRAM, BY_PATH, NO_CHILD},
	{"execlp", 0, OF_THE_PROGRAM, BY_SEARCH, NO_CHILD},
	{"execle", 0, AFTER_THE_WORDS, BY_PATH, NO_CHILD},
	{"fexecve", 0, 2, BY_DESCRIPTOR, NO_CHILD},
	{"execveat", 1, 3, BY_DESCRIPTOR_AND_PATH, NO_CHILD},
	{"posix_spawn", 1, 5, BY_PATH, CHILD_OF_LIBC},
	{"posix_spawnp", 1, 5, BY_SEARCH, CHILD_OF_LIBC},
	{"pidfd_spawn", 1, 5, BY_PATH, CHILD_OF_LIBC},
	{"pidfd_spawnp", 1, 5, BY_SEARCH, CHILD_OF_LIBC},
	{"system", 0, OF_THE_PROGRAM, ALWAYS_THE_SHELL, CHILD_OF_LIBC},
	{"popen", 0, OF_THE_PROGRAM, ALWAYS_THE_SHELL, CHILD_OF_LIBC},
	{"vfork", 0, 0, NO_PROGRAM, CHILD_OF_VFORK},
	{"clone", 0, 0, NO_PROGRAM, CHILD_OF_CLONE},
};

enum { EXEC_FUNCTIONS = sizeof(exec_functions) / sizeof(*exec_functions) };

void *real_exec_functions[EXEC_FUNCTIONS];

static char *const *environment_of(const struct exec_function *function, const uintptr_t *saved)
{
	size_t index = 1;

	if (function->environment == OF_THE_PROGRAM)
		return program_environment;
	if (function->environment != AFTER_THE_WORDS)
		return (char *const *)saved_argument(saved, (size_t)function->environment);
	while (saved_argument(saved, index))
		index++;
	return (char *const *)saved_argument(saved, index + 1);
}

static const char *setting_in(char *const *environment, const char *prefix)
{
	const char *value = NULL;

	for (; environment && *environment; environment++)
		value = text_after(*environment, prefix) ?: value;
	return value;
}

static long open_program(int directory, const char *path)
{
	return safe_syscall(SYS_openat, directory, (long)path,
			    O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0, 0);
}

static long open_on_search_path(const char *name)
{
	const char *at = setting_in(program_environment, "PATH=") ?: "/bin:/usr/bin";
	size_t size = text_length(name) + 1;
	char path[PATH_MAX / 4];
	long fd = -ENOENT;

	for (size_t length; fd < 0 && fd != SANDBOX_REFUSAL && *at;
	     at += length + (at[length] == ':')) {
		for (length = 0; at[length] && at[length] != ':';)
			length++;
		if (length + 1 + size > sizeof(path))
			continue;
		put_bytes(put_bytes(put_bytes(path, at, length), "/", length > 0), name, size);
		fd = open_program(AT_FDCWD, path);
	}
	return fd;
}

static const char *path_of(const struct exec_function *function, const uintptr_t *saved)
{
	if (function->naming == ALWAYS_THE_SHELL)
		return "/bin/sh";
	return function->naming == BY_DESCRIPTOR
		       ? ""
		       : (const char *)saved_argument(saved, function->path);
}

static long open_as_named(enum naming naming, int descriptor, const char *path)
{
	if (naming == BY_SEARCH && !text_contains(path, "/"))
		return open_on_search_path(path);
	if (naming != BY_DESCRIPTOR && naming != BY_DESCRIPTOR_AND_PATH)
		return open_program(AT_FDCWD, path);
	return *path ? open_program(descriptor, path)
		     : safe_syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, 0, 0, 0);
}

/* rust_perf enters a program from outside if that will have no agent. */
static void announce_program(const struct exec_function *function, const uintptr_t *saved)
{
	const char *path = path_of(function, saved);
	char *const *environment = environment_of(function, saved);

	if (!path || !(LOAD_ONCE(runtime.shared->tracer) & FUTEX_TID_MASK))
		return;

	const struct agent_address *address = client_address_in(environment);
	const char *preloaded = setting_in(environment, "LD_PRELOAD=");
	long fd = open_as_named(function->naming, (int)saved_argument(saved, 0), path);
	struct client client = {.connection = -1};

	if (fd == -ENOENT || fd == -ENOTDIR)
		return;
	if (!*path)
		path = "a program that was run by descriptor";

	struct request request = {.kind = REQUEST_EXEC,
				  .tid = (uint32_t)safe_syscall(SYS_gettid, 0, 0, 0, 0, 0),
				  .keeps_agent = address && preloaded &&
						 text_contains(preloaded, "rust_perf")};
	bool is_sandboxed = fd == SANDBOX_REFUSAL || count_filters() > harmless_filters(address);

	if (fd >= 0 && !is_sandboxed)
		client_ask(&client, &request, (int)fd, &(struct reply){0});
	if (is_sandboxed || (client.has_given_up && !client.has_sent))
		post_notice(NOTICE_EXEC_IN_SANDBOX, path);
	else if (fd < 0 && !request.keeps_agent)
		post_notice(NOTICE_EXEC_WITHOUT_AGENT, path);
	client_disconnect(&client);
	safe_close(fd);
}

static void expect_child(enum child child, const void *function, const uintptr_t *saved)
{
	/* A signal handler may come first, and in libc also the function's own calls. */
	enum { HITS_BEFORE_VFORK = 16, HITS_BEFORE_SPAWN = 256 };
	uintptr_t flags =
		child == CHILD_OF_CLONE ? saved_argument(saved, 2) : CLONE_VM | CLONE_VFORK;

	if (!tracer_is_there() || (flags & (CLONE_VM | CLONE_SETTLS | CLONE_THREAD)) != CLONE_VM ||
	    !(child == CHILD_OF_LIBC ? has_patches_around(function) : has_patches_around(NULL)))
		return;
	if (flags & CLONE_VFORK)
		expect_waited_child(child == CHILD_OF_LIBC ? HITS_BEFORE_SPAWN : HITS_BEFORE_VFORK);
	else
		expect_concurrent_child();
}

void before_exec(uint32_t number, const uintptr_t *saved)
{
	const struct exec_function *function = &exec_functions[number];

	if (function->naming != NO_PROGRAM)
		announce_program(function, saved);
	if (function->child)
		expect_child(function->child, real_exec_functions[number], saved);
}

static int (*real_find_object)(const void *address, struct found_object *found);

/* libgcc's unwinder asks this for the rules at an address, and a stub lies in no object. */
static int hooked_find_object(const void *address, struct found_object *found)
{
	/* The unwinder reads them before it asks again, but a signal handler may come between. */
	enum { NESTED_WALKS = 2 };
	static __thread struct {
		struct unwind_rules rules[NESTED_WALKS];
		unsigned count;
	} latest __attribute__((tls_model("initial-exec")));
	int result = real_find_object(address, found);
	const struct area_entry *area =
		result == 0 ? NULL : area_at(runtime.directory, (uintptr_t)address);

	if (!area)
		return result;

	struct stub_state state = state_in_area(area, (uintptr_t)address);
	struct unwind_rules *rules = &latest.rules[latest.count++ % NESTED_WALKS];

	write_unwind_rules(rules, (uintptr_t)address, state);
	real_find_object((const void *)state.address, found);
	*found = (struct found_object){0, address, (const char *)address + 1, found->map, rules};
	return 0;
}

struct import_hook choose_libc_hook(const char *name)
{
	static const struct named_hook hooks[] = {
		{"prctl", {hooked_prctl, &real_prctl}},
		{"madvise", {hooked_madvise, &real_madvise}},
		{"syscall", {hooked_syscall, &real_syscall}},
		{"_dl_find_object", {hooked_find_object, &real_find_object}},
		{0},
	};

	for (size_t i = 0; i < EXEC_FUNCTIONS; i++)
		if (text_equals(name, exec_functions[i].name))
			return (struct import_hook){(char *)exec_thunks + i * EXEC_THUNK_BYTES,
						    &real_exec_functions[i]};
	return find_hook(hooks, name);
}
