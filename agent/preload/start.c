/*
 * The agent's start, and its watch over the objects that the program loads.
 *
 * The start-up code of every executable and library calls __gmon_start__, if there is one, before
 * that object's constructors. Defining it tells us of each dlopen in time, without wrapping dlopen,
 * whose search path depends on its caller. It is the only symbol that the agent exports.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/calls/call_hooks.h"
#include "agent/preload/client.h"
#include "agent/runtime/patcher.h"
#include "agent/runtime/ring.h"

enum {
	MAX_OBJECTS = 8192,
	/* glibc keeps this many keys in the thread itself; setting a later one may call malloc. */
	KEYS_WITHOUT_MALLOC = 32,
};

struct known_object {
	/* Together these tell one object from another. */
	const void *segments;
	uint64_t name_hash;
	bool is_loaded;
	struct patching patching;
	struct hooking hooking;
};

static struct {
	enum { NOT_STARTED, RUNNING, OFF } state;
	struct client client;
	pthread_key_t thread_key;
	unsigned long long loads_seen;
	size_t object_count;
	struct known_object objects[MAX_OBJECTS];
} agent;

static void on_thread_end(void *unused)
{
	runtime_leave_thread();
}

static void watch_this_thread(void)
{
	pthread_setspecific(agent.thread_key, &agent);
}

static void *map_file(int fd, size_t size, int protection, int flags)
{
	void *mapped = mmap(NULL, size, protection, flags, fd, 0);

	return mapped == MAP_FAILED ? NULL : mapped;
}

/* Takes `fd`, which may be -1. */
static void *map_reply(int fd, int protection, int flags, size_t *size)
{
	struct stat status;
	void *mapped = NULL;

	if (fd >= 0 && fstat(fd, &status) == 0) {
		*size = (size_t)status.st_size;
		mapped = map_file(fd, *size, protection, flags);
	}
	if (fd >= 0)
		close(fd);
	return mapped;
}

