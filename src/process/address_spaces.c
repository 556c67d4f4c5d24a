#include "process/address_spaces.h"

#include <sys/param.h>

#include "base/clock.h"
#include "process/proc.h"

#define PRUNING_PERIOD_NS NS_PER_SECOND
/* Searches for our own code get one part in so many of the time, and can save up for a second. */
#define SEARCH_SAVINGS_NS NS_PER_SECOND
enum { SEARCH_TIME_PARTS = 50 };

static struct address_space *space_of(struct address_spaces *spaces, pid_t pid)
{
	struct address_space *space = VEC_FIND(spaces->current, pid, pid);

	if (!space) {
		space = VEC_INSERT(spaces->current, VEC_INDEX(spaces->current, pid, pid));
		*space = (struct address_space){pid, .since_ns = monotonic_ns(), .until_ns = NEVER};
	}
	return space;
}

/* Needs the modules' lock. `module` may be NULL. */
static struct mapped_code range_of(struct address_spaces *spaces, const struct mapping *mapping,
				   struct module *module)
{
	struct mapped_code range = {.start = mapping->start, .end = mapping->end};
	uint64_t address = mapping->file_offset;

	if (!module)
		return mapping_is_for_jit(mapping) ? code_of_jit(range.start, range.end) : range;
	modules_hold(spaces->modules, &spaces->holds, module->number);
	if (module->elf && elf_code_address(module->elf, mapping->file_offset, &address))
		range.rules = &module->rules;
	range.file = module->number;
	range.bias = mapping->start - address;
	return range;
}

void address_spaces_map(struct address_spaces *spaces, pid_t pid, const struct mapping *mapping,
			int64_t mapped_ns)
{
	struct address_space *space = space_of(spaces, pid);
	struct module_table *modules = spaces->modules;
	int64_t doubt_ns = 0;

	pthread_mutex_lock(&modules->lock);

	struct mapped_code range =
		range_of(spaces, mapping, module_open(modules, pid, mapping, mapped_ns, &doubt_ns));

	if (doubt_ns > mapped_ns) {
		*VEC_ADD(space->doubted) = (struct doubted_code){range, doubt_ns};
		range = range_of(spaces, mapping, module_open_stale(modules, pid, mapping));
	}
	pthread_mutex_unlock(&modules->lock);
	if (range.file >= FIRST_JIT_FILE) {
		space->has_jit = true;
		space->searched_ns = 0;
	}
	code_ranges_add(&space->ranges, range);
}

void address_spaces_fork(struct address_spaces *spaces, pid_t parent, pid_t child)
{
	struct address_space inherited = *space_of(spaces, parent);
	struct address_space *own = space_of(spaces, child);

	own->ranges.count = 0;
	own->has_jit = inherited.has_jit;
	own->searched_ns = inherited.searched_ns;
	own->has_injected_code = inherited.has_injected_code;
	VEC_FOR (range, inherited.ranges)
		*VEC_ADD(own->ranges) = *range;
	VEC_FOR (doubted, inherited.doubted)
		*VEC_ADD(own->doubted) = *doubted;
}

void address_spaces_end(struct address_spaces *spaces, pid_t pid, int64_t time_ns)
{
	struct address_space *space = space_of(spaces, pid);

	space->until_ns = time_ns;
	*VEC_ADD(spaces->ended) = *space;
	VEC_REMOVE(spaces->current, VEC_INDEX(spaces->current, pid, pid));
}

/* Needs the modules' lock. `module` is a runtime, some stubs, or NULL. */
static void add_own_range(struct address_spaces *spaces, code_ranges *ranges, uint64_t start,
			  uint64_t end, struct module *module)
{
	if (!module)
		return;
	modules_hold(spaces->modules, &spaces->holds, module->number);
	code_ranges_add(ranges,
			(struct mapped_code){start, end, start, module->number,
					     module->elf ? &module->rules : NULL,
					     module->stubs.rows.count ? &module->stubs : NULL,
					     .is_runtime = !module->stubs.rows.count});
}

