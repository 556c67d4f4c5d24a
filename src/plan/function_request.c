/* What -f, --start and --end ask for, apart from any file. */
#include <string.h>

#include "elf/code_origin.h"
#include "plan/functions.h"
#include "plan/import_hooks.h"

void function_request_free(struct function_request *request)
{
	pattern_list_free(&request->patterns);
	VEC_FREE(request->findings);
	name_table_free(&request->symbols);
	VEC_FOR (refused, request->refused) {
		free(refused->path);
		free(refused->name);
	}
	VEC_FREE(request->refused);
	VEC_FOR (origin, request->inlined)
		free(origin->name);
	VEC_FREE(request->inlined);
	VEC_FOR (function, request->doubtful) {
		free(function->name);
		VEC_FREE(function->code);
	}
	VEC_FREE(request->doubtful);
	string_list_free(&request->pieces);
}

bool function_request_needs_samples(const struct function_request *request)
{
	VEC_FOR (function, request->doubtful)
		if (request->sampled && function->doubt)
			return true;
	return false;
}

static bool may_be_sampled(const struct function_request *request,
			   const struct name_pattern *pattern)
{
	return request->sampled == SAMPLES_ANY_FUNCTION || (request->sampled && is_name(pattern));
}

void function_request_note_build(struct function_request *request,
				 const struct name_table *left_out)
{
	request->is_built_for_it = true;
	VEC_FOR (pattern, request->patterns)
		pattern->left_out = left_out;
}

/* The first function that the pattern would match, had the build not left it out. Or NULL. */
static const char *first_left_out(struct name_pattern pattern)
{
	const struct name_table *left_out = TAKE(pattern.left_out);

	for (size_t i = 0; left_out && i < left_out->texts.count; i++)
		if (pattern_accepts(&pattern, left_out->texts.items[i]))
			return left_out->texts.items[i];
	return NULL;
}

int function_request_check(const struct function_request *request, const char *place,
			   struct error *err)
{
	for (size_t i = 0; i < request->patterns.count; i++) {
		const struct pattern_findings *findings = &request->findings.items[i];
		const struct name_pattern *pattern = &request->patterns.items[i];

		if (findings->is_timed || (findings->doubt && may_be_sampled(request, pattern)))
			continue;
		if (findings->obstacle)
			return fail_with(err, "time its caller, or put a scope in it",
					 "cannot time \"%s\" safely: %s", pattern->text,
					 findings->obstacle);
		if (first_left_out(*pattern)) {
			fail(err, "\"%s\" matches only functions with no call and no loop",
			     pattern->text);
			return remedy(err, "give their names, as in -f '%s'",
				      first_left_out(*pattern));
		}
		if (findings->doubt)
			return fail_with(
				err,
				request->is_built_for_it
					? "time its caller: --cargo compiles neither the standard library nor C"
					: "--cargo keeps it out of line; or mark it #[inline(never)] (in C, noinline), or put a scope in it and use -b",
				"\"%s\" was inlined everywhere in %s, and a count of its copies would be doubtful: %s",
				pattern->text, place, findings->doubt);
		if (findings->use.kind == USE_IMPORTED)
			return pattern_check(
				pattern, place,
				"-f 'import:*' --summary shows all that it calls; a static program imports nothing",
				err);
		if (findings->is_inlined)
			return fail_with(
				err,
				"mark it #[inline(never)] (in C, noinline), or put a scope in it and use -b",
				"\"%s\" was inlined everywhere in %s, so it has no calls",
				pattern->text, place);
		return pattern_check(
			pattern, place,
			"`rust_perf list --functions` shows all; one that was inlined needs debug information, a stripped file its debug file, and a file that is loaded or run later --lib PATH",
			err);
	}
	return 0;
}

static int add_pattern(struct function_request *request, const char *option, char *text,
		       struct function_use use, struct error *err)
{
	*VEC_ADD(request->pieces) = text;
	if (pattern_list_add(&request->patterns, option, text, err) != 0)
		return -1;
	VEC_ADD(request->findings)->use = use;
	return 0;
}

/* No name has a comma outside brackets, but for that of an operator. */
static size_t first_item_length(const char *list)
{
	int depth = 0;
	size_t length = 0;

	for (; list[length] && (list[length] != ',' || depth > 0 || strstr(list, "operator"));
	     length++)
		depth += !!strchr("<([{", list[length]) -
			 (strchr(">)]}", list[length]) && !(length && list[length - 1] == '-'));
	return length;
}

int function_request_add(struct function_request *request, const char *list, struct error *err)
{
	for (size_t length;; list += length + 1) {
		char *item CLEANUP(free) = copy_bytes(list, length = first_item_length(list));
		const char *text = text_trim(item);
		const char *import = text_after(text, IMPORT_PREFIX);

		if (add_pattern(request, "-f", copy_string(text),
				(struct function_use){.kind = import && *import != ':'
								      ? USE_IMPORTED
								      : USE_TIMED},
				err) != 0)
			return -1;
		if (!list[length] || !list[length + 1])
			return 0;
	}
}

bool names_function_point(const char *text)
{
	return text_after(text, FUNCTION_PROVIDER ":");
}

int function_request_add_point(struct function_request *request, const char *text,
			       enum site_role role, struct error *err)
{
	char *name = copy_string(text + strlen(FUNCTION_PROVIDER ":"));
	bool is_at_return = text_ends_with(name, ":return") && !text_ends_with(name, "::return");

	if (is_at_return)
		*strrchr(name, ':') = '\0';
	return add_pattern(request, role == ROLE_START ? "--start" : "--end", name,
			   (struct function_use){USE_AS_POINT, role, is_at_return}, err);
}

bool function_request_take_suffixes(struct function_request *request, struct messages *messages)
{
	bool has_changed = false;

	for (size_t i = 0; i < request->patterns.count; i++) {
		struct name_pattern *pattern = &request->patterns.items[i];
		const char *typed = pattern->text;
		const char *name = pattern_only_longer_name(pattern);
		struct pattern_findings *findings = &request->findings.items[i];

		findings->is_resting = !name || pattern->has_matched;
		if (name && pattern->has_matched && !findings->is_in_executable &&
		    !name_is_standard(name) && messages &&
		    !TAKE_LEAVING(findings->was_told_apart, true))
			warn_user(messages,
				  "%s is a function of a library; for the program's own, write %s",
				  typed, name);
		if (findings->is_resting)
			continue;
		has_changed = true;
		pattern_become(pattern, *VEC_ADD(request->pieces) = copy_string(name));
		if (messages)
			explain(messages, "%s is %s", typed, pattern->text);
	}
	return has_changed;
}
