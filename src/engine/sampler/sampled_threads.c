#include "engine/sampler/sampled_threads.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "process/proc.h"

/* A reader that is further behind than this loses samples. */
enum { MAX_BATCH_FRAMES = 8 << 20, MOST_STACKS_READ_AT_ONCE = 32 };

struct sampled_thread {
	uint32_t pid;
	uint32_t tid;
	/* One that began during the attach may have two. The later is whole, and alone counts. */
	uint32_t source;
	char name[16];
	enum thread_state state;
	/* While it is off its processor. */
	uint64_t off_since_ns;
	/* The latest that was seen. */
	packed_frames stack;
	uint64_t sampled_ns;
	/* It is that of this time off, if that lasts until `read_ns`. */
	bool has_off_stack;
	uint64_t read_ns;
	bool is_unreadable;
	uint64_t last_hole;
};

bool sampled_threads_has(const struct sampled_threads *threads, pid_t tid)
{
	return VEC_FIND(threads->list, tid, (uint32_t)tid);
}

static struct sampled_thread *thread_of(struct sampled_threads *threads, uint32_t pid, uint32_t tid)
{
	size_t at = VEC_INDEX(threads->list, tid, tid);

	if (at == threads->list.count || threads->list.items[at].tid != tid)
		*VEC_INSERT(threads->list, at) = (struct sampled_thread){.pid = pid, .tid = tid};
	return &threads->list.items[at];
}

void sampled_threads_add(struct sampled_threads *threads, pid_t pid, pid_t tid, bool is_held)
{
	struct sampled_thread *thread = thread_of(threads, (uint32_t)pid, (uint32_t)tid);
	struct proc_status status;

	thread->source = threads->sources->count;
	if (is_held || !proc_read_status(tid, &status))
		return;
	memcpy(thread->name, status.comm, sizeof(thread->name));
	if (threads->sources->follows_switches && status.state != 'R') {
		thread->state = STATE_BLOCKED;
		thread->off_since_ns = (uint64_t)monotonic_ns();
	}
}

static void add_sample(struct sampled_threads *threads, const struct sampled_thread *thread,
		       enum thread_state state, uint64_t start_ns, uint64_t end_ns)
{
	struct sample_batch *batch = &threads->batch;

	if (batch->frames.count > MAX_BATCH_FRAMES && state != STATE_GONE) {
		threads->counts.lost++;
		return;
	}

	struct sample *sample = VEC_PUSH(batch->samples);

	*sample = (struct sample){
		start_ns,
		end_ns,
		thread->pid,
		thread->tid,
		(uint32_t)batch->frames.count,
		(uint16_t)thread->stack.count,
		.state = state,
		.guessed_from_ns =
			state == STATE_WAITING && !thread->has_off_stack ? thread->sampled_ns : 0};
	memcpy(sample->thread_name, thread->name, sizeof(thread->name));
	VEC_FOR (frame, thread->stack)
		*VEC_PUSH(batch->frames) = *frame;
}

/* With no stack from the switch, a preempted thread is most likely where it was last seen. */
static void end_time_off(struct sampled_threads *threads, struct sampled_thread *thread,
			 uint64_t time_ns)
{
	bool has_stack = thread->has_off_stack
				 ? thread->read_ns <= time_ns
				 : thread->state == STATE_WAITING && thread->stack.count > 0;

	if (thread->state != STATE_RUNNING && time_ns > thread->off_since_ns) {
		if (!has_stack) {
			thread->stack.count = 0;
			*VEC_ADD(thread->stack) = FRAME_UNSEEN;
		}
		add_sample(threads, thread, thread->state, thread->off_since_ns, time_ns);
	}
	if (thread->state == STATE_BLOCKED)
		thread->stack.count = 0;
	thread->state = STATE_RUNNING;
	thread->has_off_stack = false;
}

static void end_thread(struct sampled_threads *threads, size_t index, uint64_t time_ns)
{
	struct sampled_thread *thread = &threads->list.items[index];

	end_time_off(threads, thread, time_ns);
	VEC_FREE(thread->stack);
	add_sample(threads, thread, STATE_GONE, time_ns, time_ns);
	VEC_REMOVE(threads->list, index);
}

/*
 * The kernel's copy of a stack ends at a page that was never touched, such as one of a large
 * buffer. Once we have read it, later copies go on.
 */
static void fill_hole(struct sampled_threads *threads, struct sampled_thread *thread,
		      uint64_t address)
{
	if (address % (uint64_t)getpagesize() == 0 &&
	    TAKE_LEAVING(thread->last_hole, address) != address)
		read_stack_memory((pid_t)thread->tid, address, threads->stack_room);
}