/* Returns whether some rust_perf has attached to the process. */
static bool add_injected_code(struct address_spaces *spaces, pid_t pid,
			      const mapping_list *mappings, code_ranges *ranges)
{
	struct injected_code code CLEANUP_IN_PLACE(injected_code_free) = {0};
	struct module_table *modules = spaces->modules;

	injected_code_read(&code, pid, mappings);
	pthread_mutex_lock(&modules->lock);
	VEC_FOR (runtime, code.runtimes)
		add_own_range(spaces, ranges, runtime->start, runtime->end,
			      module_open_runtime(modules, pid, runtime));
	VEC_FOR (stubs, code.stubs)
		add_own_range(spaces, ranges, stubs->start, stubs->end,
			      module_open_stubs(modules, &stubs->map));
	pthread_mutex_unlock(&modules->lock);
	return code.has_directory;
}

/* A file that was seen there before stays known, even if its path is another's by now. */
static struct module *module_seen_at(struct module_table *modules,
				     const struct address_space *space,
				     const struct mapping *mapping)
{
	const struct mapped_code *known = code_range_at(&space->ranges, mapping->start);
	struct module *module = known && known->rules ? module_at(modules, known->file) : NULL;

	if (module && module->inode == mapping->inode && mapping->inode &&
	    !module_was_overwritten(module))
		return module;
	return module_open(modules, space->pid, mapping, monotonic_ns(), &(int64_t){0});
}

static struct mapped_code range_seen_at(struct address_spaces *spaces,
					const struct address_space *space,
					const mapping_list *mappings, const struct mapping *mapping)
{
	pthread_mutex_lock(&spaces->modules->lock);

	struct mapped_code range =
		range_of(spaces, mapping, module_seen_at(spaces->modules, space, mapping));
	const struct mapping *first =
		range.rules
			? mapping_at(mappings, range.bias + elf_lowest_address(range.rules->file))
			: NULL;

	pthread_mutex_unlock(&spaces->modules->lock);
	/* The code before it may have been moved to huge pages. */
	if (first && first < mapping && first->inode == mapping->inode)
		range.start = first->start;
	return range;
}

static bool has_all_files(const code_ranges *ranges, const code_ranges *earlier)
{
	VEC_FOR (range, *earlier) {
		const struct mapped_code *same = code_range_at(ranges, range->end - 1);

		if (range->rules && !range->is_runtime &&
		    (!same || same->file != range->file || same->bias != range->bias))
			return false;
	}
	return true;
}

void address_spaces_look(struct address_spaces *spaces, pid_t pid)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	struct address_space *space = space_of(spaces, pid);
	code_ranges ranges = {0};

	proc_mappings(pid, &mappings);
	VEC_FOR (mapping, mappings)
		if (mapping->is_code)
			code_ranges_add(&ranges, range_seen_at(spaces, space, &mappings, mapping));
	space->looked_ns = monotonic_ns();
	if (!ranges.count)
		return;

	bool has_injected_code = add_injected_code(spaces, pid, &mappings, &ranges);

	/* Files are missing too if the process ended meanwhile, and has shown only a part. */
	if (!has_all_files(&ranges, &space->ranges)) {
		address_spaces_end(spaces, pid, monotonic_ns());
		space = space_of(spaces, pid);
		space->looked_ns = space->since_ns;
	}
	space->searched_ns = space->looked_ns;
	space->has_injected_code = has_injected_code;
	VEC_FREE(space->ranges);
	space->ranges = ranges;
	VEC_FOR (range, ranges)
		if (range->file >= FIRST_JIT_FILE && !TAKE_LEAVING(space->has_jit, true))
			space->perf_map = perf_map_new(pid);
}

int64_t address_spaces_looked_ns(const struct address_spaces *spaces, pid_t pid)
{
	const struct address_space *space = VEC_FIND(spaces->current, pid, pid);

	return space ? space->looked_ns : 0;
}

static void end_doubts(struct address_space *space, int64_t time_ns)
{
	for (size_t i = space->doubted.count; i-- > 0;) {
		if (space->doubted.items[i].until_ns < time_ns) {
			code_ranges_add(&space->ranges, space->doubted.items[i].range);
			VEC_REMOVE(space->doubted, i);
		}
	}
}

