#include "engine/inproc/agent_calls.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/files.h"
#include "code/code_names.h"
#include "code/instrumentation.h"
#include "code/sections.h"
#include "engine/inproc/call_patches.h"

/* A program that writes noise into its ring must not fill our memory with names. */
enum { MAX_NAMED_IDS = 1 << 22 };

/* A file that is instrumented or patched, and whose code is being read. */
struct call_file {
	struct binary *binary;
	/* Of its call plan or its patches; -1 if its calls cannot be recorded. */
	int plan_fd;
	bool is_patched;
	/* Without its ranges. */
	struct call_plan plan;
};

static void find_code(const struct elf_file *file, struct call_plan *plan)
{
	struct sections sections CLEANUP_IN_PLACE(sections_free);

	sections_read(&sections, file);
	VEC_FOR (section, sections.list) {
		if (!section->is_code)
			continue;
		plan->code_start = plan->code_end ? plan->code_start : section->start;
		plan->code_end = MAX(plan->code_end, section->end);
	}
}

static void mark_functions(const symbol_table *symbols, struct filter_rules *rules,
			   code_range_list *ranges)
{
	if (rules->only_under.count + rules->not_under.count == 0)
		return;
	VEC_FOR (symbol, *symbols) {
		/* Events get the first name of an address, so only that one can be filtered by. */
		if (symbol != symbols->items && symbol[-1].start == symbol->start)
			continue;

		unsigned marks = filter_rules_marks_of(rules, symbol_name(symbol));

		if (marks)
			*VEC_ADD(*ranges) = (struct code_range){.start = symbol->start,
								.end = symbol->end,
								.marks = (uint16_t)marks};
	}
}

static bool write_ranges(int fd, code_range_list *ranges)
{
	size_t size = ranges->count * sizeof(*ranges->items);
	bool is_written = size == 0 || write(fd, ranges->items, size) == (ssize_t)size;

	VEC_FREE(*ranges);
	return is_written;
}

static bool take_ids(struct agent_calls *calls, struct call_file *file)
{
	const char *path = file->binary->path;

	find_code(file->binary->code.file, &file->plan);
	if (file->plan.code_end - file->plan.code_start > UINT32_MAX - calls->ids_used) {
		report_gap(calls->messages, (struct gap_place){.path = path},
			   "the calls of %s are not recorded: the limit is 4 GB of code", path);
		return false;
	}
	calls->ids_used += file->plan.code_end - file->plan.code_start;
	return true;
}

static void make_plan(struct agent_calls *calls, struct call_file *file)
{
	const struct elf_file *elf = file->binary->code.file;
	const char *path = file->binary->path;
	int fd CLEANUP(close) = memfd_create("rust_perf-calls", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	code_range_list functions = {0};
	code_range_list frames = {0};
	size_t skipped = 0;

	calls->instrumented_bytes += file->plan.code_end - file->plan.code_start;
	mark_functions(binary_symbols(file->binary), calls->recorder->rules, &functions);
	find_unusual_frames(elf, binary_symbols(file->binary), &frames);
	VEC_FOR (frame, frames)
		skipped += (frame->marks & MARK_SKIP) != 0;
	if (skipped)
		report_gap(
			calls->messages, (struct gap_place){.path = path},
			"%zu functions of %s are not recorded: they have no frame pointer and no unwind table; build with -fno-omit-frame-pointer",
			skipped, path);
	file->plan.function_count = (uint32_t)functions.count;
	file->plan.unusual_frame_count = frames.count;

	bool is_written = write(fd, &file->plan, sizeof(file->plan)) == sizeof(file->plan);

	is_written &= write_ranges(fd, &functions);
	is_written &= write_ranges(fd, &frames);
	if (is_written && fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) == 0)
		file->plan_fd = TAKE_FD(fd);
}

/* What a program only exports are its functions if it is the command, unless that is a shell. */
static bool has_function_names(struct binary *binary, bool is_command)
{
	static const char *const shells[] = {"sh", "bash", "dash", "zsh", "ksh"};
	GElf_Shdr header;

	for (size_t i = 0; i < COUNT_OF(shells); i++)
		is_command &= strcmp(path_basename(binary->path), shells[i]) != 0;
	if (elf_next_section_named(binary->code.file, NULL, ".symtab", &header))
		return true;
	VEC_FOR (symbol, *binary_symbols(binary))
		if (is_command || symbol->is_local)
			return true;
	return false;
}