/* Appends to the thread's stack, and returns whether that is whole. */
static bool unwind(struct sampled_threads *threads, struct sampled_thread *thread,
		   const struct stack_copy *copy)
{
	size_t first = thread->stack.count;

	if (address_spaces_unwind(&threads->spaces, copy, &thread->stack))
		return true;
	/* A hook is called from a stub, and those of a launched program are not known. */
	VEC_FOR (frame, thread->stack) {
		const struct module *module =
			module_at(threads->spaces.modules, frame_file(*frame));

		if (module ? module->is_agent
			   : *frame == FRAME_IN_AGENT && frame[1] == FRAME_CUT_SHORT) {
			thread->stack.count = first;
			*VEC_ADD(thread->stack) = FRAME_IN_AGENT;
			return true;
		}
	}
	return false;
}

static void take_sample(struct sampled_threads *threads, struct sampled_thread *thread,
			const struct perf_record *record, bool is_at_switch)
{
	uint64_t time_ns = record->identity.time_ns;
	bool is_in_kernel =
		(record->header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
	struct stack_copy copy = {(pid_t)thread->pid, .time_ns = (int64_t)time_ns};
	bool is_whole = false;

	thread->state = STATE_RUNNING;
	thread->stack.count = 0;
	if (is_in_kernel && !is_at_switch)
		*VEC_ADD(thread->stack) = FRAME_IN_KERNEL;
	if (!read_sample(record, &copy.state, &copy.memory))
		*VEC_ADD(thread->stack) = FRAME_CUT_SHORT;
	else if (!(is_whole = unwind(threads, thread, &copy)))
		fill_hole(threads, thread, copy.memory.address + copy.memory.size);
	/* In the middle of an exec there is no program to have a stack. */
	if (is_in_kernel && !is_at_switch && thread->stack.count == 2 && !is_whole) {
		thread->stack.count = 1;
		is_whole = true;
	}
	thread->has_off_stack = is_at_switch;
	thread->read_ns = 0;
	thread->sampled_ns = time_ns;
	threads->counts.taken++;
	threads->counts.sampled_ns += is_at_switch ? 0 : threads->sources->period_ns;
	threads->counts.cut_short += !is_whole;
	if (!is_at_switch)
		add_sample(threads, thread, STATE_RUNNING, time_ns - threads->sources->period_ns,
			   time_ns);
}

static void take_switch(struct sampled_threads *threads, struct sampled_thread *thread,
			const struct perf_record *record)
{
	if (!(record->header.misc & PERF_RECORD_MISC_SWITCH_OUT)) {
		end_time_off(threads, thread, record->identity.time_ns);
		return;
	}
	thread->has_off_stack &= thread->state == STATE_RUNNING;
	thread->state = record->header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? STATE_WAITING
										  : STATE_BLOCKED;
	thread->off_since_ns = record->identity.time_ns;
}

static void take_mapping(struct sampled_threads *threads, const struct perf_record *record)
{
	const struct {
		uint32_t pid, tid;
		uint64_t start, size_bytes, file_offset;
		uint32_t major, minor;
		uint64_t inode, generation;
		uint32_t protection, flags;
		char path[];
	} *body = (const void *)record->body;

	address_spaces_map(&threads->spaces, (pid_t)body->pid,
			   &(struct mapping){body->start, body->start + body->size_bytes,
					     body->file_offset, body->inode, .path = body->path},
			   (int64_t)record->identity.time_ns);
}

static void take_name(struct sampled_threads *threads, const struct perf_record *record)
{
	const struct {
		uint32_t pid, tid;
		char name[];
	} *body = (const void *)record->body;
	struct sampled_thread *thread = thread_of(threads, body->pid, body->tid);

	snprintf(thread->name, sizeof(thread->name), "%s", body->name);
	if (!(record->header.misc & PERF_RECORD_MISC_COMM_EXEC))
		return;
	threads->has_seen_exec = true;
	address_spaces_end(&threads->spaces, (pid_t)body->pid, (int64_t)record->identity.time_ns);
	/* A thread that calls exec takes the main one's id, with no note of its own end. */
	for (size_t i = threads->list.count; i-- > 0;)
		if (threads->list.items[i].pid == body->pid &&
		    threads->list.items[i].tid != body->tid)
			end_thread(threads, i, record->identity.time_ns);
}

static void take_fork(struct sampled_threads *threads, struct sampled_thread parent,
		      const struct perf_record *record)
{
	const struct {
		uint32_t pid, parent_pid, tid;
	} *body = (const void *)record->body;
	struct sampled_thread *child = thread_of(threads, body->pid, body->tid);

	if (child->source)
		return;
	child->source = parent.source;
	memcpy(child->name, parent.name, sizeof(child->name));
	if (body->pid != parent.pid)
		address_spaces_fork(&threads->spaces, (pid_t)parent.pid, (pid_t)body->pid);
}

struct dropped_process *sampled_threads_drop(struct sampled_threads *threads, pid_t pid,
					     int64_t time_ns)
{
	if (sampled_threads_has(threads, pid))
		end_thread(threads, VEC_INDEX(threads->list, tid, (uint32_t)pid),
			   (uint64_t)time_ns);
	*VEC_ADD(threads->dropped) = (struct dropped_process){.pid = pid};
	return VEC_LAST(threads->dropped);
}

/* The kernel gives the same note when it takes the events from a process that runs on. */
static void take_exit(struct sampled_threads *threads, const struct record_identity *identity)
{
	end_thread(threads, VEC_INDEX(threads->list, tid, identity->tid), identity->time_ns);
	VEC_FOR (thread, threads->list)
		if (thread->pid == identity->pid)
			return;
	address_spaces_end(&threads->spaces, (pid_t)identity->pid, (int64_t)identity->time_ns);

	struct proc_status status;

	if (identity->tid == identity->pid &&
	    proc_read_thread_status((pid_t)identity->pid, &status) && !status.is_exiting)
		memcpy(sampled_threads_drop(threads, (pid_t)identity->pid,
					    (int64_t)identity->time_ns)
			       ->name,
		       status.comm, sizeof(status.comm));
}

void sampled_threads_take(void *context, const struct perf_record *record)
{
	struct sampled_threads *threads = context;
	const struct record_identity *identity = &record->identity;
	struct record_origin origin = perf_sources_origin(threads->sources, identity->event_id);
	uint32_t type = record->header.type;

	if (type == PERF_RECORD_LOST)
		*(record->ring == RING_OF_STACKS ? &threads->counts.lost
						 : &threads->counts.lost_notes) +=
			((const uint64_t *)record->body)[1];
	threads->counts.throttlings += type == PERF_RECORD_THROTTLE;
	if (type == PERF_RECORD_LOST || (int32_t)identity->tid <= 0 ||
	    (type != PERF_RECORD_COMM && type != PERF_RECORD_SAMPLE &&
	     !sampled_threads_has(threads, (pid_t)identity->tid)))
		return;

	struct sampled_thread *thread = thread_of(threads, identity->pid, identity->tid);

	if (origin.source < thread->source)
		return;
	thread->source = origin.source;
	if (type == PERF_RECORD_SAMPLE)
		take_sample(threads, thread, record, origin.is_at_switch);
	else if (type == PERF_RECORD_SWITCH)
		take_switch(threads, thread, record);
	else if (type == PERF_RECORD_MMAP2)
		take_mapping(threads, record);
	else if (type == PERF_RECORD_COMM)
		take_name(threads, record);
	else if (type == PERF_RECORD_FORK)
		take_fork(threads, *thread, record);
	else if (type == PERF_RECORD_EXIT)
		take_exit(threads, identity);
}

static void read_blocked(struct sampled_threads *threads, struct sampled_thread *thread)
{
	struct stack_copy copy = {.pid = (pid_t)thread->pid};
	int cause = read_blocked_stack((pid_t)thread->tid, threads->stack_room, &copy.state,
				       &copy.memory);

	thread->is_unreadable = cause && cause != EAGAIN;
	threads->was_refused |= (cause == EPERM || cause == EACCES) &&
				!proc_thread_has_left((pid_t)thread->tid) &&
				proc_has_memory((pid_t)thread->pid);
	if (cause)
		return;
	thread->read_ns = (uint64_t)monotonic_ns();
	thread->has_off_stack = true;
	thread->stack.count = 0;
	copy.time_ns = (int64_t)thread->read_ns;
	unwind(threads, thread, &copy);
}

void sampled_threads_read_blocked(struct sampled_threads *threads)
{
	for (size_t seen = 0, read = 0;
	     seen < threads->list.count && read < MOST_STACKS_READ_AT_ONCE; seen++) {
		struct sampled_thread *thread =
			&threads->list.items[threads->next_to_read++ % threads->list.count];

		if (thread->state == STATE_BLOCKED && !thread->has_off_stack &&
		    !thread->is_unreadable) {
			read_blocked(threads, thread);
			read++;
		}
	}
}

void sampled_threads_end(struct sampled_threads *threads, uint64_t time_ns)
{
	while (threads->list.count > 0)
		end_thread(threads, threads->list.count - 1, time_ns);
}

void sampled_threads_free(struct sampled_threads *threads)
{
	VEC_FOR (thread, threads->list)
		VEC_FREE(thread->stack);
	VEC_FREE(threads->list);
	VEC_FREE(threads->dropped);
	address_spaces_free(&threads->spaces);
	sample_batch_free(&threads->batch);
}
