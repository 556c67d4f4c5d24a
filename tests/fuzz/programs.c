/* The targets that read a program's file. */
#include <fcntl.h>
#include <sys/param.h>
#include <unistd.h>

#include "code/async_bodies.h"
#include "code/code_names.h"
#include "code/frame_rules.h"
#include "code/function_starts.h"
#include "engine/inproc/patch_maker.h"
#include "plan/function_hooks.h"
#include "plan/guard_hooks.h"
#include "plan/site_values.h"
#include "plan/tail_calls.h"
#include "plan/traced_calls.h"
#include "tests/fuzz/fuzzer.h"

enum { MOST_FUNCTIONS = 40 };

void fuzz_elf(const struct input *input)
{
	struct span_request request = {0};
	binary_list cache CLEANUP_IN_PLACE(binary_list_free) = {0};
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&request);
	struct patch_maker maker CLEANUP_IN_PLACE(patch_maker_free) = {
		spans, .options = &(struct engine_options){
			       .recorder = &(struct recorder){.rules = &(struct filter_rules){0}}}};
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {.is_quiet = true};

	function_request_add(&request.functions, "*", &err);
	binary_cache_open(&cache, input->path.text, true, &err);
	hook_table_follow_cache(&spans->hooks, &cache);
	spans->hooks.may_hook_imports = true;
	spans->hooks.spare_callers = MOST_FUNCTIONS;
	VEC_FOR (file, spans->hooks.files) {
		if (!(*file)->binary->is_native)
			continue;
		if (input->size % 2)
			hook_named_functions(spans, *file, true, NULL);
		else if (is_instrumented((*file)->binary->file))
			trace_instrumented(&spans->hooks, *file, &messages);
		else
			trace_all_functions(&spans->hooks, *file, &messages);
		hook_tail_callees(*file);
		hook_system_calls(*file, true);
		follow_tail_calls(&spans->hooks, true);
		hook_table_publish(&spans->hooks);
		close_at_scope_end(&(int){
			make_patches(&maker, &(struct patch_wish){*file, .takes_guards = true})});
	}
	function_request_free(&request.functions);
}

/* The file is its own stack too. */
static void step_out(struct frame_rules *rules, uint64_t address, const struct input *input)
{
	struct stack_memory stack = {0x10000, input->bytes, input->size};
	struct unwind_state state = {.known = ALL_FRAME_REGISTERS};

	for (int i = 0; i < FRAME_REGISTERS; i++)
		state.registers[i] = stack.address + 64;
	frame_rules_step(rules, address, &stack, &state);
	frame_rules_layout(rules, address, true, false);
	frame_rules_layout(rules, address, true, true);
	frame_rules_can_return(rules, address, address);
	frame_rules_function_at(rules, address + 1);
}

/* What sampling and futures read: unwind rules, DWARF, async bodies and `tracing` spans. */
/* Inlined copies, and the locations and types of values. */
void fuzz_types(const struct input *input)
{
	static const char *const values[] = {"result", "request.route.path", "len(item.prices)",
					     "this->maker->name", "large.numbers[4]"};
	struct query query = {.settings.tracks_calls = TRACKS_DETAILS};
	struct span_request request = {.query = &query};
	binary_list cache CLEANUP_IN_PLACE(binary_list_free) = {0};
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&request);
	struct messages messages CLEANUP_IN_PLACE(messages_free) = {.is_quiet = true};
	uint64_t hash = bytes_hash(input->bytes, input->size);

	query_parse_by(&query, values[hash % COUNT_OF(values)], &err);
	function_request_add(&request.functions, "*", &err);
	function_request_add(&request.functions, "import:*", &err);
	binary_cache_open(&cache, input->path.text, true, &err);
	hook_table_follow_cache(&spans->hooks, &cache);
	VEC_FOR (file, spans->hooks.files) {
		if (!(*file)->binary->is_native)
			continue;
		hook_named_functions(spans, *file, true, &messages);
		plan_values(spans, *file, &messages);
		file_system_calls(*file);
	}
	function_request_free(&request.functions);
}

void fuzz_code(const struct input *input)
{
	binary_list cache CLEANUP_IN_PLACE(binary_list_free) = {0};
	tracing_spans spans CLEANUP_IN_PLACE(tracing_spans_free) = {0};
	struct binary *binary = binary_cache_open(&cache, input->path.text, false, &err);

	if (!binary || !binary_begin_reading(binary, input->fd, -1))
		return;

	const symbol_table *symbols = binary_symbols(binary);
	struct frame_rules rules = {.file = binary->code.file};
	struct function_starts starts CLEANUP_IN_PLACE(function_starts_free) = {0};
	struct statics statics;
	struct code_map map = {0};
	struct references references CLEANUP_IN_PLACE(references_free) = {.map = &map};

	find_tracing_spans(binary, &spans);
	statics_read(&statics, binary->code.file);
	code_map_open(&map, binary->code.file, symbols);
	for (size_t i = 0; i < symbols->count; i += 1 + symbols->count / MOST_FUNCTIONS) {
		source_frames frames CLEANUP_IN_PLACE(source_frames_free) = {0};
		struct symbol *symbol = &symbols->items[i];
		uint64_t middle = symbol->start + (symbol->end - symbol->start) / 2;

		step_out(&rules, middle, input);
		function_start_at(&starts, &rules, middle);
		code_frames_at(binary, middle, WHOLE_PATHS, "", &frames);
		code_frames_at(binary, symbol->end, PATHS_AS_GIVEN, "", &frames);
		free(namesakes_of_instances(binary_namesakes(binary), symbol));
		is_async_body(&references, symbol);
		may_only_make_future(&references, symbol);
		can_suspend_after(&references, symbol->start, &(struct int_map){0});
		free(inlined_async_frame(&references, &statics, symbol));
	}
	code_map_free(&map);
	statics_free(&statics);
	frame_rules_free(&rules);
	binary_end_reading(binary);
}

/* The input is the package of a program that lies beside the corpus. */
void fuzz_package(const struct input *input)
{
	struct elf_file *file CLEANUP(elf_file_free) =
		checked(elf_file_open(open_regular("packaged"), "", &err));
	symbol_table symbols CLEANUP_IN_PLACE(symbol_table_free) = {0};
	struct namesakes namesakes CLEANUP_IN_PLACE(namesakes_free) = {file, "packaged", -1,
								       .symbols = &symbols};

	unlink("packaged.dwp");
	if (symlink(input->path.text, "packaged.dwp") != 0)
		abort();
	symbol_table_read(&symbols, file, "packaged", -1);
	VEC_FOR (symbol, symbols) {
		source_frames frames CLEANUP_IN_PLACE(source_frames_free) = {0};

		for (uint64_t at = symbol->start; symbol->has_size && at < symbol->end; at += 16)
			source_frames_at(&namesakes, at, PATHS_AS_GIVEN, "", &frames);
	}
}
