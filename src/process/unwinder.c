#include "process/unwinder.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "code/code_names.h"
#include "code/function_starts.h"
#include "code/stack_walk.h"
#include "core/site.h"
#include "process/maps.h"
#include "process/perf_map.h"
#include "process/proc.h"
#include "process/target_files.h"

#define LOOK_PERIOD_NS (10 * NS_PER_MS)

struct viewed_file {
	struct binary *binary;
	struct frame_rules rules;
	struct function_starts starts;
	bool is_in_use;
};

/* What a process had mapped. An exec or a dlclose ends it, and begins another. */
struct code_view {
	pid_t pid;
	code_ranges ranges;
	/* NULL unless it has a JIT's code. */
	struct perf_map *jit;
	int64_t since_ns;
	int64_t looked_ns;
	/* When the next one was first seen, or NEVER. */
	int64_t until_ns;
	bool is_gone;
};

static struct viewed_file *file_of(const struct unwinder *unwinder, uint32_t number)
{
	return number && number < FIRST_JIT_FILE ? unwinder->files.items[number - 1] : NULL;
}

static bool was_overwritten(const struct binary *binary)
{
	struct stat status;

	return fstat(binary->code.file->fd, &status) != 0 ||
	       status.st_size != binary->status.st_size ||
	       memcmp(&status.st_mtim, &binary->status.st_mtim, sizeof(status.st_mtim)) != 0;
}

/* Returns its number, or 0. */
static uint32_t open_file(struct unwinder *unwinder, pid_t pid, const struct mapping *mapping)
{
	int fd CLEANUP(close) = proc_open_mapping(pid, mapping);
	char *path CLEANUP(free) = without_deleted_mark(mapping->path);
	size_t place = unwinder->files.count;
	struct stat status;
	struct error ignored;

	if (fstat(fd, &status) != 0)
		return 0;

	struct binary *binary =
		binary_cache_find(&unwinder->target->cache, &status)
			?: target_read_file(unwinder->target, fcntl(fd, F_DUPFD_CLOEXEC, 0), path,
					    pid, &ignored);

	for (size_t i = 0; i < unwinder->files.count; i++) {
		if (!unwinder->files.items[i])
			place = i;
		else if (unwinder->files.items[i]->binary == binary)
			return (uint32_t)i + 1;
	}

	int root_fd CLEANUP(close) = proc_open_root(pid);

	if (!binary || !binary_begin_reading(binary, fd, root_fd))
		return 0;

	struct viewed_file *file = *VEC_REACH(unwinder->files, place) = NEW(struct viewed_file);

	file->binary = binary;
	file->rules = (struct frame_rules){
		.file = binary->code.file, .path = binary->path, .root_fd = binary->code.root_fd};
	return (uint32_t)place + 1;
}

/* A file that was seen there before stays known, even if its path is another's by now. */
static uint32_t number_of_file(struct unwinder *unwinder, const struct code_view *before,
			       const struct mapping *mapping)
{
	const struct mapped_code *known = code_range_at(&before->ranges, mapping->start);
	const struct viewed_file *file = known ? file_of(unwinder, known->file) : NULL;

	if (file && file->binary->status.st_ino == mapping->inode && !was_overwritten(file->binary))
		return known->file;
	return mapping->inode ? open_file(unwinder, before->pid, mapping) : 0;
}

static void read_ranges(struct unwinder *unwinder, const struct code_view *before,
			code_ranges *ranges)
{
	mapping_list mappings CLEANUP_IN_PLACE(mapping_list_free) = {0};

	proc_mappings(before->pid, &mappings);
	VEC_FOR (mapping, mappings) {
		struct mapped_code range = {
			.start = mapping->start,
			.end = mapping->end,
			.file = mapping->is_code ? number_of_file(unwinder, before, mapping) : 0};
		struct viewed_file *file = file_of(unwinder, range.file);
		uint64_t address;

		if (file && elf_code_address(file->rules.file, mapping->file_offset, &address)) {
			range.bias = mapping->start - address;
			range.rules = &file->rules;

			const struct mapping *first = mapping_at(
				&mappings, range.bias + elf_lowest_address(file->rules.file));

			/* The code before it may have been moved to huge pages. */
			if (first && first < mapping && first->inode == mapping->inode)
				range.start = first->start;
		} else if (mapping->is_code && mapping_is_for_jit(mapping)) {
			range = code_of_jit(mapping->start, mapping->end);
		} else {
			continue;
		}
		code_ranges_add(ranges, range);
	}
}

