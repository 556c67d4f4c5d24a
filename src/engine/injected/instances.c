#include "engine/injected/instances.h"

#include <linux/membarrier.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/machine.h"
#include "engine/injected/detours.h"
#include "engine/injected/runtime_image.h"
#include "engine/injected/tidy.h"
#include "process/proc.h"

enum { GLIBC_ID_BEFORE_ROBUST_LIST = 16, LARGEST_DESCRIPTOR_BYTES = 4096 };
/* Of the address space that a limit leaves a process, the counts take one part in this. */
enum { ADDRESS_SPACE_PARTS = 8 };

/*
 * A process that is held as it starts has just asked for its id, and has yet to store that. glibc
 * has told the kernel the place, and musl has set the thread's state behind it.
 */
static bool is_meant_for_id(const struct remote *remote, uint64_t address, const uint32_t words[3])
{
	enum { MUSL_JOINABLE_AT_MOST = 2 };

	return remote->held && words[0] == 0 &&
	       (address == remote->held->id_address ||
		(words[1] == 0 && words[2] > 0 && words[2] <= MUSL_JOINABLE_AT_MOST));
}

/* Where glibc and musl keep it is no secret, and is confirmed by the thread's real id. */
static bool find_thread_id(const struct borrowed_thread *borrowed, int64_t *offset)
{
	const struct remote *remote = borrowed->remote;
	pid_t tid = borrowed->thread.tid;
	uint64_t pointer = thread_pointer_of(tid, &borrowed->thread.registers);
	uint64_t robust_list = 0;
	uint32_t own_id = (uint32_t)proc_own_id(tid);
	uint32_t found[3];

	syscall(SYS_get_robust_list, tid, &robust_list, &(size_t){0});

	uint64_t in_glibc =
		remote->held ? remote->held->id_address : robust_list - GLIBC_ID_BEFORE_ROBUST_LIST;
	/* musl's comes first: the place that it tells the kernel is a lock, which may lie nearby.
	 */
	const int64_t places[] = {IS_ARM64 ? -0xa8 : 0x30, (int64_t)(in_glibc - pointer),
				  IS_ARM64 ? -0xb0 : 0x38, IS_ARM64 ? -0xa0 : 0x2d0};

	for (size_t i = 0; pointer && i < 2 * COUNT_OF(places); i++) {
		uint64_t address = pointer + (uint64_t)(*offset = places[i % COUNT_OF(places)]);

		if (labs(*offset) < LARGEST_DESCRIPTOR_BYTES &&
		    remote_read(remote, address, found, sizeof(found)) &&
		    (i < COUNT_OF(places) ? *found == own_id
					  : is_meant_for_id(remote, address, found)))
			return true;
	}
	return false;
}

/* 0 unless glibc has given each thread a restartable sequence, and the kernel may break it off. */
static int64_t prepare_loads(struct borrowed_thread *borrowed)
{
	pid_t tid = borrowed->thread.tid;
	/* The headers of Debian 11 have neither. */
	enum { GET_RSEQ_CONFIGURATION = 0x420f };
	struct {
		uint64_t rseq_abi_pointer;
		uint32_t rseq_abi_size;
		uint32_t signature;
		uint64_t flags;
	} found = {0};

	ptrace((enum __ptrace_request)GET_RSEQ_CONFIGURATION, tid, sizeof(found), &found);

	int64_t offset = (int64_t)(found.rseq_abi_pointer -
				   thread_pointer_of(tid, &borrowed->thread.registers));

	return !IS_ARM64 && found.signature == GLIBC_RSEQ_SIGNATURE &&
			       labs(offset) < LARGEST_DESCRIPTOR_BYTES &&
			       remote_call(borrowed, SYS_membarrier, NULL,
					   (uint64_t[6]){
						   MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_RSEQ},
					   &(struct error){0}) == 0
		       ? offset
		       : 0;
}

static struct instance_entry *find_free_instance(struct injection *injection)
{
	FOR_EACH_ENTRY (instance, injection->directory.instances)
		if (!instance->is_taken && !instance->is_preloaded)
			return instance;
	return NULL;
}

/* The code stays from one tenant to the next. */
static int map_runtime(struct injection *injection, struct instance_entry *instance,
		       struct error *err)
{
	const struct runtime_image *image = runtime_image();
	size_t page_bytes = (size_t)getpagesize();
	long start = instance->image
			     ? (long)instance->image
			     : map_in_process(injection, 0,
					      image->code_bytes + image->data_bytes + page_bytes,
					      PROT_READ | PROT_EXEC, 0, err);

