#include "plan/value_scopes.h"

#include <string.h>
#include <sys/param.h>

#include "core/machine.h"
#include "elf/demangle.h"
#include "plan/hook_specs.h"
#include "plan/import_hooks.h"
#include "plan/import_parameters.h"
#include "plan/system_call_parameters.h"
#include "values/results.h"

enum { BYTES_AFTER_A_CALL = 96, FIRST_VECTOR_BIT = 32 };

void action_scope_free(struct action_scope *opened)
{
	value_scope_free(&opened->scope);
	site_arguments_free(&opened->arguments);
	free(opened->title);
}

static void take_arguments(struct action_scope *opened, struct site_arguments arguments,
			   char *title)
{
	struct value_scope *scope = &opened->scope;

	*opened =
		(struct action_scope){.scope.title = title, .arguments = arguments, .title = title};
	scope->argument_count = MIN(arguments.visible_count, MAX_ARGUMENTS);
	for (size_t i = 0; i < scope->argument_count; i++)
		scope->arguments[i] = site_argument(&arguments, i);
}

void system_call_scope_open(struct action_scope *opened, const struct span *span,
			    enum system_call_way way, bool is_at_end)
{
	take_arguments(opened, system_call_arguments(NULL, way, is_at_end), copy_string(span->id));
	opened->scope.result = is_at_end ? RESULT_OF_KERNEL : NO_RESULT;
	opened->scope.has_all_names = true;
	if (!is_at_end)
		list_system_call_parameters(strchr(span->id, ':') + 1, &opened->scope);
}

static uint64_t bit_of_register(unsigned number)
{
	return 1ULL << (number < FIRST_VECTOR_REGISTER
				? number
				: number - FIRST_VECTOR_REGISTER + FIRST_VECTOR_BIT) %
			       64;
}

/* A bit for each that the code behind a call reads before it writes there. */
static uint64_t registers_read_after(struct code_map *map, uint64_t address)
{
	struct listing listing CLEANUP_IN_PLACE(listing_free) = {0};
	uint64_t written = 0;
	uint64_t read = 0;

	code_map_decode(map, (struct code_part){address, address + BYTES_AFTER_A_CALL}, &listing);
	VEC_FOR (at, listing.code) {
		struct register_effect effect = register_effect_of(
			NATIVE_MACHINE, listing_bytes(&listing, at->address), at);

		read |= (effect.read | (uint64_t)effect.vectors_read << FIRST_VECTOR_BIT) &
			~written;
		written |= effect.written | (uint64_t)effect.vectors_written << FIRST_VECTOR_BIT;
		if (!falls_through(at) || at->flow == FLOW_CALL)
			break;
	}
	return read;
}

static void list_direct_calls(struct hooked_file *file, direct_calls *calls)
{
	uint64_t start = file_branch_targets(file, true)->start;

	VEC_FOR (edge, file->edges) {
		uint64_t target = start + (uint64_t)edge->to;

		if (edge->is_call)
			*VEC_PUSH(*calls) = (struct direct_call){
				is_own_code(&file->map.sections, target)
					? target
					: code_map_fixed_slot(&file->map, target),
				start + edge->from + edge->length};
	}
	VEC_SORT_BY(*calls, callee);
}

/* A compiler leaves out no part of a result that some caller uses. */
static bool callers_read(struct hooked_file *file, direct_calls *calls, uint64_t function,
			 const struct location *result)
{
	uint64_t unread = 0;

	if (calls->count == 0)
		list_direct_calls(file, calls);
	for (const struct piece *piece = result->pieces; piece < result->pieces + result->count;
	     piece++)
		if (piece->kind == PIECE_IS_NUMBER)
			unread |= bit_of_register(piece->steps.items->detail);
	for (size_t i = VEC_INDEX(*calls, callee, function);
	     unread && i < calls->count && calls->items[i].callee == function; i++)
		unread &= ~registers_read_after(&file->map, calls->items[i].return_address);
	return !unread;
}

