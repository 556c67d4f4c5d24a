#include "values/parameters.h"

#include <dwarf.h>

#include "base/text.h"
#include "values/containers.h"
#include "values/results.h"
#include "values/rust_scalars.h"

enum { WORD_BYTES = 8 };

/* Its bits stay in the future, but what it owns may have been freed by the second poll. */
static void enter_captured(struct value *value, const char *name, struct steps *first_poll)
{
	struct variants states CLEANUP_IN_PLACE(variants_free) = {0};
	struct member member;
	uint64_t spare_tag;

	/* A Pin holds the reference. */
	value_unwrap(value);
	if (!is_pointer(&value->type) || !value_unwrap(value) ||
	    !list_variants(&value->type, &states) ||
	    !find_member(value->place->info, &states.list.items->member.type, name, &member)) {
		value->is_dropped = true;
		return;
	}
	if (*type_name(&member.type) != '&') {
		*first_poll = value_tag(value, &states, &spare_tag);
		steps_stop_unless_zero(first_poll, (struct stop){READ_NOTHING, 0});
	}
	value_enter_member(value, &member);
	value->is_behind_pointer = false;
}

/* At most. */
static size_t registers_for(Dwarf_Die type)
{
	if (type_bytes(&type) > 2 * WORD_BYTES && is_rust_scalars(type))
		return 4;
	if (is_record(&type) || type_bytes(&type) > WORD_BYTES)
		return 2;
	return !type.addr || entry_number(&type, DW_AT_encoding) != DW_ATE_float;
}

/* If not, one on the stack is of an `extern "C"` function, and lies there whole. */
static bool may_follow_full_registers(struct value_scope *scope, const struct variable *variable)
{
	Dwarf_Die result = type_of(&scope->function);
	Dwarf_Die declaration = scope->function;
	Dwarf_Attribute reference;
	size_t taken = result.addr && (type_bytes(&result) > 2 * WORD_BYTES ||
				       is_passed_indirectly(scope->place.info, result));

	dwarf_formref_die(dwarf_attr(&scope->function, DW_AT_abstract_origin, &reference),
			  &declaration);
	FOR_EACH_CHILD (child, &declaration) {
		if (dwarf_tag(&child) != DW_TAG_formal_parameter)
			continue;
		if (text_compare_optional(dwarf_diename(&child), variable->name) == 0)
			return taken >= scope->argument_count;
		taken += registers_for(type_of(&child));
	}
	return true;
}

/* Where the address of an argument is passed on the stack, LLVM says that the argument lies there.
 */
static void follow_passed_address(struct value_scope *scope, const struct variable *variable,
				  struct value *value)
{
	struct piece *piece = value->at.pieces;
	int64_t offset;

	if (!scope->place.is_entry || value->at.count != 1 || piece->kind != PIECE_IN_MEMORY ||
	    !steps_are_register(&piece->steps, STACK_POINTER, &offset) || offset < 0 ||
	    !is_passed_indirectly(scope->place.info, value->type) ||
	    (is_of_rust(&value->type) && !may_follow_full_registers(scope, variable)))
		return;
	/* One with no mangled name may well be `extern "C"`. */
	value->is_dropped |= is_of_rust(&value->type) && !entry_linkage_name(&scope->function);
	steps_load(&piece->steps, WORD_BYTES, false);
}

struct value value_of_variable(struct value_scope *scope, struct variable *variable,
			       struct steps *first_poll)
{
	Dwarf_Die *entry = variable->future.addr ? &variable->future : &variable->entry;
	struct value value = {&scope->place, type_of(entry),
			      .at = variable_location(&scope->place, entry)};

	value.is_dropped = !value.type.addr || scope->is_inlined_poll;
	if (variable->future.addr)
		enter_captured(&value, variable->name, first_poll);
	else
		follow_passed_address(scope, variable, &value);
	return value;
}