	if (start < 0)
		return -1;
	*instance = (struct instance_entry){(uint64_t)start, image->code_bytes, .is_taken = true,
					    .handlers = runtime_image_handlers((uint64_t)start)};
	if (!SAVE_ENTRY(injection, instance))
		return fail_to_write_remote(injection->remote, err);

	uint64_t data = instance->image + image->code_bytes;

	return map_in_process(injection, data, image->data_bytes + page_bytes,
			      PROT_READ | PROT_WRITE, MAP_FIXED, err) < 0 ||
			       remote_call(&injection->borrowed, SYS_madvise, NULL,
					   (uint64_t[6]){data + image->data_bytes, page_bytes,
							 MADV_WIPEONFORK},
					   err) < 0
		       ? -1
		       : 0;
}

/* `scratch` is writable memory of the process. A filter that keeps us from asking keeps it from
 * saying. */
static bool forbids_clock(struct injection *injection, uint64_t scratch)
{
	int mode = 0;

	return !IS_ARM64 &&
	       remote_call(&injection->borrowed, SYS_prctl, NULL,
			   (uint64_t[6]){PR_GET_TSC, scratch}, &(struct error){0}) == 0 &&
	       remote_read(injection->remote, scratch, &mode, sizeof(mode)) &&
	       mode == PR_TSC_SIGSEGV;
}

static size_t affordable_bytes(const struct instances *instances)
{
	pid_t tid = proc_live_thread(instances->remote->pid);
	uint64_t used = (uint64_t)proc_status_number(tid, "VmSize") * 1024;
	uint64_t limit = proc_address_space_limit(tid);
	uint64_t share = limit > used ? (limit - used) / ADDRESS_SPACE_PARTS : 0;

	return MAX(instances->least_bytes,
		   MIN(instances->wanted_bytes, share / VIEW_UNIT_BYTES * VIEW_UNIT_BYTES));
}

static size_t half_of_view(size_t size, const struct instances *instances)
{
	return MAX(size / VIEW_UNIT_BYTES / 2 * VIEW_UNIT_BYTES, instances->least_bytes);
}

/* A mapping that is not locked stays so as it grows. If it cannot grow, it stays small. */
static void grow_unlocked(struct injection *injection, struct instances *instances,
			  uint64_t *counts)
{
	struct error ignored;

	if (remote_call(&injection->borrowed, SYS_munlock, NULL,
			(uint64_t[6]){*counts, instances->view_bytes}, &ignored) != 0)
		return;
	for (size_t size = affordable_bytes(instances); size > instances->view_bytes;
	     size = half_of_view(size, instances)) {
		long moved = remote_call(
			&injection->borrowed, SYS_mremap, NULL,
			(uint64_t[6]){*counts, instances->view_bytes, size, MREMAP_MAYMOVE},
			&ignored);

		if (moved > 0) {
			*counts = (uint64_t)moved;
			instances->view_bytes = size;
		}
	}
}

/* All that the run will get, since a hit makes no system call to map more. */
static int map_counts(struct injection *injection, struct instances *instances, uint64_t *counts,
		      struct error *err)
{
	/* After mlockall(MCL_FUTURE), a new mapping is filled with pages at once, or refused. */
	bool locks_memory = proc_status_number(injection->borrowed.thread.tid, "VmLck") > 0;
	int fd;

	instances->view_bytes = locks_memory ? instances->least_bytes : affordable_bytes(instances);
	while ((fd = map_new_memfd(injection, name_of_counts(instances->instance),
				   instances->view_bytes, MAP_SHARED, counts, err)) < 0 &&
	       instances->view_bytes > instances->least_bytes)
		instances->view_bytes = half_of_view(instances->view_bytes, instances);
	if (fd >= 0 && locks_memory)
		grow_unlocked(injection, instances, counts);
	return fd;
}

static void copy_filters(struct remote *remote, struct boot_record *boot)
{
	struct filters filters CLEANUP_IN_PLACE(filters_free) = {0};

	boot->has_unknown_filters = !threads_read_filters(remote, &filters) ||
				    filters.starts.count > MAX_INSTANCE_FILTERS ||
				    filters.steps.count > MAX_INSTANCE_FILTER_STEPS;
	if (boot->has_unknown_filters || filters.starts.count == 0)
		return;
	boot->filter_count = (uint32_t)filters.starts.count;
	memcpy(boot->filter_starts, filters.starts.items,
	       filters.starts.count * sizeof(*boot->filter_starts));
	memcpy(boot->filter_steps, filters.steps.items,
	       filters.steps.count * sizeof(*boot->filter_steps));
}

