#include "plan/functions.h"

#include <string.h>
#include <unistd.h>

#include "code/exits.h"
#include "elf/debug_info.h"
#include "elf/demangle.h"
#include "process/proc.h"

struct search {
	struct function_request *request;
	const struct elf_file *file;
	const char *path;
	bool is_executable;
	struct code_map map;
	struct site_list *list;
	/* The spans that have sites here. */
	struct name_table timed;
};

void function_request_free(struct function_request *request)
{
	pattern_list_free(&request->patterns);
	VEC_FREE(request->findings);
	name_table_free(&request->symbols);
}

int function_request_check(const struct function_request *request, const char *place,
			   struct error *err)
{
	for (size_t i = 0; i < request->patterns.count; i++) {
		const struct pattern_findings *findings = &request->findings.items[i];
		const struct name_pattern *pattern = &request->patterns.items[i];

		if (findings->is_timed)
			continue;
		if (findings->obstacle)
			return fail_with(err, "time its caller, or put a scope in it",
					 "cannot time \"%s\" safely: %s", pattern->text,
					 findings->obstacle);
		if (findings->is_inlined)
			return fail_with(
				err,
				"mark it #[inline(never)] (in C, noinline), or put a scope in it and use -b",
				"\"%s\" was inlined everywhere in %s, so it has no calls",
				pattern->text, place);
		return pattern_check(
			pattern, place,
			"`rust_perf list --functions` shows all; one that was inlined everywhere needs #[inline(never)] or a scope, and a stripped file its debug file",
			err);
	}
	return 0;
}

/* gcc's specialised copies are instances of the function, as those of a generic one are. */
static char *name_without_clone(const char *symbol)
{
	static const char *const marks[] = {".constprop.", ".isra.", ".lto_priv."};
	char *bare CLEANUP(free) = copy_string(symbol);

	for (size_t i = 0; i < COUNT_OF(marks) && !strstr(symbol, ".part."); i++) {
		char *mark = strstr(bare, marks[i]);

		if (mark && mark != bare)
			*mark = '\0';
	}

	char *name CLEANUP(free) = demangle(bare);

	return text_valid(name, strlen(name));
}

/* Instances that demangle alike are told apart by their hashes. */
static uint32_t label_of(struct function_request *request, struct symbol *symbol)
{
	enum { HASH_DIGITS = 16 };
	const char *hash = NULL;

	for (const char *at = symbol->raw;
	     text_after(symbol->raw, "_ZN") && (at = strstr(at, "17h")); at++)
		if (strspn(at + 3, "0123456789abcdef") == HASH_DIGITS)
			hash = at + 2;

	char *label CLEANUP(free) =
		format_string("%s%s%.17s", symbol_name(symbol), hash ? "::" : "", hash ? hash : "");

	return name_table_add(&request->symbols, label);
}

static const char *arguments_of(const struct search *search, const struct function_step *step)
{
	bool is_x86 = search->file->header.e_machine == EM_X86_64;

	if (step->is_entry)
		return is_x86 ? "-8@%rdi -8@%rsi -8@%rdx -8@%rcx -8@%r8 -8@%r9"
			      : "-8@x0 -8@x1 -8@x2 -8@x3 -8@x4 -8@x5 -8@x6 -8@x7";
	if (step->exit == EXIT_RETURN)
		return is_x86 ? "-8@%rax -8@%rdx" : "-8@x0 -8@x1";
	return "";
}

static void report_refusal(const struct search *search, struct symbol *symbol, const char *span,
			   const char *obstacle)
{
	char *id CLEANUP(free) = format_string(FUNCTION_PROVIDER ":%s", span);

	report_gap(search->request->finder.messages,
		   (struct gap_place){.path = search->path, .span = id}, "%s is not timed: %s",
		   symbol_name(symbol), obstacle);
}

