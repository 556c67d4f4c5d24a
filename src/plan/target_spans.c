#include "plan/target_spans.h"

#include <string.h>

#include "core/machine.h"
#include "plan/function_hooks.h"
#include "plan/held_guards.h"
#include "plan/memory_watch.h"
#include "plan/probe_hooks.h"
#include "plan/site_values.h"
#include "plan/span_code.h"
#include "plan/start_places.h"
#include "plan/system_call_spans.h"
#include "plan/tail_calls.h"
#include "plan/traced_calls.h"
#include "process/follow.h"
#include "process/perf_map.h"
#include "process/target_files.h"

/* How many callers get hooks before they are seen to run. A uprobe takes long to attach. */
enum { CALLERS_IN_PROCESS = 4096, CALLERS_IN_KERNEL = 512, COMPUTED_CALLS = 64 };
/* For a few functions that were picked, whose first calls must not be lost. */
enum { FEW_SPANS = 256, CALLERS_OF_FEW = 65536, COMPUTED_CALLS_OF_FEW = 2048 };

/* One whose library was built to be recorded is no more than that library's host. */
static bool traces_all_of(const struct target *target, struct hooked_file *file)
{
	if (!elf_is_executable(file->binary->file))
		return false;
	VEC_FOR (library, target->expected_libraries)
		if (file->binary == target->main_binary && is_instrumented((*library)->file))
			return false;
	return !is_stripped(file) || is_commands_program(target, file->binary);
}

static void hook_new_file(struct target *target, struct span_set *spans, struct hooked_file *file)
{
	struct span_request *request = spans->request;

	span_set_catalogue(spans, file->binary);
	hook_named_functions(spans, file, is_commands_program(target, file->binary),
			     target->messages);
	if (request->functions.allocators)
		hook_allocators(request->functions.allocators, file, target->messages);
	if (request->calls && is_instrumented(file->binary->file))
		trace_instrumented(&spans->hooks, file, target->messages);
	else if (request->calls == TRACES_ALL_CALLS && traces_all_of(target, file))
		trace_all_functions(&spans->hooks, file, target->messages);
	hook_tail_callees(file);
}

static void hook_new_spans(struct hooked_file *file, struct span_set *spans,
			   struct messages *messages)
{
	struct binary *binary = file->binary;
	size_t first = TAKE_LEAVING(file->planned_spans, spans->spans.count);
	bool has_probes = binary->list.sites.count + binary->list.misplaced.count > 0;

	if (first == spans->spans.count || !(has_probes || file->groups.count > 0) ||
	    !binary_begin_reading(binary, binary->file->fd, -1))
		return;
	if (spans->request->minds_nesting)
		find_held_guards(binary, spans, first);
	find_span_code(file, spans, first);
	place_starts(file, spans, first, messages);
	hook_probes(file, spans, first, messages);
	binary_end_reading(binary);
}

static void publish_hooks(const struct target *target, struct span_set *spans)
{
	/* The first version waits for the choice of an engine. */
	if (!spans->hooks.is_started)
		return;
	follow_tail_calls(&spans->hooks, target->launch);
	watch_memory_calls(&spans->hooks);
	hook_table_publish(&spans->hooks);
	VEC_FOR (file, spans->hooks.files)
		file_rest(*file);
}

typedef VEC(struct hooked_file *) file_list;

/* A name that is only the end of a path is known to be so once all files have been searched. */
static void hook_suffixes(struct target *target, struct span_set *spans, const file_list *files)
{
	struct function_request *request = &spans->request->functions;
	bool has_any = function_request_take_suffixes(request, target->messages);

	for (size_t i = 0; has_any && i < files->count; i++) {
		hook_named_functions(spans, files->items[i],
				     is_commands_program(target, files->items[i]->binary),
				     target->messages);
		hook_tail_callees(files->items[i]);
	}
	VEC_FOR (findings, request->findings)
		findings->is_resting = false;
}

static void plan_new_files(struct target *target, struct span_set *spans, const file_list *files)
{
	hook_suffixes(target, spans, files);
	span_set_select(spans);
	VEC_FOR (file, *files)
		hook_system_call_spans(spans, *file);
	VEC_FOR (file, spans->hooks.files) {
		hook_new_spans(*file, spans, target->messages);
		plan_values(spans, *file, target->messages);
	}
	VEC_FOR (file, *files) {
		file_forget_names(*file);
		file_rest(*file);
	}
	warn_of_shared_names(spans, target->messages);
	warn_of_missing_values(spans, target->is_being_timed, target->messages);
}