static size_t index_after(const struct unwinder *unwinder, pid_t pid)
{
	return VEC_LOWER_BOUND(view, unwinder->views, view->pid <= pid);
}

static struct code_view *latest_view(const struct unwinder *unwinder, pid_t pid)
{
	size_t after = index_after(unwinder, pid);

	return after > 0 && unwinder->views.items[after - 1].pid == pid
		       ? &unwinder->views.items[after - 1]
		       : NULL;
}

static struct code_view *add_view(struct unwinder *unwinder, pid_t pid)
{
	struct code_view *view = VEC_INSERT(unwinder->views, index_after(unwinder, pid));

	*view = (struct code_view){.pid = pid, .since_ns = monotonic_ns(), .until_ns = NEVER};
	return view;
}

bool unwinder_knows(const struct unwinder *unwinder, pid_t pid)
{
	return latest_view(unwinder, pid);
}

static bool has_all_files(const code_ranges *ranges, const code_ranges *earlier)
{
	VEC_FOR (range, *earlier) {
		const struct mapped_code *same = code_range_at(ranges, range->end - 1);

		if (range->rules &&
		    (!same || same->file != range->file || same->bias != range->bias))
			return false;
	}
	return true;
}

void unwinder_look_at(struct unwinder *unwinder, pid_t pid)
{
	struct code_view *view = latest_view(unwinder, pid) ?: add_view(unwinder, pid);
	code_ranges ranges = {0};

	read_ranges(unwinder, view, &ranges);
	view->looked_ns = monotonic_ns();
	if (!ranges.count)
		return;
	/* So it is too if the process ended meanwhile, and has shown only a part. */
	if (!has_all_files(&ranges, &view->ranges)) {
		view->until_ns = monotonic_ns();
		view = add_view(unwinder, pid);
	}
	VEC_FREE(view->ranges);
	view->ranges = ranges;
	VEC_FOR (range, ranges)
		if (!range->rules && !view->jit)
			view->jit = perf_map_new(pid);
}

void unwinder_look_again(struct unwinder *unwinder, pid_t pid)
{
	const struct code_view *view = latest_view(unwinder, pid);

	if (!view || monotonic_ns() - view->looked_ns > LOOK_PERIOD_NS)
		unwinder_look_at(unwinder, pid);
}

struct unwind_state stack_copy_registers(const struct stack_copy *copy)
{
	const uint64_t *registers = copy->registers;
	struct unwind_state state = {.known = ALL_FRAME_REGISTERS};
#ifdef __aarch64__
	memcpy(state.registers, registers, sizeof(state.registers));
#else
	static const uint8_t in_dwarf_order[] = {
		X86_RAX, X86_RDX, X86_RCX, X86_RBX, X86_RSI, X86_RDI, X86_RBP, X86_RSP, X86_R8,
		X86_R9,	 X86_R10, X86_R11, X86_R12, X86_R13, X86_R14, X86_R15, X86_RIP};

	for (size_t i = 0; i < FRAME_REGISTERS; i++)
		state.registers[i] = registers[in_dwarf_order[i]];
#endif
	return state;
}

struct walk {
	const struct code_view *view;
	packed_frames frames;
	bool is_whole;
};

/* Keeps the better of the two. */
static void try_view(struct walk *best, const struct code_view *view, const struct stack_copy *copy,
		     bool must_be_whole)
{
	struct walk walk = {.view = view};

	if (best->is_whole)
		return;
	walk.is_whole = walk_stack(&view->ranges, stack_copy_registers(copy),
				   &(struct stack_memory){copy->address, copy->bytes, copy->size},
				   &walk.frames);
	if (walk.is_whole || (!must_be_whole && walk.frames.count > best->frames.count))
		walk = TAKE_LEAVING(*best, walk);
	VEC_FREE(walk.frames);
}

