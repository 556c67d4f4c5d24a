/* The targets that read a program's file. */
#include <fcntl.h>
#include <sys/param.h>

#include "code/async_bodies.h"
#include "code/frame_rules.h"
#include "code/instrumentation.h"
#include "engine/inproc/span_patches.h"
#include "tests/fuzz/fuzzer.h"

enum { MOST_FUNCTIONS = 40 };

static void plan_patches(struct binary *binary)
{
	static const struct span_request nothing;
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&nothing);
	site_plan plan CLEANUP_IN_PLACE(site_plan_free) = {0};

	span_set_add_functions(spans, &binary->functions);
	site_plan_add(&plan, binary, (struct span_choice){.set = spans}, &(struct query){0}, NULL);
	span_patches_of(binary, &plan, WAY_INJECTED);
}

void fuzz_elf(const struct input *input)
{
	struct function_request functions CLEANUP_IN_PLACE(function_request_free) = {0};
	binary_list cache CLEANUP_IN_PLACE(binary_list_free) = {0};
	symbol_table symbols CLEANUP_IN_PLACE(symbol_table_free) = {0};
	code_range_list frames = {0};

	function_request_add(&functions, "*", &err);

	struct binary *binary =
		binary_cache_open(&cache, input->path.text, &functions.finder, &err);

	if (binary && binary->file)
		plan_patches(binary);
	if (binary && binary->file && binary_has_pairs(binary) && is_instrumented(binary->file))
		find_unusual_frames(binary->file, &symbols, &frames);
	VEC_FREE(frames);
}

static void note_inlined(void *context, const char *name, bool is_async_body)
{
	fputs(name, nowhere);
}

/* The file is its own stack too. */
static void step_out(struct frame_rules *rules, uint64_t address, const struct input *input)
{
	struct stack_memory stack = {0x10000, input->bytes, input->size};
	struct unwind_state state = {.known = ALL_FRAME_REGISTERS};

	for (int i = 0; i < FRAME_REGISTERS; i++)
		state.registers[i] = stack.address + 64;
	frame_rules_step(rules, address, &stack, &state);
}

/* What sampling and futures read: unwind rules, DWARF, async bodies and `tracing` spans. */
void fuzz_code(const struct input *input)
{
	binary_list cache CLEANUP_IN_PLACE(binary_list_free) = {0};
	tracing_spans spans CLEANUP_IN_PLACE(tracing_spans_free) = {0};
	struct binary *binary = binary_cache_open(&cache, input->path.text, NULL, &err);

	if (!binary || !binary_begin_reading(binary, input->fd, -1))
		return;

	const symbol_table *symbols = binary_symbols(binary);
	struct frame_rules rules = {.file = binary->code.file};
	struct statics statics;
	struct code_map map = {0};

	find_tracing_spans(binary, &spans);
	statics_read(&statics, binary->code.file);
	code_map_open(&map, binary->code.file, symbols);
	debug_info_each_inlined(binary_debug_info(binary), note_inlined, NULL);
	for (size_t i = 0; i < symbols->count; i += 1 + symbols->count / MOST_FUNCTIONS) {
		string_list frames CLEANUP_IN_PLACE(string_list_free) = {0};
		struct symbol *symbol = &symbols->items[i];
		uint64_t middle = symbol->start + (symbol->end - symbol->start) / 2;

		step_out(&rules, middle, input);
		debug_info_describe(binary_debug_info(binary), middle, true, symbol_name(symbol),
				    &frames);
		is_async_body(&map, symbol);
		may_only_make_future(&map, symbol);
		can_suspend_after(&map, symbol->start, &(struct int_map){0});
		free(inlined_async_frame(&map, &statics, symbol));
	}
	code_map_free(&map);
	statics_free(&statics);
	frame_rules_free(&rules);
	binary_end_reading(binary);
}
