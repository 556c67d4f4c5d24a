#include "view/function_list.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "plan/import_hooks.h"
#include "values/signature.h"
#include "view/objects.h"

/* A part of what is known of one function. */
struct finding {
	const char *name;
	/* It is a hook's group, or else an origin of copies. */
	const struct hook_group *group;
	const struct listed_origin *origin;
	uint64_t address;
	bool is_import;
};

typedef VEC(struct finding) finding_list;

struct listed_function {
	struct hooked_file *file;
	const struct patch_maker *maker;
	char *name;
	/* These have symbols. */
	finding_list instances;
	size_t copy_count;
	/* Why its copies cannot be counted, or NULL. */
	const char *doubt;
	/* The places at which an import is called. */
	size_t call_count;
	/* Why one of those, or a copy, cannot be patched. */
	const char *obstacle;
	/* The different ones. */
	VEC(struct signature) signatures;
	struct name_table signature_texts;
};

static void listed_function_free(struct listed_function *function)
{
	free(function->name);
	VEC_FREE(function->instances);
	VEC_FOR (signature, function->signatures)
		signature_free(signature);
	VEC_FREE(function->signatures);
	name_table_free(&function->signature_texts);
}

static const char *obstacle_of(const struct listed_function *function,
			       const struct hook_group *group)
{
	return function->maker ? patch_obstacle(function->maker, function->file,
						(uint32_t)(group - function->file->groups.items))
			       : NULL;
}

static void add_signature(struct listed_function *function, const Dwarf_Die *found)
{
	Dwarf_Die entry = found ? *found : (Dwarf_Die){0};
	struct signature signature;

	if (!found || !signature_read(&signature, &entry))
		return;
	if (name_table_add(&function->signature_texts, signature.text) ==
	    function->signatures.count)
		*VEC_ADD(function->signatures) = signature;
	else
		signature_free(&signature);
}

static void add_finding(struct listed_function *function, const struct finding *finding,
			bool wants_signatures)
{
	if (finding->origin) {
		function->copy_count += finding->origin->copy_count;
		function->doubt = finding->origin->doubt ?: function->doubt;
		if (wants_signatures)
			add_signature(function, &finding->origin->entry);
	} else if (is_inside_function(finding->group)) {
		function->call_count += finding->is_import;
		function->obstacle = function->obstacle ?: obstacle_of(function, finding->group);
	} else {
		*VEC_ADD(function->instances) = *finding;
		if (wants_signatures)
			add_signature(function,
				      debug_info_function_at(file_debug_info(function->file, true),
							     finding->group->function));
	}
}

static json_t *json_optional(const char *text)
{
	return text ? json_from_bytes(text) : json_null();
}

static json_t *signatures_json(const struct listed_function *function)
{
	json_t *signatures = checked(json_array());

	VEC_FOR (signature, function->signatures) {
		json_t *parameters = checked(json_array());

		VEC_FOR (parameter, signature->parameters)
			json_array_append_new(parameters,
					      json_pack("{so so}", "name",
							json_optional(parameter->name), "type",
							json_from_bytes(parameter->type)));
		json_array_append_new(signatures, json_pack("{so so so}", "text",
							    json_from_bytes(signature->text),
							    "parameters", parameters, "result",
							    json_optional(signature->result)));
	}
	return signatures;
}

static json_t *instances_json(const struct listed_function *function)
{
	json_t *instances = checked(json_array());

	VEC_FOR (at, function->instances) {
		char *symbol CLEANUP(free) = instance_at(function->file, at->group->function);
		json_t *instance = checked(
			json_pack("{ss sI}", "symbol", symbol, "address", (json_int_t)at->address));

		if (function->maker)
			json_object_set_new(instance, "needs_kernel",
					    json_optional(obstacle_of(function, at->group)));
		json_array_append_new(instances, instance);
	}
	return instances;
}

/* One with no symbol has a type of its own, so that a `function` always has an instance. */
static json_t *function_json(const struct listed_function *function)
{
	const char *type = function->instances.count ? "function"
			   : function->call_count    ? "imported_function"
						     : "inlined_function";
	json_t *object = checked(json_pack("{ss so so so}", "type", type, "path",
					   json_from_bytes(function->file->binary->path), "name",
					   json_from_bytes(function->name), "instances",
					   instances_json(function)));

	json_object_update_new(
		object, function->call_count
				? json_pack("{so}", "call_sites", json_count(function->call_count))
				: json_pack("{so so so}", "inlined_copies",
					    json_count(function->copy_count), "uncountable",
					    json_optional(function->doubt), "signatures",
					    signatures_json(function)));
	if (function->maker && function->call_count + function->copy_count > 0)
		json_object_set_new(object, "needs_kernel", json_optional(function->obstacle));
	return object;
}