static struct unwound_frame frame_of(const struct unwinder *unwinder, const struct code_view *view,
				     packed_frame frame)
{
	struct viewed_file *file = file_of(unwinder, frame_file(frame));
	const char *name = file ? NULL : perf_map_name(view->jit, jit_address(frame));

	if (file)
		binary_begin_reading(file->binary, -1, -1);
	return (struct unwound_frame){
		file ? file->binary : NULL, frame_address(frame),
		file ? function_start_at(&file->starts, &file->rules, frame_address(frame)) : 0,
		name ? copy_string(name) : NULL};
}

/*
 * An exec is noticed some time after it, so the copy may be of either program, and fits only one.
 * A child of a fork may be gone before it is seen, and has the code of its parent.
 */
void unwinder_unwind(struct unwinder *unwinder, pid_t pid, const struct stack_copy *copy,
		     int64_t copied_ns, struct unwound_stack *stack)
{
	struct walk best = {0};
	bool was_seen_before = false;

	unwinder_look_at(unwinder, pid);
	VEC_FOR (view, unwinder->views) {
		if (view->pid != pid || view->until_ns < copied_ns)
			continue;
		try_view(&best, view, copy, false);
		stack->is_doubtful = view->since_ns > copied_ns;
		was_seen_before |= !stack->is_doubtful;
	}
	VEC_FOR (view, unwinder->views)
		if (!was_seen_before && view->pid != pid && view->until_ns >= copied_ns)
			try_view(&best, view, copy, true);
	if (best.view && best.view->jit)
		perf_map_refresh(best.view->jit);
	stack->is_cut = !best.is_whole || best.frames.count > MAX_UNWOUND_FRAMES;
	for (size_t i = 0; i < best.frames.count && i < MAX_UNWOUND_FRAMES; i++)
		*VEC_ADD(stack->frames) = frame_of(unwinder, best.view, best.frames.items[i]);
	VEC_FREE(best.frames);
}

void unwound_stack_describe(const struct unwound_stack *stack, string_list *texts)
{
	VEC_FOR (frame, stack->frames) {
		struct binary *file = frame->file;

		if (!file) {
			*VEC_ADD(*texts) = copy_string(frame->jit_name ?: "[unknown]");
			continue;
		}

		char *unnamed CLEANUP(free) = unnamed_code(file->path, frame->function);
		source_frames frames CLEANUP_IN_PLACE(source_frames_free) = {0};

		/* What is read from it now would be another program's. */
		if (file->code.namesakes.has_info || !was_overwritten(file))
			code_frames_at(file, frame->address, PATHS_AS_GIVEN, unnamed, &frames);
		else
			VEC_ADD(frames)->name = unnamed;
		VEC_FOR (source, frames)
			*VEC_ADD(*texts) = source_frame_text(source);
	}
}

void unwound_stack_free(struct unwound_stack *stack)
{
	VEC_FOR (frame, stack->frames) {
		if (frame->file)
			binary_end_reading(frame->file);
		free(frame->jit_name);
	}
	VEC_FREE(stack->frames);
}

static void drop_view(struct unwinder *unwinder, size_t index)
{
	struct code_view *view = &unwinder->views.items[index];

	VEC_FREE(view->ranges);
	if (view->jit)
		perf_map_free(view->jit);
	VEC_REMOVE(unwinder->views, index);
}

static void drop_unused_files(struct unwinder *unwinder)
{
	VEC_FOR (view, unwinder->views)
		VEC_FOR (range, view->ranges)
			if (range->rules)
				file_of(unwinder, range->file)->is_in_use = true;
	VEC_FOR (file, unwinder->files) {
		if (!*file || TAKE_LEAVING((*file)->is_in_use, false))
			continue;
		frame_rules_free(&(*file)->rules);
		function_starts_free(&(*file)->starts);
		binary_end_reading((*file)->binary);
		free(TAKE(*file));
	}
}

void unwinder_prune(struct unwinder *unwinder)
{
	for (size_t i = unwinder->views.count; i-- > 0;) {
		struct code_view *view = &unwinder->views.items[i];

		if (view->is_gone)
			drop_view(unwinder, i);
		else
			view->is_gone = view->until_ns != NEVER || !proc_is_alive(view->pid);
	}
	drop_unused_files(unwinder);
}

void unwinder_free(struct unwinder *unwinder)
{
	while (unwinder->views.count > 0)
		drop_view(unwinder, unwinder->views.count - 1);
	drop_unused_files(unwinder);
	VEC_FREE(unwinder->views);
	VEC_FREE(unwinder->files);
}