void target_update_spans(struct target *target, struct span_set *spans)
{
	file_list files CLEANUP_VEC = {0};
	bool has_new_files = false;

	hook_table_follow_cache(&spans->hooks, &target->cache);
	VEC_FOR (file, spans->hooks.files) {
		if (TAKE_LEAVING((*file)->is_catalogued, true))
			continue;
		has_new_files = true;
		if (!(*file)->binary->is_native)
			continue;
		*VEC_ADD(files) = *file;
		hook_new_file(target, spans, *file);
	}
	if (has_new_files)
		plan_new_files(target, spans, &files);
	/* At the start that is an error. */
	if (has_new_files && spans->has_overflowed && target->is_being_timed)
		report_gap(target->messages, (struct gap_place){0},
			   "some spans are not timed: the limit is %zu; narrow -b or -f",
			   spans->limit);
	publish_hooks(target, spans);
}

void target_follow_tail_calls(struct target *target, struct span_set *spans, bool is_in_process)
{
	spans->hooks.is_started = true;
	spans->hooks.may_hook_imports = is_in_process;
	spans->hooks.watches_memory = is_in_process && !IS_ARM64 && may_follow_pointers(spans);
	spans->hooks.spare_callers = is_in_process ? CALLERS_IN_PROCESS : CALLERS_IN_KERNEL;
	spans->hooks.few_computed_calls = COMPUTED_CALLS;
	if (is_in_process && !spans->request->calls && spans->spans.count <= FEW_SPANS)
		spans->hooks.spare_callers = CALLERS_OF_FEW;
	if (spans->hooks.spare_callers == CALLERS_OF_FEW && target->launch)
		spans->hooks.few_computed_calls = COMPUTED_CALLS_OF_FEW;
	publish_hooks(target, spans);
}

/* False if the process has gone. */
static bool learn_caller(struct target *target, struct span_set *spans, pid_t pid, uint64_t address)
{
	mapped_file_list files CLEANUP_IN_PLACE(mapped_file_list_free) = {0};
	uint64_t linked_at;

	proc_mapped_files(pid, &files);
	VEC_FOR (mapped, files) {
		int fd = mapped->code.count && address >= mapped->start && address < mapped->end
				 ? proc_open_mapped(pid, mapped)
				 : -1;
		const struct binary *binary = fd < 0 ? NULL
						     : target_read_file(target, fd, mapped->path,
									pid, &(struct error){0});
		struct hooked_file *file = hook_table_find(&spans->hooks, binary);

		if (file && elf_code_address(file->binary->file, mapped->file_offset, &linked_at))
			hook_caller(file, ACTION_TIME, address - mapped->start + linked_at);
	}
	return files.count > 0;
}

bool target_learn_callers(struct target *target, struct span_set *spans,
			  struct unknown_callers *seen, const struct int_map *our_pids)
{
	uint32_t version = spans->hooks.version;

	if (!__atomic_exchange_n(&seen->has_new, false, __ATOMIC_SEQ_CST))
		return false;
	for (size_t i = 0; i < MAX_UNKNOWN_CALLERS; i++) {
		uint32_t pid = LOAD_ONCE(seen->pids[i])
				       ? __atomic_exchange_n(&seen->pids[i], 0, __ATOMIC_SEQ_CST)
				       : 0;

		/* Another process may then report it again. */
		if (pid && !learn_caller(target, spans, (pid_t)(int_map_get(our_pids, pid) ?: pid),
					 LOAD_ONCE(seen->addresses[i])))
			seen->addresses[i] = 0;
	}
	hook_table_publish(&spans->hooks);
	return spans->hooks.version != version;
}

/* Such code can move, or be compiled again, at any time, so no hook would stay with it. */
static int fail_if_of_jit(const struct function_request *request, pid_t pid, struct error *err)
{
	struct perf_map *map CLEANUP(perf_map_free) = perf_map_new(pid);

	perf_map_refresh(map);
	VEC_FOR (pattern, request->patterns)
		VEC_FOR (name, perf_map_names(map)->texts)
			if (!pattern->has_matched &&
			    (strcmp(*name, pattern->text) == 0 || pattern_accepts(pattern, *name)))
				return fail_with(
					err, "`rust_perf sample` finds the time that it takes",
					"cannot time \"%s\": only the perf map of process %d has it, so it is a JIT compiler's code, which may move at any time",
					pattern->text, pid);
	return 0;
}

