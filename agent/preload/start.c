/*
 * The way in by LD_PRELOAD: joins rust_perf, and hears of the objects that the program loads.
 *
 * The dynamic linker tells of each change through loader_call_on_changes, but before it relocates.
 * So imports are hooked from __gmon_start__, which the start-up code of an executable or library
 * calls before that object's constructors. Neither wraps dlopen, whose search depends on its
 * caller.
 */
#include <linux/membarrier.h>
#include <linux/prctl.h>
#include <sys/mman.h>

#include "agent/preload/imports.h"
#include "agent/preload/objects.h"
#include "agent/preload/patcher.h"
#include "agent/preload/vfork.h"
#include "agent/runtime/dispatch.h"
#include "agent/runtime/memory.h"
#include "agent/runtime/ring.h"

#define EXPORTED_AS(name) __asm__(name) __attribute__((visibility("default")))

/* glibc keeps this many keys in the thread itself; setting a later one may call malloc. */
enum { KEYS_WITHOUT_MALLOC = 32 };

static struct {
	enum { NOT_STARTED, RUNNING, OFF } state;
	bool hears_of_changes;
	/* Of the thread whose dlopen has yet to reach __gmon_start__. */
	const struct thread_state *loading_thread;
	unsigned thread_key;
	int (*set_thread_value)(unsigned key, const void *value);
} agent;

/* Initial-exec: any other model calls into the dynamic linker, which may allocate. */
static __thread struct thread_state this_thread __attribute__((tls_model("initial-exec")));

static void on_thread_end(void *unused)
{
	end_waited_child();
	runtime_leave_thread(&this_thread);
}

static void on_new_thread(void)
{
	agent.set_thread_value(agent.thread_key, &agent);
}

/* From glibc's own table, past whatever else the program has under that name. */
static void *thread_function(const char *name)
{
	return find_definition(name, "/libc.so.").address
		       ?: find_definition(name, "/libpthread.so.").address;
}

/* Only glibc knows when a thread ends. These two functions make no system call, and take no lock.
 */
static void hear_of_thread_ends(void)
{
	int (*create_key)(unsigned *key, void (*end)(void *)) =
		thread_function("pthread_key_create");

	agent.set_thread_value = thread_function("pthread_setspecific");
	if (create_key && agent.set_thread_value &&
	    create_key(&agent.thread_key, on_thread_end) == 0 &&
	    agent.thread_key < KEYS_WITHOUT_MALLOC)
		runtime.on_new_thread = on_new_thread;
}

bool runtime_is_ready(const struct hook *hook)
{
	return true;
}

/* Imports are hooked instead. */
void run_guard_hook(const struct hook *hook, const uint64_t *registers)
{
}

static void add_instance(void)
{
	extern const ElfW(Ehdr) own_file __asm__("__ehdr_start")
		__attribute__((visibility("hidden")));
	const ElfW(Phdr) *code = (const void *)((uintptr_t)&own_file + own_file.e_phoff);

	while (code->p_type != PT_LOAD || !(code->p_flags & PF_X))
		code++;
	runtime.directory->instances[PRELOADED_INSTANCE] =
		(struct instance_entry){(uintptr_t)&own_file,
					code->p_vaddr + code->p_memsz,
					(uintptr_t)runtime.shared,
					true,
					true,
					instance_handlers};
}

/* The kernel takes long to allow that barrier once there are threads. */
static void allow_loads(void)
{
	const intptr_t *offset = find_definition("__rseq_offset", "/ld-linux").address;

	if (!IS_ARM64 && runtime.shared->page_trust.is_wanted && offset &&
	    safe_syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ, 0, 0, 0,
			 0) == 0)
		runtime.rseq_offset = *offset;
}

static bool join(struct client *client)
{
	struct reply reply;

	runtime.page_bytes = auxiliary_value(AT_PAGESZ);
	runtime.shared = client_ask(client, &(struct request){.kind = REQUEST_JOIN}, -1, &reply);
	runtime.directory = client_ask(client, &(struct request){.kind = REQUEST_DIRECTORY}, -1,
				       &(struct reply){0});
	if (client->has_given_up)
		return false;
	runtime.identity = safe_mmap(0, runtime.page_bytes, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1);
	if (!runtime.shared || !runtime.directory || !runtime.identity ||
	    safe_syscall(SYS_madvise, (long)runtime.identity, (long)runtime.page_bytes,
			 MADV_WIPEONFORK, 0, 0) != 0) {
		client_ask(client, &(struct request){.kind = REQUEST_NO_MEMORY}, -1, &reply);
		return false;
	}
	safe_syscall(SYS_madvise, (long)runtime.shared, (long)reply.size_bytes, MADV_DONTDUMP, 0,
		     0);
	runtime.view = (uintptr_t)runtime.shared | reply.size_bytes / VIEW_UNIT_BYTES;
	runtime.identity->pid = (uint32_t)safe_syscall(SYS_getpid, 0, 0, 0, 0, 0);
	runtime.is_in_tracers_namespace = runtime.identity->pid == reply.pid;
	if (reply.tracer)
		safe_syscall(SYS_prctl, PR_SET_PTRACER, reply.tracer, 0, 0, 0);
	imports_begin();
	runtime_take_settings(runtime.shared, auxiliary_value(AT_SYSINFO_EHDR));
	add_instance();
	runtime.thread_offset = (uintptr_t)&this_thread - thread_pointer();
	runtime.errno_location = thread_function("__errno_location");
	hear_of_thread_ends();
	allow_loads();
	return true;
}

static void on_loader_change(void)
{
	struct client client = {.connection = -1};
	bool is_consistent = loader_is_consistent();

	patch_lock();
	if (is_consistent) {
		patch_new_objects(&client);
		agent.loading_thread = &this_thread;
	}
	patch_unlock(!is_consistent);
	client_disconnect(&client);
}

/* A constructor too, because a program built with -pg has a __gmon_start__ of its own. */
__attribute__((constructor)) static void start(void)
{
	struct client client = {.connection = -1};

	if (agent.state != NOT_STARTED)
		return;
	agent.state = loader_begin() && client_begin() && join(&client) ? RUNNING : OFF;
	if (agent.state == RUNNING) {
		agent.hears_of_changes = loader_call_on_changes(on_loader_change);
		patch_lock();
		patch_new_objects(&client);
		hook_new_objects();
		patch_unlock(!agent.hears_of_changes);
	}
	client_disconnect(&client);
}

__attribute__((destructor)) static void on_process_end(void)
{
	if (agent.state != RUNNING)
		return;
	end_waited_child();
	ring_tell_time(own_thread());
	if (tracer_is_there() && patches_were_dropped())
		post_notice(NOTICE_PATCHES_DROPPED, "");
}

void on_object_start(void) EXPORTED_AS("__gmon_start__");

void on_object_start(void)
{
	struct client client = {.connection = -1};

	start();
	if (agent.state != RUNNING ||
	    (agent.hears_of_changes && agent.loading_thread != &this_thread))
		return;
	patch_lock();
	if (loader_is_consistent()) {
		if (!agent.hears_of_changes)
			patch_new_objects(&client);
		hook_new_objects();
	}
	agent.loading_thread = NULL;
	patch_unlock(!agent.hears_of_changes);
	client_disconnect(&client);
}

const char *sanitizer_options(void) EXPORTED_AS("__asan_default_options");

/* gcc's AddressSanitizer aborts if any library is loaded before its own. */
const char *sanitizer_options(void)
{
	return "verify_asan_link_order=0";
}