static const char *add_function(struct search *search, struct symbol *symbol, const char *span)
{
	function_points points = {0};
	const char *obstacle =
		symbol->is_indirect
			? "it only picks one of several versions of itself at start-up; time that one by its own name"
			: find_function_points(&search->map, symbol, &points);
	uint64_t offset;

	VEC_FOR (point, points)
		if (!obstacle && !elf_file_offset(search->file, point->address, PF_X, &offset))
			obstacle = "it lies outside the file's code";
	for (size_t i = 0; !obstacle && i < points.count; i++) {
		struct site *site = VEC_ADD(search->list->sites);

		*site = (struct site){
			.provider = copy_string(FUNCTION_PROVIDER),
			.name = copy_string(span),
			.arguments = copy_string(arguments_of(search, &points.items[i].step)),
			.address = points.items[i].address,
			.step = points.items[i].step,
			.symbol = label_of(search->request, symbol),
		};
		elf_file_offset(search->file, site->address, PF_X, &site->file_offset);
	}
	VEC_FREE(points);
	if (!obstacle)
		name_table_add(&search->timed, span);
	else
		report_refusal(search, symbol, span, obstacle);
	return obstacle;
}

/* Returns whether a pattern matched. */
static bool try_symbol(struct search *search, struct symbol *symbol)
{
	struct function_request *request = search->request;
	char *name CLEANUP(free) = name_without_clone(symbol->raw);
	const char *obstacle = NULL;
	bool is_match = false;

	for (size_t i = 0; i < request->patterns.count && !is_cold_part(symbol->raw); i++) {
		struct pattern_findings *findings = &request->findings.items[i];
		struct name_pattern *pattern = &request->patterns.items[i];

		if ((findings->is_in_executable && !search->is_executable) ||
		    (!pattern_try(pattern, name) && strcmp(pattern->text, symbol->raw) != 0))
			continue;

		char *span CLEANUP(free) = plain_name(name);

		if (!is_match)
			obstacle = add_function(search, symbol, span);
		is_match = true;
		findings->is_in_executable |= search->is_executable;
		findings->is_timed |= !obstacle;
		findings->obstacle = obstacle;
	}
	return is_match;
}

static void note_inlined(void *context, const char *name)
{
	struct search *search = context;
	struct function_request *request = search->request;
	char *span CLEANUP(free) = plain_name(name);

	for (size_t i = 0; i < request->patterns.count; i++) {
		if (!pattern_accepts(&request->patterns.items[i], name))
			continue;
		if (!request->findings.items[i].is_inlined &&
		    name_table_find(&search->timed, span) != NO_NAME)
			warn_user(
				request->finder.messages,
				"%s was also inlined in places, and those calls are not seen; #[inline(never)] prevents that",
				span);
		request->findings.items[i].is_inlined |=
			!request->findings.items[i].is_timed ||
			name_table_find(&search->timed, span) != NO_NAME;
	}
}

static void find_function_sites(struct site_finder *finder, const struct elf_file *file,
				const char *path, pid_t pid, struct site_list *list)
{
	struct function_request *request = (struct function_request *)finder;
	struct search search = {.request = request,
				.file = file,
				.path = path,
				.is_executable = elf_is_executable(file),
				.list = list};
	int root_fd CLEANUP(close) = pid ? proc_open_root(pid) : -1;
	uint64_t taken = 0;

	code_map_read(&search.map, file, path, root_fd);
	/* Of several names for one address, the first that matches is used. */
	VEC_FOR (symbol, search.map.symbols)
		if (symbol->start != taken && try_symbol(&search, symbol))
			taken = symbol->start;
	if (request->finder.messages && (search.is_executable || list->sites.count > 0)) {
		struct debug_info info CLEANUP_IN_PLACE(debug_info_free);

		debug_info_open(&info, file, path, root_fd);
		debug_info_each_inlined(&info, note_inlined, &search);
	}
	code_map_free(&search.map);
	name_table_free(&search.timed);
	site_list_sort(list);
}

int function_request_add(struct function_request *request, const char *pattern, struct error *err)
{
	if (pattern_list_add(&request->patterns, "-f", pattern, err) != 0)
		return -1;
	request->finder.find = find_function_sites;
	(void)VEC_ADD(request->findings);
	return 0;
}
