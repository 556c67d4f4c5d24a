#include "plan/import_parameters.h"

#include <dwarf.h>
#include <stdio.h>
#include <string.h>

#include "values/types.h"

/* gcc also declares its built-in functions, with no types and no prototype. */
static Dwarf_Die find_declaration(struct debug_unit *unit, const char *name)
{
	FOR_EACH_CHILD (child, unit ? &unit->entry : NULL) {
		const char *own = dwarf_tag(&child) == DW_TAG_subprogram &&
						  dwarf_hasattr(&child, DW_AT_declaration)
					  ? entry_linkage_name(&child) ?: dwarf_diename(&child)
					  : NULL;

		if (own && strcmp(own, name) == 0 &&
		    (dwarf_hasattr(&child, DW_AT_prototyped) || first_child(&child).addr))
			return child;
	}
	return (Dwarf_Die){0};
}

/* False for one that is not passed in one general register. */
static bool find_plain_type(Dwarf_Die type, enum plain_type *plain)
{
	Dwarf_Die target = type_of(&type);

	if (is_pointer(&type)) {
		*plain = is_character(&target) ? TYPE_C_STRING : TYPE_POINTER;
		return true;
	}
	if (type.addr && dwarf_tag(&type) == DW_TAG_enumeration_type)
		type = target;

	uint64_t size_bytes = type_bytes(&type);
	uint64_t encoding = size_bytes ? entry_number(&type, DW_AT_encoding) : 0;
	bool is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;

	if ((!is_signed && encoding != DW_ATE_unsigned && encoding != DW_ATE_unsigned_char &&
	     encoding != DW_ATE_boolean) ||
	    size_bytes > sizeof(uint64_t))
		return false;
	*plain = encoding == DW_ATE_boolean
			 ? TYPE_BOOL
			 : (is_signed ? TYPE_I8 : TYPE_U8) + __builtin_ctzll(size_bytes);
	return true;
}

void open_declaration(struct value_scope *scope, const char *name, bool is_at_end)
{
	Dwarf_Die function =
		find_declaration(debug_info_unit_at(scope->place.info, scope->place.address), name);
	Dwarf_Die result = type_of(&function);

	/* The address for such a result may take the first register. */
	if (!function.addr || is_record(&result))
		return;
	scope->function = function;
	FOR_EACH_CHILD (child, is_at_end ? NULL : &function) {
		struct plain_parameter parameter = {.argument = (uint8_t)scope->parameters.count};

		if (dwarf_tag(&child) != DW_TAG_formal_parameter ||
		    parameter.argument == scope->argument_count ||
		    !find_plain_type(type_of(&child), &parameter.type))
			break;
		snprintf(parameter.name, sizeof(parameter.name), "arg%u", parameter.argument);
		*VEC_ADD(scope->parameters) = parameter;
	}
}
