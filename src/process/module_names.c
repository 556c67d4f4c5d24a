#include "process/module_names.h"

#include <errno.h>

#include "base/text.h"
#include "code/async_bodies.h"
#include "code/code_names.h"

struct binary *module_binary(struct module_table *table, struct module *module)
{
	if (module->names.binary || module->cause || !module->elf)
		return module->names.binary;

	struct binary *cached = binary_cache_find(table->cache, &module->status);
	struct binary *binary =
		cached ? binary_hold(cached) : binary_new(module->path, &module->status);

	if (binary_begin_reading(binary, module->elf->fd, module->root_fd))
		module->names =
			(struct module_names){binary, .rules = {.file = binary->code.file,
								.path = module->path,
								.root_fd = module->root_fd}};
	else
		module->cause = module_was_overwritten(module) ? ESTALE : EMFILE;
	binary_release(binary);
	return module->names.binary;
}

struct binary *module_read_names(struct module_table *table, struct module *module)
{
	if (!module_binary(table, module) || TAKE_LEAVING(module->names.is_read, true))
		return module->names.binary;
	namesakes_debug_info(binary_namesakes(module->names.binary));
	if (module_was_overwritten(module)) {
		module_forget_names(module);
		module->cause = ESTALE;
	}
	return module->names.binary;
}

bool name_jit_frame(struct module_table *table, packed_frame *frame)
{
	struct module *module = module_at(table, frame_file(*frame));

	if (!module || !module->jit)
		return true;
	if (TAKE_LEAVING(module->jit_round, table->jit_round) != table->jit_round)
		perf_map_refresh(module->jit);

	const char *name = perf_map_name(module->jit, module->jit_bias + frame_address(*frame));

	if (name)
		*frame = pack_frame(FILE_OF_NAMES, name_table_add(&table->jit_names, name));
	return name;
}

bool name_jit_frames(struct module_table *table, packed_frames *frames)
{
	bool are_all_named = true;

	table->jit_round++;
	VEC_FOR (frame, *frames)
		are_all_named &= name_jit_frame(table, frame);
	return are_all_named;
}

/* A task's future is often inlined into tokio's own function, whose symbol does not name it. */
static char *name_task(struct module_names *names, struct symbol *symbol)
{
	struct binary_code *code = &names->binary->code;

	if (!text_after(symbol_name(symbol), "tokio::runtime::task::") ||
	    code->namesakes.info.units.count > 0)
		return NULL;
	if (!names->map.file) {
		code_map_open(&names->map, code->file, binary_symbols(names->binary));
		names->references.map = &names->map;
		statics_read(&names->statics, code->file);
	}
	return inlined_async_frame(&names->references, &names->statics, symbol);
}

static char *describe_code(struct module_table *table, struct module *module, uint64_t address,
			   enum path_form form, source_frames *frames)
{
	struct module_names *names = &module->names;
	struct symbol *symbol = code_symbol_at(names->binary, address);
	char *text = symbol ? name_task(names, symbol)
			    : unnamed_code(module->path, function_start_at(&names->starts,
									   &names->rules, address));

	if (symbol && text)
		VEC_ADD(*frames)->name = text;
	code_frames_at(names->binary, address, form, text, frames);
	if (symbol && !text &&
	    (text = name_owners_claim(&table->owners, VEC_LAST(*frames)->name, symbol,
				      names->binary, module->path)))
		VEC_LAST(*frames)->name = text;
	return text;
}

char *describe_frame(struct module_table *table, packed_frame frame, enum path_form form,
		     source_frames *frames)
{
	static const char *const marks[] = {
		[FRAME_OF_NO_FILE] = "[unknown]",    [FRAME_IN_KERNEL] = "[kernel]",
		[FRAME_IN_AGENT] = "[rust_perf]",    [FRAME_CUT_SHORT] = "[cut short]",
		[FRAME_UNSEEN] = "[stack not seen]",
	};
	struct module *module = module_at(table, frame_file(frame));
	char *text = NULL;

	if (frame_file(frame) == FILE_OF_NAMES)
		VEC_ADD(*frames)->name =
			name_text(&table->jit_names, (uint32_t)frame_address(frame));
	else if (!module || module->jit)
		VEC_ADD(*frames)->name = marks[frame < COUNT_OF(marks) ? frame : FRAME_OF_NO_FILE];
	else if (module_read_names(table, module))
		text = describe_code(table, module, frame_address(frame), form, frames);
	else
		VEC_ADD(*frames)->name = text = unnamed_code(module->path, 0);
	return text;
}