static bool join(void)
{
	int fd = client_ask(&agent.client, &(struct request){.kind = REQUEST_JOIN}, -1);
	size_t page_bytes = getauxval(AT_PAGESZ);
	size_t shared_bytes = 0;
	struct stat namespace;

	if (fd < 0)
		return false;
	runtime.shared =
		map_reply(fd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, &shared_bytes);
	runtime.identity =
		map_file(-1, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
	if (!runtime.shared || !runtime.identity ||
	    madvise(runtime.identity, page_bytes, MADV_WIPEONFORK) != 0) {
		client_ask(&agent.client, &(struct request){.kind = REQUEST_NO_MEMORY}, -1);
		return false;
	}
	madvise(runtime.shared, shared_bytes, MADV_DONTDUMP);

	const struct shared_memory *shared = runtime.shared;
	uintptr_t vdso = getauxval(AT_SYSINFO_EHDR);

	runtime.identity->pid = (uint32_t)getpid();
	runtime.is_in_tracers_namespace = stat("/proc/self/ns/pid", &namespace) == 0 &&
					  namespace.st_ino == shared->pid_namespace;
	runtime.settings = shared->settings;
	runtime.toggles_callgrind = shared->toggles_callgrind;
	runtime.recording = shared->recording;
	runtime.recording.has_calls = shared->recording.has_calls && returns_can_be_hooked();
	runtime.clock = shared->clock == CLOCK_BY_VDSO && !vdso ? CLOCK_BY_SYSCALL : shared->clock;
	runtime.vdso_clock_gettime =
		(int (*)(clockid_t, struct timespec *))(vdso + shared->vdso_offset);
	if (pthread_key_create(&agent.thread_key, on_thread_end) == 0 &&
	    agent.thread_key < KEYS_WITHOUT_MALLOC)
		runtime.on_new_thread = watch_this_thread;
	return true;
}

static void *ask_about(const struct dl_phdr_info *object, int file, enum request_kind kind,
		       size_t *size)
{
	struct request request = {.kind = kind, .is_executable = !*object->dlpi_name};

	return map_reply(client_ask(&agent.client, &request, file), PROT_READ, MAP_PRIVATE, size);
}

static void prepare_object(const struct dl_phdr_info *object, struct known_object *known)
{
	bool is_executable = !*object->dlpi_name;
	size_t size = 0;

	/* The vDSO has a name, but is no file. */
	if (!is_executable && !strchr(object->dlpi_name, '/'))
		return;
	/* A program built with -pg has one of its own, which later libraries would call instead. */
	if (is_executable)
		hide_export(object, "__gmon_start__");

	int file = open(is_executable ? "/proc/self/exe" : object->dlpi_name,
			O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	if (file < 0)
		return;

	struct patch *patches = ask_about(object, file, REQUEST_PATCHES, &size);

	if (patches) {
		known->patching = patch_object(object, patches, size / sizeof(*patches));
		munmap(patches, size);
	}
	if (runtime.recording.has_calls) {
		known->hooking.plan = ask_about(object, file, REQUEST_CALL_PLAN, &size);
		hook_object(object, &known->hooking);
	}
	close(file);
}

static uint64_t hash_of_name(const char *name)
{
	uint64_t hash = 0;

	for (; *name; name++)
		hash = hash_mix(hash, (unsigned char)*name);
	return hash;
}

static int visit_object(struct dl_phdr_info *object, size_t size, void *unused)
{
	struct known_object seen = {
		.segments = object->dlpi_phdr,
		.name_hash = hash_of_name(object->dlpi_name),
		.is_loaded = true,
	};

	for (size_t i = 0; i < agent.object_count; i++) {
		struct known_object *known = &agent.objects[i];

		if (known->segments == seen.segments && known->name_hash == seen.name_hash &&
		    patching_is_in_place(&known->patching, object) &&
		    hooking_is_in_place(&known->hooking, object)) {
			known->is_loaded = true;
			return 0;
		}
	}
	if (agent.object_count < MAX_OBJECTS) {
		prepare_object(object, &seen);
		agent.objects[agent.object_count++] = seen;
	}
	return 0;
}

static void forget_unloaded_objects(void)
{
	size_t kept = 0;

	for (size_t i = 0; i < agent.object_count; i++) {
		struct known_object *known = &agent.objects[i];

		if (!known->is_loaded) {
			patching_free(&known->patching);
			hooking_free(&known->hooking);
			continue;
		}
		known->is_loaded = false;
		agent.objects[kept++] = *known;
	}
	agent.object_count = kept;
}

/* Runs as a callback only for the sake of the dynamic linker's lock, which is held meanwhile. */
static int catch_up(struct dl_phdr_info *first, size_t size, void *unused)
{
	if (agent.state == NOT_STARTED)
		agent.state = client_init(&agent.client) && join() ? RUNNING : OFF;
	if (agent.state == RUNNING && first->dlpi_adds != agent.loads_seen) {
		agent.loads_seen = first->dlpi_adds;
		dl_iterate_phdr(visit_object, NULL);
		forget_unloaded_objects();
	}
	client_disconnect(&agent.client);
	return 1;
}

/* A constructor too, because a program built with -pg has a __gmon_start__ of its own. */
__attribute__((constructor)) static void look_at_objects(void)
{
	int saved_errno = errno;
	int cancel_state;

	/* With no environment yet, libc itself has not started. */
	if (agent.state == OFF || (agent.state == NOT_STARTED && !environ))
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	dl_iterate_phdr(catch_up, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

__attribute__((destructor)) static void on_process_end(void)
{
	if (agent.state == RUNNING)
		ring_tell_time();
}

__attribute__((visibility("default"))) void on_object_start(void) __asm__("__gmon_start__");

void on_object_start(void)
{
	look_at_objects();
}
