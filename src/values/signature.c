#include "values/signature.h"

#include <dwarf.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "elf/name_forms.h"
#include "values/types.h"
#include "values/variables.h"

static bool has_parameter(const struct signature *signature, const char *name)
{
	VEC_FOR (parameter, signature->parameters)
		if (text_compare_optional(parameter->name, name) == 0)
			return true;
	return false;
}

static void add_parameter(struct signature *signature, size_t place, Dwarf_Die *entry)
{
	*VEC_INSERT(signature->parameters, MIN(place, signature->parameters.count)) =
		(struct parameter){dwarf_diename(entry), type_text(entry)};
}

/* Those that no name can ask for: they have none, or are in a pack. Returns the next place. */
static size_t add_other_parameters(struct signature *signature, Dwarf_Die *scope, size_t place,
				   bool is_pack)
{
	FOR_EACH_CHILD (child, scope) {
		int tag = dwarf_tag(&child);

		signature->is_variadic |= tag == DW_TAG_unspecified_parameters;
		if (tag == DW_TAG_GNU_formal_parameter_pack && !is_pack)
			place = add_other_parameters(signature, &child, place, true);
		if (tag != DW_TAG_formal_parameter)
			continue;
		if (!dwarf_diename(&child) || !has_parameter(signature, dwarf_diename(&child)))
			add_parameter(signature, place, &child);
		place++;
	}
	return place;
}

static const char *gap_behind(const char *type)
{
	return text_ends_with(type, "*") || text_ends_with(type, "&") ? "" : " ";
}

static char *spell(const struct signature *signature, const char *name, bool is_rust)
{
	const char *result = signature->result ?: "void";
	char *text = NULL;
	size_t length;
	FILE *out = checked(open_memstream(&text, &length));

	fprintf(out, "%s%s%s(", is_rust ? "fn" : result, is_rust ? " " : gap_behind(result), name);
	VEC_FOR (parameter, signature->parameters) {
		fputs(parameter == signature->parameters.items ? "" : ", ", out);
		if (is_rust)
			fprintf(out, "%s: %s", parameter->name ?: "_", parameter->type);
		else
			fprintf(out, "%s%s%s", parameter->type,
				parameter->name ? gap_behind(parameter->type) : "",
				parameter->name ?: "");
	}
	if (signature->is_variadic)
		fputs(signature->parameters.count ? ", ..." : "...", out);
	fputc(')', out);
	if (is_rust && signature->result)
		fprintf(out, " -> %s", result);
	fclose(out);
	return checked(text);
}

bool signature_read(struct signature *signature, Dwarf_Die *function)
{
	variables named CLEANUP_VEC = {0};
	Dwarf_Attribute reference;
	Dwarf_Die origin = *function;

	*signature = (struct signature){0};
	if (!unit_has_types(function))
		return false;
	dwarf_formref_die(dwarf_attr(function, DW_AT_abstract_origin, &reference), &origin);
	list_parameters(function, &named);
	VEC_FOR (variable, named)
		add_parameter(signature, SIZE_MAX, &variable->entry);
	add_other_parameters(signature, &origin, 0, false);
	if (dwarf_hasattr_integrate(function, DW_AT_type))
		signature->result = type_text(function);

	char *name CLEANUP(free) = short_name(dwarf_diename(function) ?: "");

	signature->text = spell(signature, name, is_of_rust(&origin));
	return true;
}

void signature_free(struct signature *signature)
{
	VEC_FOR (parameter, signature->parameters)
		free(parameter->type);
	VEC_FREE(signature->parameters);
	free(signature->result);
	free(signature->text);
}