static int check_functions(const struct target *target, const struct function_request *request,
			   struct error *err)
{
	if (function_request_check(request, target_name(target), err) == 0)
		return 0;
	VEC_FOR (process, target->processes)
		if (fail_if_of_jit(request, process->pid, err) != 0)
			break;
	return -1;
}

/* A function that the command itself lacks only by a slip is refused before the command runs. */
static bool may_be_wrapper(const struct target *target, const struct span_set *spans)
{
	const struct binary *binary = target->main_binary;
	const struct function_request *functions = &spans->request->functions;

	if (span_set_has_misspelt_call(spans))
		return false;
	if (!binary)
		return target->is_wrapper;
	if (binary->list.sites.count > 0 || !target->may_load_more)
		return false;
	if (functions->patterns.count == 0 || !is_commands_program(target, binary))
		return true;
	VEC_FOR (findings, functions->findings)
		if (findings->is_in_executable || findings->is_inlined || findings->obstacle ||
		    is_nearly_matched(
			    &functions->patterns.items[findings - functions->findings.items]))
			return false;
	return target->may_start_programs;
}

int target_check_spans(const struct target *target, const struct span_set *spans, struct error *err)
{
	const struct binary *binary = target->main_binary;
	const char *place = target_name(target);

	if (binary && !binary->is_native)
		return fail_with(err, "only 64-bit programs of this machine's kind can be timed",
				 "cannot trace %s: it is built for another machine", place);
	if (spans->request->may_be_missing && !spans->has_overflowed &&
	    (!may_be_wrapper(target, spans) || target->is_being_timed))
		return 0;
	if (check_functions(target, &spans->request->functions, err) != 0)
		return -1;
	if (spans->has_overflowed || (binary && binary->list.sites.count > 0) ||
	    span_request_has_system_calls(spans->request))
		return span_set_check(spans, place, err);

	/* Point at the last file that has pairs: system libraries have a few lone probes. */
	for (size_t i = target->cache.count; i-- > 0;)
		if (binary_has_pairs(target->cache.items[i]))
			return span_set_check(spans, target->cache.items[i]->path, err);
	return span_set_check(spans, place, err) == 0 ? 0 : fail_no_probes(binary, place, err);
}

/* A shell or a launcher has no symbols. A program that has may well be the one that was meant. */
static void tell_of_wait(const struct target *target, const struct span_set *spans,
			 const struct error *lack)
{
	const struct binary *binary = target->main_binary;

	if (binary && spans->request->functions.patterns.count > 0 &&
	    is_commands_program(target, binary) && elf_has_section(binary->file, ".symtab"))
		warn_user(target->messages, "%s, so it is sought in the programs that it starts",
			  lack->cause);
}

struct span_set *target_resolve_spans(struct target *target, struct span_request *request,
				      struct error *err)
{
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(request);
	int64_t deadline_ns = monotonic_ns() + STARTING_TIME_NS;

	for (;;) {
		target_update_spans(target, spans);
		if (target_check_spans(target, spans, err) == 0) {
			target->is_wrapper = false;
			return TAKE(spans);
		}
		target->is_wrapper = may_be_wrapper(target, spans);
		if (target->is_wrapper)
			tell_of_wait(target, spans, err);
		if (target->is_wrapper ||
		    (target->options->is_patient && !target->launch &&
		     (!target->main_binary || target->options->kind == TARGET_CGROUP)))
			return TAKE(spans);
		if (!has_process_younger_than(target, STARTING_TIME_NS) ||
		    monotonic_ns() > deadline_ns)
			return NULL;
		sleep_ns(RESCAN_PAUSE_NS);
		follow_scan(target);
	}
}

void add_tail_callers(const struct span_set *spans, span_indexes *indexes)
{
	struct int_map seen CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t i = 0; i < indexes->count; i++) {
		uint32_t span = indexes->items[i];

		if (TAKE_LEAVING(*int_map_place(&seen, span), true))
			continue;
		VEC_FOR (file, spans->hooks.files) {
			group_numbers groups = {0};

			VEC_FOR (group, (*file)->groups)
				if (span_of_group(group) == span && group->is_tail_callee)
					*VEC_ADD(groups) =
						(uint32_t)(group - (*file)->groups.items);
			follow_tail_call_chains(*file, &groups, TO_CALLERS);
			VEC_FOR (number, groups)
				if (has_own_id(&(*file)->groups.items[*number]))
					*VEC_ADD(*indexes) = (*file)->groups.items[*number].id;
			VEC_FREE(groups);
		}
	}
}