/* Each process has a perf map of its own, even for the code that it has inherited. */
static packed_frame frame_in_perf_map(struct address_spaces *spaces, struct address_space *space,
				      packed_frame frame)
{
	uint32_t *number = &space->jit_modules[frame_file(frame) - FIRST_JIT_FILE];

	if (!*number) {
		struct module *module = module_open_jit(
			spaces->modules, TAKE(space->perf_map) ?: perf_map_new(space->pid),
			jit_address(frame) - frame_address(frame));

		if (!module)
			return FRAME_OF_NO_FILE;
		*number = module->number;
		modules_hold(spaces->modules, &spaces->holds, *number);
	}
	return pack_frame(*number, frame_address(frame));
}

/*
 * Stubs come and go with no word from the kernel, as areas are filled later and used again. A
 * search that no stack has asked for leaves half of the savings. Returns whether it has searched.
 */
static bool search_again(struct address_spaces *spaces, struct address_space *space,
			 int64_t time_ns, bool is_asked_for)
{
	bool may_have_changed = space->has_injected_code
					? time_ns > space->searched_ns
					: is_asked_for && space->has_jit && !space->searched_ns;

	if (!may_have_changed || spaces->is_polled || space->until_ns != NEVER)
		return false;

	int64_t now_ns = monotonic_ns();

	if (spaces->search_debt_ns > now_ns - (is_asked_for ? 0 : SEARCH_SAVINGS_NS / 2))
		return false;

	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};
	int64_t began_ns = thread_cpu_ns();

	proc_mappings(space->pid, &mappings);
	space->has_injected_code = add_injected_code(spaces, space->pid, &mappings, &space->ranges);
	space->searched_ns = now_ns;
	spaces->search_debt_ns = MAX(spaces->search_debt_ns, now_ns - SEARCH_SAVINGS_NS) +
				 SEARCH_TIME_PARTS * (thread_cpu_ns() - began_ns);
	return true;
}

/* Sets `*has_anonymous_code` if some frame lies there. */
static bool walk(struct address_spaces *spaces, struct address_space *space,
		 const struct stack_copy *copy, packed_frames *frames, bool *has_anonymous_code)
{
	size_t first = frames->count;

	pthread_mutex_lock(&spaces->modules->lock);

	bool is_whole = walk_stack(&space->ranges, copy->state, &copy->memory, frames);

	for (size_t i = first; space->has_jit && i < frames->count; i++) {
		if (frame_file(frames->items[i]) >= FIRST_JIT_FILE) {
			frames->items[i] = frame_in_perf_map(spaces, space, frames->items[i]);
			*has_anonymous_code = true;
		}
	}
	pthread_mutex_unlock(&spaces->modules->lock);
	return is_whole;
}

static bool unwind_in(struct address_spaces *spaces, struct address_space *space,
		      const struct stack_copy *copy, packed_frames *frames)
{
	size_t first = frames->count;
	bool has_anonymous_code = false;

	end_doubts(space, copy->time_ns);
	search_again(spaces, space, copy->time_ns, false);

	bool is_whole = walk(spaces, space, copy, frames, &has_anonymous_code);

	if ((has_anonymous_code || !is_whole) && search_again(spaces, space, copy->time_ns, true)) {
		frames->count = first;
		is_whole = walk(spaces, space, copy, frames, &has_anonymous_code);
	}
	if (!is_whole)
		*VEC_ADD(*frames) = FRAME_CUT_SHORT;
	return is_whole;
}

bool address_spaces_unwind(struct address_spaces *spaces, const struct stack_copy *copy,
			   packed_frames *frames)
{
	struct address_space *space = VEC_FIND(spaces->current, pid, copy->pid);

	for (size_t i = spaces->ended.count;
	     i-- > 0 && spaces->ended.items[i].until_ns > copy->time_ns;)
		if (spaces->ended.items[i].pid == copy->pid)
			space = &spaces->ended.items[i];
	if (space)
		return unwind_in(spaces, space, copy, frames);
	*VEC_ADD(*frames) = FRAME_CUT_SHORT;
	return false;
}