static void describe_result(struct value_scope *scope, struct hooked_file *file,
			    direct_calls *calls, uint64_t function)
{
	const struct symbol *symbol = symbol_table_find(file_symbols(file), function);
	const char *raw = symbol ? symbol->raw : "";
	Dwarf_Die type = type_of(&scope->function);

	/* Only one with no mangling is likely to be `extern "C"`. */
	if (is_of_rust(&type) && (!symbol || mangling_of(raw) != NOT_MANGLED))
		scope->result = RESULT_OF_RUST;

	bool is_doubtful =
		scope->result == RESULT_OF_RUST && may_lie_elsewhere(scope->place.info, type);

	if (!type.addr || !(is_doubtful || may_lack_result(&scope->function, raw)))
		return;

	struct location result =
		result_location(scope->place.info, type, scope->result == RESULT_OF_RUST);

	if (!callers_read(file, calls, function, &result))
		scope->result_obstacle =
			is_doubtful
				? "where it lies depends on #[repr(C)] and extern \"C\", and no caller shows that"
				: "no caller uses it, so the compiler may have left it out";
}

static void list_all_parameters(struct value_scope *scope)
{
	list_parameters(&scope->function, &scope->variables);
	list_captured_parameters(&scope->function, &scope->variables);
}

static void open_function(struct value_scope *scope, struct hooked_file *file, direct_calls *calls,
			  const struct hook_group *group, bool is_at_return)
{
	const Dwarf_Die *function = debug_info_function_at(scope->place.info, group->function);

	if (!function)
		return;
	scope->function = *function;
	scope->has_all_names = unit_has_types(&scope->function);
	scope->place.address = group->function;
	scope->place.is_entry = !is_at_return;
	if (is_at_return)
		describe_result(scope, file, calls, group->function);
	else
		list_all_parameters(scope);
}

static char *title_of(const struct span_set *spans, struct hooked_file *file,
		      const struct hook_action *action)
{
	const struct hook_group *group = &file->groups.items[action->group];
	const struct site *site = action_site(file, action);
	struct symbol *symbol = group->kind == GROUP_POINT
					? symbol_table_find(file_symbols(file), group->function)
					: NULL;

	if (site)
		return format_string("%s:%s", site->provider, site->name);
	if (group->action == ACTION_TRACE)
		return copy_string("a recorded function");
	if (symbol)
		return format_string("%s%s", action->is_entry ? "" : "the return of ",
				     symbol_name(symbol));
	return copy_string(strchr(spans->spans.items[group->id].id, ':') + 1);
}

void action_scope_open(struct action_scope *opened, const struct span_set *spans,
		       struct hooked_file *file, const struct hook_action *action, bool is_at_end,
		       bool has_names, direct_calls *calls)
{
	const struct hook_group *group = &file->groups.items[action->group];
	const struct site *site = action_site(file, action);
	struct value_scope *scope = &opened->scope;
	bool is_at_return = group->kind == GROUP_POINT ? !action->is_entry : is_at_end && !site;

	take_arguments(opened, site_arguments_of(file, action, is_at_end),
		       title_of(spans, file, action));
	scope->result = is_at_return ? RESULT_IS_RETURNED : NO_RESULT;
	scope->has_all_names = group->kind == GROUP_IMPORT;
	scope->is_inlined_poll =
		group->kind == GROUP_COPY && spans->spans.items[group->id].is_polled;
	if (group->kind == GROUP_COPY && is_at_end)
		scope->result_obstacle = "it was inlined";
	if (!has_names ||
	    (group->kind == GROUP_IMPORT && !spans->request->query->settings.records_values) ||
	    (file_symbols(file), !file->is_read))
		return;
	scope->place = (struct code_place){file_debug_info(file, true), file_map(file),
					   site ? site->address : action->address,
					   .address = site ? site->address : action->address};
	if (site) {
		list_variables_at(&scope->place, &scope->variables);
	} else if (group->kind == GROUP_IMPORT) {
		open_declaration(scope, text_after(opened->title, IMPORT_PREFIX) ?: opened->title,
				 is_at_end);
	} else if (group->kind != GROUP_COPY) {
		open_function(scope, file, calls, group, is_at_return);
	} else if (!is_at_end) {
		const struct hooked_copy *copy = VEC_FIND(file->new_copies, group, action->group);

		if (!copy)
			return;
		scope->function = copy->entry;
		scope->has_all_names = unit_has_types(&scope->function);
		list_all_parameters(scope);
	}
}