enum recording_way { BY_ITS_OWN_HOOKS, BY_PATCHES, BY_PATCHES_AS_COMMAND };

/* The descriptor of the file's plan or patches, or -1. */
static int plan_file(struct agent_calls *calls, struct binary *binary, int fd,
		     enum recording_way way)
{
	bool is_patched = way != BY_ITS_OWN_HOOKS;

	VEC_FOR (file, calls->files)
		if (file->binary == binary)
			return file->is_patched == is_patched ? file->plan_fd : -1;

	int own_fd CLEANUP(close) = reopen_regular(fd);

	if (!binary->is_native || !binary_begin_reading(binary, own_fd, -1))
		return -1;
	if (is_instrumented(binary->code.file) == is_patched ||
	    (is_patched && !has_function_names(binary, way == BY_PATCHES_AS_COMMAND))) {
		binary_end_reading(binary);
		return -1;
	}

	struct call_file *file = VEC_ADD(calls->files);

	*file = (struct call_file){binary, -1, is_patched, {.first_id = (uint32_t)calls->ids_used}};
	if (!take_ids(calls, file))
		return -1;
	if (is_patched)
		file->plan_fd = call_patches_new(binary, &file->plan, calls->recorder->rules,
						 calls->messages);
	else
		make_plan(calls, file);
	return file->plan_fd;
}

int agent_calls_plan(struct agent_calls *calls, struct binary *binary, int fd)
{
	return fcntl(plan_file(calls, binary, fd, BY_ITS_OWN_HOOKS), F_DUPFD_CLOEXEC, 0);
}

int agent_calls_patches(struct agent_calls *calls, struct binary *binary, int fd)
{
	return fcntl(plan_file(calls, binary, fd, BY_PATCHES), F_DUPFD_CLOEXEC, 0);
}

int agent_calls_check(const struct agent_calls *calls, const struct target *target, bool has_spans,
		      struct error *err)
{
	VEC_FOR (file, calls->files)
		if (file->plan_fd >= 0)
			return 0;
	if (has_spans)
		return 0;
	return fail_with(
		err,
		"build it without strip, or put its debug file beside it; or record its probes with -b '*'",
		"nothing to record: %s is not instrumented, and has no symbols of functions that can be patched",
		target->launch->path);
}

int agent_calls_prepare(struct agent_calls *calls, const struct target *target, bool has_spans,
			struct error *err)
{
	VEC_FOR (binary, target->cache) {
		int fd CLEANUP(close) = open_regular((*binary)->path);

		plan_file(calls, *binary, fd, BY_ITS_OWN_HOOKS);
	}
	calls->patches_functions = calls->ids_used == 0 && !has_spans;
	if (calls->patches_functions && target->main_binary) {
		int fd CLEANUP(close) = open_regular(target->main_binary->path);

		plan_file(calls, target->main_binary, fd, BY_PATCHES_AS_COMMAND);
	}
	if (target->may_load_more)
		return 0;
	calls->recorder->wants_calls = calls->ids_used > 0;
	return agent_calls_check(calls, target, has_spans, err);
}

uint32_t agent_calls_add_name(struct agent_calls *calls, uint32_t callee_id)
{
	size_t after = VEC_LOWER_BOUND(file, calls->files, file->plan.first_id <= callee_id);
	struct name_table *names = &calls->recorder->names;

	if (callee_id >= calls->ids_used || calls->names.count >= MAX_NAMED_IDS)
		return name_table_add(names, "(unknown)");

	const struct call_file *file = &calls->files.items[after - 1];
	uint64_t address = file->plan.code_start + callee_id - file->plan.first_id;
	struct symbol *symbol = code_symbol_at(file->binary, address);
	char *text CLEANUP(free) =
		symbol ? namesakes_of_callee(binary_namesakes(file->binary), symbol)
		       : unnamed_code(file->binary->path, address);
	char *with_file CLEANUP(free) = symbol ? name_owners_claim(&calls->owners, text, symbol,
								   file->binary, file->binary->path)
					       : NULL;
	uint32_t name = name_table_add(names, with_file ?: text);

	*int_map_place(&calls->names, callee_id) = (uint64_t)name + 1;
	return name;
}

void agent_calls_free(struct agent_calls *calls)
{
	VEC_FOR (file, calls->files) {
		close_at_scope_end(&file->plan_fd);
		binary_end_reading(file->binary);
	}
	VEC_FREE(calls->files);
	int_map_free(&calls->names);
	name_owners_free(&calls->owners);
}