static void print_line(FILE *out, const char *start, const char *text)
{
	char *raw CLEANUP(free) = format_string("%s %s", start, text);
	char *line CLEANUP(free) = text_printable(raw);

	fprintf(out, "%s\n", line);
}

static void print_instances(FILE *out, const struct listed_function *function)
{
	VEC_FOR (at, function->instances) {
		char *symbol CLEANUP(free) = instance_at(function->file, at->group->function);
		char *printable CLEANUP(free) = text_printable(symbol);
		const char *obstacle = obstacle_of(function, at->group);

		fprintf(out, "  0x%" PRIx64 " %s", at->address, printable);
		if (obstacle)
			fprintf(out, " [needs the kernel engine: %s]", obstacle);
		fputc('\n', out);
	}
}

static void print_details(FILE *out, const struct listed_function *function, int verbosity)
{
	enum { FEW_SIGNATURES = 4 };
	size_t count = function->signatures.count;
	size_t shown = verbosity > 1 || count <= FEW_SIGNATURES ? count : FEW_SIGNATURES - 1;
	size_t places = function->call_count + function->copy_count;

	for (size_t i = 0; i < shown; i++)
		print_line(out, " ", function->signatures.items[i].text);
	if (shown < count)
		fprintf(out, "  and %zu more signatures, which -vv shows\n", count - shown);
	if (places == 0)
		return;
	fprintf(out, "  %s in %zu place%s",
		function->call_count	    ? "called"
		: function->instances.count ? "also inlined"
					    : "only inlined,",
		places, places == 1 ? "" : "s");
	if (function->doubt)
		fprintf(out, ", which cannot be counted: %s", function->doubt);
	else if (function->obstacle)
		fprintf(out, ", which only the kernel engine can count: %s", function->obstacle);
	else if (function->copy_count)
		fputs(", which can be counted", out);
	fputc('\n', out);
}

static void print_function(FILE *out, const struct listed_function *function,
			   const struct list_style *style)
{
	if (style->format == FORMAT_JSON) {
		json_print_line(out, function_json(function));
		return;
	}
	/* Bare names are for scripts, which may hand them all to -f. */
	if (!style->has_details && function->doubt && function->instances.count == 0)
		return;
	print_line(out, function->file->binary->path, function->name);
	if (function->maker)
		print_instances(out, function);
	if (style->has_details)
		print_details(out, function, style->verbosity);
}

void print_refused_function(FILE *out, const struct refused_function *function,
			    const struct list_style *style)
{
	if (style->format == FORMAT_JSON) {
		json_print_line(out,
				json_pack("{ss so ss sI ss}", "type", "refused_function", "path",
					  json_from_bytes(function->path), "name", function->name,
					  "address", (json_int_t)function->address, "reason",
					  function->obstacle));
		return;
	}
	print_line(out, function->path, function->name);
	fprintf(out, "  0x%" PRIx64 " [cannot be timed: %s]\n", function->address,
		function->obstacle);
}

static int compare_functions(const struct finding *a, const struct finding *b)
{
	return COMPARE(a->is_import, b->is_import) ?: strcmp(a->name, b->name);
}

static int compare_findings(const void *left, const void *right)
{
	const struct finding *a = left;
	const struct finding *b = right;

	return compare_functions(a, b) ?: COMPARE(a->origin, b->origin) ?: COMPARE(a->address, b->address);
}

static void gather_findings(finding_list *findings, const struct span_set *spans,
			    const struct hooked_file *file)
{
	VEC_FOR (action, file->actions) {
		const struct hook_group *group = &file->groups.items[action->group];

		if (!action->is_entry || span_of_group(group) == NO_SPAN)
			continue;

		const char *name = strchr(spans->spans.items[group->id].id, ':') + 1;
		bool is_import = group->kind == GROUP_IMPORT;

		*VEC_PUSH(*findings) = (struct finding){
			(is_import ? text_after(name, IMPORT_PREFIX) : NULL) ?: name, group,
			.address = action->address, .is_import = is_import};
	}
	VEC_FOR (origin, spans->request->functions.inlined)
		if (origin->file == file)
			*VEC_PUSH(*findings) = (struct finding){origin->name, .origin = origin};
	VEC_SORT(*findings, compare_findings);
}

void print_functions(FILE *out, const struct span_set *spans, struct hooked_file *file,
		     const struct patch_maker *maker, const struct list_style *style)
{
	finding_list findings CLEANUP_VEC = {0};

	gather_findings(&findings, spans, file);
	for (size_t at = 0; at < findings.count;) {
		const struct finding *first = &findings.items[at];
		struct listed_function function CLEANUP_IN_PLACE(listed_function_free) = {
			file, maker,
			.name = format_string("%s%s", first->is_import ? IMPORT_PREFIX : "",
					      first->name)};

		for (; at < findings.count && !compare_functions(&findings.items[at], first); at++)
			add_finding(&function, &findings.items[at], style->has_details);
		print_function(out, &function, style);
	}
}