/* Keeps the better of the two stacks. Another process's code counts only if all of it fits. */
static void try_space(struct address_spaces *spaces, struct address_space *space,
		      const struct stack_copy *copy, packed_frames *best)
{
	packed_frames frames = {0};

	if (space->until_ns < copy->time_ns ||
	    (best->count > 0 && *VEC_LAST(*best) != FRAME_CUT_SHORT))
		return;
	if (unwind_in(spaces, space, copy, &frames) ||
	    (space->pid == copy->pid && frames.count > best->count))
		frames = TAKE_LEAVING(*best, frames);
	VEC_FREE(frames);
}

/*
 * An exec is noticed some time after it, so the copy may be of either program, and fits only one.
 * A child of a fork may be gone before it is seen, and has the code of its parent.
 */
bool address_spaces_guess(struct address_spaces *spaces, const struct stack_copy *copy,
			  packed_frames *frames)
{
	address_spaces_look(spaces, copy->pid);

	struct address_space *latest = space_of(spaces, copy->pid);
	bool was_seen_before = latest->since_ns <= copy->time_ns;

	VEC_FOR (space, spaces->ended) {
		if (space->pid != copy->pid || space->until_ns < copy->time_ns)
			continue;
		try_space(spaces, space, copy, frames);
		was_seen_before |= space->since_ns <= copy->time_ns;
	}
	try_space(spaces, latest, copy, frames);
	if (!was_seen_before) {
		VEC_FOR (space, spaces->ended)
			try_space(spaces, space, copy, frames);
		VEC_FOR (space, spaces->current)
			try_space(spaces, space, copy, frames);
	}
	return latest->since_ns <= copy->time_ns;
}

static void space_free(struct address_space *space)
{
	VEC_FREE(space->ranges);
	VEC_FREE(space->doubted);
	if (space->perf_map)
		perf_map_free(space->perf_map);
}

static void hold_modules_of(struct address_spaces *spaces, const struct address_space *space)
{
	VEC_FOR (range, space->ranges)
		modules_hold(spaces->modules, &spaces->holds, range->file);
	VEC_FOR (doubted, space->doubted)
		modules_hold(spaces->modules, &spaces->holds, doubted->range.file);
	for (size_t i = 0; i < JIT_FILES; i++)
		modules_hold(spaces->modules, &spaces->holds, space->jit_modules[i]);
}

void address_spaces_prune(struct address_spaces *spaces)
{
	int64_t now_ns = monotonic_ns();

	if (now_ns - spaces->pruned_ns < PRUNING_PERIOD_NS)
		return;

	/* From the last pruning, so that stacks outlast a time in which we were stopped. */
	int64_t oldest_ns = TAKE_LEAVING(spaces->pruned_ns, now_ns) - PRUNING_PERIOD_NS;
	struct int_map old_holds = TAKE_LEAVING(spaces->holds, (struct int_map){0});
	size_t kept = 0;

	for (size_t i = spaces->current.count; i-- > 0;) {
		const struct address_space *space = &spaces->current.items[i];

		if ((spaces->is_polled || !space->ranges.count) && !proc_is_alive(space->pid))
			address_spaces_end(spaces, space->pid, now_ns);
		else
			hold_modules_of(spaces, space);
	}
	VEC_FOR (space, spaces->ended) {
		if (space->until_ns < oldest_ns) {
			space_free(space);
		} else {
			hold_modules_of(spaces, space);
			spaces->ended.items[kept++] = *space;
		}
	}
	spaces->ended.count = kept;
	modules_release(spaces->modules, &old_holds);
}

void address_spaces_free(struct address_spaces *spaces)
{
	VEC_FOR (space, spaces->current)
		space_free(space);
	VEC_FOR (space, spaces->ended)
		space_free(space);
	VEC_FREE(spaces->current);
	VEC_FREE(spaces->ended);
	modules_release(spaces->modules, &spaces->holds);
}
