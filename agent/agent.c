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

#include "client.h"
#include "patcher.h"
#include "runtime.h"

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

static bool join(void)
{
	int fd = client_ask(&agent.client, &(struct request){.kind = REQUEST_JOIN}, -1);
	size_t page_bytes = getauxval(AT_PAGESZ);
	struct stat namespace;

	if (fd < 0)
		return false;
	runtime.shared =
		map_file(fd, SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE);
	close(fd);
	runtime.identity =
		map_file(-1, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
	if (!runtime.shared || !runtime.identity ||
	    madvise(runtime.identity, page_bytes, MADV_WIPEONFORK) != 0) {
		client_ask(&agent.client, &(struct request){.kind = REQUEST_NO_MEMORY}, -1);
		return false;
	}
	madvise(runtime.shared, SHARED_BYTES, MADV_DONTDUMP);

	const struct shared_memory *shared = runtime.shared;
	uintptr_t vdso = getauxval(AT_SYSINFO_EHDR);

	runtime.identity->pid = (uint32_t)getpid();
	runtime.is_in_tracers_namespace = stat("/proc/self/ns/pid", &namespace) == 0 &&
					  namespace.st_ino == shared->pid_namespace;
	runtime.settings = shared->settings;
	runtime.clock = shared->clock == CLOCK_BY_VDSO && !vdso ? CLOCK_BY_SYSCALL : shared->clock;
	runtime.vdso_clock_gettime =
		(int (*)(clockid_t, struct timespec *))(vdso + shared->vdso_offset);
	if (pthread_key_create(&agent.thread_key, on_thread_end) == 0 &&
	    agent.thread_key < KEYS_WITHOUT_MALLOC)
		runtime.on_new_thread = watch_this_thread;
	return true;
}

static struct patching ask_and_patch(const struct dl_phdr_info *object)
{
	struct request request = {.kind = REQUEST_PATCHES, .is_executable = !*object->dlpi_name};
	struct patching patching = {0};
	struct stat status;

	/* The vDSO has a name, but is no file. */
	if (!request.is_executable && !strchr(object->dlpi_name, '/'))
		return patching;

	int file = open(request.is_executable ? "/proc/self/exe" : object->dlpi_name,
			O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	int reply = file < 0 ? -1 : client_ask(&agent.client, &request, file);

	if (reply >= 0 && fstat(reply, &status) == 0) {
		size_t size = (size_t)status.st_size;
		struct patch *patches = map_file(reply, size, PROT_READ, MAP_PRIVATE);

		if (patches) {
			patching = patch_object(object, patches, size / sizeof(*patches));
			munmap(patches, size);
		}
	}
	if (reply >= 0)
		close(reply);
	if (file >= 0)
		close(file);
	return patching;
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
	struct known_object seen = {object->dlpi_phdr, hash_of_name(object->dlpi_name), true, {0}};

	for (size_t i = 0; i < agent.object_count; i++) {
		struct known_object *known = &agent.objects[i];

		if (known->segments == seen.segments && known->name_hash == seen.name_hash &&
		    patching_is_in_place(&known->patching, object)) {
			known->is_loaded = true;
			return 0;
		}
	}
	if (agent.object_count < MAX_OBJECTS) {
		seen.patching = ask_and_patch(object);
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

__attribute__((visibility("default"))) void on_object_start(void) __asm__("__gmon_start__");

void on_object_start(void)
{
	look_at_objects();
}