uint64_t identity_address(uint64_t image)
{
	return image + runtime_image()->code_bytes + runtime_image()->data_bytes;
}

/* It is written last, and so tells that all of the runtime is there. */
static uint64_t address_of_counts_pointer(uint64_t image)
{
	return image + runtime_image()->boot_offset + offsetof(struct boot_record, shared);
}

static bool write_runtime(const struct instances *instances, const struct injection *injection,
			  int64_t thread_id_offset, uint64_t errno_location)
{
	uint64_t address = injection->directory.instances[instances->instance].image;
	const struct runtime_image *image = runtime_image();
	struct remote *remote = instances->remote;
	unsigned char *linked CLEANUP(free) = runtime_image_link(address);
	struct boot_record *boot = (struct boot_record *)(linked + image->boot_offset);

	boot->directory = injection->address;
	boot->instance = instances->instance;
	boot->view_bytes = instances->view_bytes;
	boot->identity = identity_address(address);
	boot->page_bytes = (uint64_t)getpagesize();
	boot->thread_id_offset = thread_id_offset;
	boot->errno_location = errno_location;
	boot->rseq_offset = instances->rseq_offset;
	boot->pid = (uint32_t)proc_own_id(remote->pid);
	boot->follows_children = instances->follows_children;
	VEC_FOR (mapping, remote->mappings)
		if (strcmp(mapping->path, "[vdso]") == 0)
			boot->vdso = mapping->start;
	copy_filters(remote, boot);
	return remote_write(remote, address, linked, image->filled_bytes) &&
	       remote_write(remote, boot->identity, &(struct process_identity){.pid = boot->pid},
			    sizeof(struct process_identity)) &&
	       remote_write(remote, address_of_counts_pointer(address),
			    &injection->directory.instances[instances->instance].shared,
			    sizeof(boot->shared));
}

bool lacks_runtime(pid_t pid, uint64_t image)
{
	uint64_t counts;

	return proc_read_memory(proc_live_thread(pid), address_of_counts_pointer(image), &counts,
				sizeof(counts)) &&
	       !counts;
}

int add_instance(void *context, struct error *err)
{
	struct instances *instances = context;
	struct injection *injection CLEANUP(injection_free) = injection_open(instances->remote);
	pid_t pid = instances->remote->pid;
	int64_t thread_id_offset = 0;
	uint64_t counts;

	tidy(injection);

	struct instance_entry *instance = find_free_instance(injection);
	struct unwinder_calls unwinder_calls = find_unwinder_calls(instances->remote);

	if (!instance)
		return fail_with(err, "end one of them, or use --engine kernel",
				 "%d instances of rust_perf are in process %d already",
				 MAX_INSTANCES, pid);
	if (borrow_thread(&injection->borrowed, err) != 0)
		return -1;
	instances->is_too_early = !find_thread_id(&injection->borrowed, &thread_id_offset);
	if (instances->is_too_early)
		return fail_with(err, "use --engine kernel, as root",
				 "the threads of process %d are not glibc's or musl's", pid);
	instances->instance = (unsigned)(instance - injection->directory.instances);
	if (injection_found(injection, err) != 0 || map_runtime(injection, instance, err) != 0)
		return -1;
	if (forbids_clock(injection, instance->image + runtime_image()->code_bytes))
		return fail_with(err, "use --engine kernel, as root",
				 "process %d has forbidden reading the clock", pid);
	/* Yama lets only an ancestor trace it, which our helpers are not. */
	if (instances->remote->held)
		remote_call(&injection->borrowed, SYS_prctl, NULL,
			    (uint64_t[6]){PR_SET_PTRACER, (uint64_t)getpid()}, &(struct error){0});
	/* Before the counts, which could cover all that a call can reach on arm64. */
	detours_map(injection, &unwinder_calls);

	int fd CLEANUP(close) = map_counts(injection, instances, &counts, err);

	if (fd < 0)
		return -1;
	remote_call(&injection->borrowed, SYS_madvise, NULL,
		    (uint64_t[6]){counts, instances->view_bytes, MADV_DONTDUMP},
		    &(struct error){0});
	instances->rseq_offset = instances->wants_loads ? prepare_loads(&injection->borrowed) : 0;
	return_thread(&injection->borrowed);
	instance->shared = counts;
	if (!SAVE_ENTRY(injection, instance) ||
	    !write_runtime(instances, injection, thread_id_offset, unwinder_calls.errno_location))
		return fail_to_write_remote(instances->remote, err);
	instances->image = instance->image;
	instances->memory_fd = TAKE_FD(fd);
	return 0;
}
