#include "plan/functions.h"

#include <string.h>
#include <unistd.h>

#include "code/async_bodies.h"
#include "code/exits.h"
#include "elf/debug_info.h"
#include "elf/demangle.h"
#include "plan/function_names.h"
#include "process/proc.h"

struct search {
	struct function_request *request;
	const struct elf_file *file;
	const char *path;
	bool is_executable;
	symbol_table symbols;
	/* Opened at the first match. */
	struct code_map map;
	struct site_list *list;
	/* The spans that have sites here. */
	struct name_table timed;
	/* By the start of each function that was looked at: one of these. */
	struct int_map verdicts;
	/* The `async fn`s that were asked for by name, and by their bodies' starts those plus one.
	 */
	struct name_table async_functions;
	struct int_map async_bodies;
};

enum { WAS_REFUSED = 1, HAS_SITES, IS_TAIL_CALLEE };

void function_request_free(struct function_request *request)
{
	pattern_list_free(&request->patterns);
	VEC_FREE(request->findings);
	free(request->allocators);
	name_table_free(&request->symbols);
	VEC_FOR (refused, request->refused) {
		free(refused->path);
		free(refused->name);
	}
	VEC_FREE(request->refused);
}

int function_request_check(const struct function_request *request, const char *place,
			   struct error *err)
{
	for (size_t i = 0; i < request->patterns.count; i++) {
		const struct pattern_findings *findings = &request->findings.items[i];
		const struct name_pattern *pattern = &request->patterns.items[i];

		if (findings->has_lost_body)
			return fail_with(
				err,
				"put #[measure] on it and use -b, or time the function that awaits it",
				"\"%s\" is an async fn, whose body was inlined into what awaits it in %s",
				pattern->text, place);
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
			"`rust_perf list --functions` shows all; one that was inlined everywhere needs #[inline(never)] or a scope, a stripped file its debug file, and a file that is loaded or run later --lib PATH",
			err);
	}
	return 0;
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

	if (search->request->finder.is_only_listed)
		*VEC_ADD(search->request->refused) = (struct refused_function){
			copy_string(search->path), copy_string(span), symbol->start, obstacle};
	report_gap(search->request->finder.messages,
		   (struct gap_place){.path = search->path, .span = id}, "%s is not timed: %s",
		   symbol_name(symbol), obstacle);
}

static const char *add_sites(struct search *search, uint64_t start, const char *span,
			     uint32_t label)
{
	function_points points = {0};
	const char *obstacle = find_function_points(&search->map, start, &points);
	bool is_probeable = true;
	uint64_t offset;

	VEC_FOR (point, points) {
		if (!elf_file_offset(search->file, point->address, PF_X, &offset))
			obstacle = "it lies outside the file's code";
		is_probeable &= point->is_probeable;
	}
	if (!*span && !is_probeable)
		obstacle = "not every engine can watch it";
	for (size_t i = 0; !obstacle && i < points.count; i++) {
		struct site *site = VEC_ADD(search->list->sites);

		*site = (struct site){
			.provider = copy_string(FUNCTION_PROVIDER),
			.name = copy_string(span),
			.arguments = copy_string(arguments_of(search, &points.items[i].step)),
			.address = points.items[i].address,
			.step = points.items[i].step,
			.symbol = label,
			.is_poll = int_map_get(&search->async_bodies, start),
			.is_stepped = points.items[i].is_stepped,
			.is_unprobeable = !is_probeable,
			.function = start,
			.callee = points.items[i].callee,
		};
		elf_file_offset(search->file, site->address, PF_X, &site->file_offset);
	}
	VEC_FREE(points);
	*int_map_place(&search->verdicts, start) = obstacle ? WAS_REFUSED : HAS_SITES;
	return obstacle;
}

static struct code_map *map_of(struct search *search)
{
	if (!search->map.file)
		code_map_open(&search->map, search->file, &search->symbols);
	return &search->map;
}

/* An indirect function has all the versions among which it picks at start-up as its instances. */
static const char *add_function(struct search *search, struct symbol *symbol, const char *span)
{
	char *instance CLEANUP(free) = instance_name(symbol);
	uint32_t label = name_table_add(&search->request->symbols, instance);
	const char *obstacle =
		"it only picks one of several versions of itself at start-up; time that one by its own name";
	address_list starts = {0};
	bool is_timed = false;

	map_of(search);
	if (symbol->is_indirect)
		find_indirect_versions(&search->map, symbol->start, &starts);
	else
		*VEC_ADD(starts) = symbol->start;
	if (starts.count == 0)
		report_refusal(search, symbol, span, obstacle);
	VEC_FOR (start, starts) {
		obstacle = int_map_get(&search->verdicts, *start) == HAS_SITES
				   ? NULL
				   : add_sites(search, *start, span, label);
		is_timed |= !obstacle;
		if (obstacle)
			report_refusal(search, symbol, span, obstacle);
	}
	VEC_FREE(starts);
	if (is_timed)
		name_table_add(&search->timed, span);
	return is_timed ? NULL : obstacle;
}

static bool is_searched(const struct search *search, size_t pattern)
{
	return search->is_executable || !search->request->findings.items[pattern].is_in_executable;
}

static void prefer_literal_names(const struct search *search)
{
	VEC_FOR (pattern, search->request->patterns) {
		/* No function has such a name. */
		if (pattern->kind == PATTERN_NAME || *pattern->text == '^' ||
		    *pattern->text == '*' || text_ends_with(pattern->text, "::*"))
			continue;
		VEC_FOR (symbol, search->symbols) {
			char *name CLEANUP(free) = function_name(symbol->raw);
			char *plain CLEANUP(free) = plain_name(name);

			pattern->is_literal |= strcmp(pattern->text, name) == 0 ||
					       strcmp(pattern->text, plain) == 0 ||
					       is_spelt_as(symbol, pattern->text);
		}
	}
}

static bool is_asked_for_by_name(const struct search *search, const char *name)
{
	VEC_FOR (pattern, search->request->patterns)
		if ((pattern->kind == PATTERN_NAME || pattern->is_literal) &&
		    pattern_accepts(pattern, name))
			return true;
	return false;
}

/* A function that works, and also has an `async` block, is timed as any other. */
static bool does_work(struct search *search, const char *plain)
{
	const char *own_name = (strrchr(plain, ':') ?: plain - 1) + 1;

	VEC_FOR (symbol, search->symbols) {
		char *name CLEANUP(free) =
			strstr(symbol->raw, own_name) ? plain_name(symbol_name(symbol)) : NULL;

		if (name && strcmp(name, plain) == 0 &&
		    !may_only_make_future(map_of(search), symbol))
			return true;
	}
	return false;
}

static void find_async_bodies(struct search *search)
{
	bool has_names = false;

	VEC_FOR (pattern, search->request->patterns)
		has_names |= pattern->kind == PATTERN_NAME || pattern->is_literal;
	for (size_t i = 0; has_names && i < search->symbols.count; i++) {
		struct symbol *symbol = &search->symbols.items[i];
		char *name CLEANUP(free) = function_name(symbol->raw);
		char *owner CLEANUP(free) = closure_owner(name);
		char *plain CLEANUP(free) = owner ? plain_name(owner) : NULL;

		if (!owner || !is_asked_for_by_name(search, owner) ||
		    !is_async_body(map_of(search), symbol) || does_work(search, plain))
			continue;
		if (search->request->finder.messages &&
		    name_table_find(&search->async_functions, plain) == NO_NAME)
			warn_user(
				search->request->finder.messages,
				"%s is an async fn, so its polls are timed: each counts as a call, and the waits between them are left out; #[measure] gives its whole time",
				plain);
		*int_map_place(&search->async_bodies, symbol->start) =
			name_table_add(&search->async_functions, plain) + 1;
	}
}

/* A new string; NULL if it is never timed. The body of an `async fn` takes that one's place. */
static char *name_to_match(const struct search *search, const struct symbol *symbol)
{
	if (is_cold_part(symbol->raw) || is_boilerplate(symbol))
		return NULL;

	char *name CLEANUP(free) = function_name(symbol->raw);
	char *plain CLEANUP(free) = search->async_bodies.count ? plain_name(name) : NULL;

	if (int_map_get(&search->async_bodies, symbol->start))
		return closure_owner(name);
	return plain && name_table_find(&search->async_functions, plain) != NO_NAME ? NULL
										    : TAKE(name);
}

/* A new string: the span's name if the pattern matches, or NULL. */
static char *match(struct name_pattern *pattern, struct symbol *symbol, const char *name)
{
	if (pattern_try(pattern, name))
		return plain_name(name);
	if (!is_spelt_as(symbol, pattern->text))
		return NULL;
	pattern->has_matched = true;
	/* An overload or a version that is asked for alone has a span of its own. */
	return strpbrk(pattern->text, "(@") ? text_valid(pattern->text, strlen(pattern->text))
					    : plain_name(name);
}

static void warn_of_twins(const struct search *search, struct symbol *first, struct symbol *end,
			  const char *span, const struct symbol *chosen)
{
	char *own_name CLEANUP(free) = function_name(chosen->raw);
	char *own CLEANUP(free) = plain_name(own_name);

	for (struct symbol *symbol = first; search->request->finder.messages && symbol < end;
	     symbol++) {
		char *name CLEANUP(free) = function_name(symbol->raw);
		char *plain CLEANUP(free) = plain_name(name);

		if (is_alias(plain, own))
			continue;
		warn_user(
			search->request->finder.messages,
			"%s shares its code with %s%s, whose calls are counted as its own; the compiler or linker folded them (--icf=none and -Zmerge-functions=disabled prevent that)",
			span, plain, end - first > 2 ? " and others" : "");
		return;
	}
}

/* Of several names for one address, the first that matches is used. */
static void try_symbols(struct search *search, struct symbol *first, struct symbol *end)
{
	struct function_request *request = search->request;
	const char *obstacle = NULL;
	bool is_added = false;

	for (struct symbol *symbol = first; symbol < end; symbol++) {
		char *name CLEANUP(free) = name_to_match(search, symbol);

		for (size_t i = 0; name && i < request->patterns.count; i++) {
			struct pattern_findings *findings = &request->findings.items[i];
			char *span CLEANUP(free) =
				is_searched(search, i)
					? match(&request->patterns.items[i], symbol, name)
					: NULL;

			if (!span)
				continue;
			if (!TAKE_LEAVING(is_added, true) &&
			    !(obstacle = add_function(search, symbol, span)) && end - first > 1 &&
			    !symbol->is_indirect)
				warn_of_twins(search, first, end, span, symbol);
			findings->is_in_executable |= search->is_executable;
			findings->is_timed |= !obstacle;
			findings->obstacle = obstacle;
		}
	}
}

/* Gives sites to the functions that are reached by tail calls, and to those that they reach. */
static void watch_tail_callees(struct search *search)
{
	for (size_t i = 0; i < search->list->sites.count; i++) {
		uint64_t callee = search->list->sites.items[i].callee;

		if (!callee)
			continue;
		if (!int_map_get(&search->verdicts, callee))
			add_sites(search, callee, TAIL_CALLEE, 0);
		if (int_map_get(&search->verdicts, callee) != WAS_REFUSED)
			*int_map_place(&search->verdicts, callee) = IS_TAIL_CALLEE;
		else
			search->list->sites.items[i].step.exit = EXIT_UNKNOWN_CALLEE;
	}
	VEC_FOR (site, search->list->sites)
		site->step.is_tail_callee =
			int_map_get(&search->verdicts, site->function) == IS_TAIL_CALLEE;
}

static void warn_of_parts(const struct search *search)
{
	VEC_FOR (symbol, search->symbols) {
		char *whole CLEANUP(free) =
			is_cold_part(symbol->raw) ? NULL : function_of_part(symbol->raw);
		char *span CLEANUP(free) = whole ? plain_name(whole) : NULL;

		if (!span || name_table_find(&search->timed, span) == NO_NAME)
			continue;

		char *part CLEANUP(free) = function_name(symbol->raw);

		if (name_table_find(&search->timed, part) == NO_NAME)
			warn_user(
				search->request->finder.messages,
				"gcc split %s off %s, and calls that go straight there are not seen; time it too, or build with -fno-partial-inlining",
				part, span);
	}
}

static void note_inlined(void *context, const char *name, bool is_async_body)
{
	struct search *search = context;
	struct function_request *request = search->request;
	char *span CLEANUP(free) = plain_name(name);
	bool has_body = name_table_find(&search->async_functions, span) != NO_NAME;

	for (size_t i = 0; i < request->patterns.count; i++) {
		const struct name_pattern *pattern = &request->patterns.items[i];

		if (!pattern_accepts(pattern, name) || (has_body && !is_async_body))
			continue;
		if (is_async_body && !has_body) {
			request->findings.items[i].has_lost_body |= pattern->kind == PATTERN_NAME;
			continue;
		}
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

/* With no debug information, only the function that drops its future is left of such a body. */
static void find_lost_bodies(struct search *search)
{
	VEC_FOR (symbol, search->symbols) {
		const char *type =
			strstr(symbol->raw, "drop_in_place") && strstr(symbol->raw, "closure")
				? text_after(symbol_name(symbol), "core::ptr::drop_in_place<")
				: NULL;
		char *bare CLEANUP(free) =
			type && *type ? copy_bytes(type, strlen(type) - 1) : NULL;
		char *owner CLEANUP(free) = bare ? closure_owner(bare) : NULL;
		char *plain CLEANUP(free) = owner ? plain_name(owner) : NULL;

		if (!owner || !is_asked_for_by_name(search, owner) ||
		    name_table_find(&search->async_functions, plain) != NO_NAME ||
		    does_work(search, plain))
			continue;
		warn_user(
			search->request->finder.messages,
			"%s seems to be an async fn whose body was inlined into what awaits it, so at most the making of its future is timed; put #[measure] on it and use -b",
			plain);
	}
}

static void warn_of_inlined(struct search *search, int root_fd)
{
	struct debug_info info CLEANUP_IN_PLACE(debug_info_free);

	debug_info_open(&info, search->file, search->path, root_fd);

	const char *obstacle = debug_info_each_inlined(&info, note_inlined, search);

	if (!info.dwarf)
		find_lost_bodies(search);
	if (obstacle && search->list->sites.count > 0)
		warn_user(
			search->request->finder.messages,
			"calls that were inlined may be missed with no warning: the debug information of %s cannot be used, as %s",
			search->path, obstacle);
}

static bool wants_file(const struct search *search)
{
	for (size_t i = 0; i < search->request->patterns.count; i++)
		if (is_searched(search, i))
			return true;
	return false;
}

static void search_for_allocators(struct search *search)
{
	GElf_Shdr header;
	bool has_sites = search->list->sites.count > 0 ||
			 elf_next_section_named(search->file, NULL, ".note.stapsdt", &header);

	add_allocator_sites(&(struct allocator_search){search->request->allocators,
						       search->request->finder.messages,
						       search->file, search->path, &search->symbols,
						       &search->map,
						       search->is_executable && has_sites},
			    search->list);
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
	bool wants_any = wants_file(&search);

	if (!wants_any && !request->allocators)
		return;

	int root_fd CLEANUP(close) = pid ? proc_open_root(pid) : -1;

	symbol_table_read(&search.symbols, file, path, root_fd);
	prefer_literal_names(&search);
	if (wants_any && elf_is_by_rustc(file))
		find_async_bodies(&search);
	for (size_t first = 0, end = 0; first < search.symbols.count && wants_any; first = end) {
		while (end < search.symbols.count &&
		       search.symbols.items[end].start == search.symbols.items[first].start)
			end++;
		try_symbols(&search, search.symbols.items + first, search.symbols.items + end);
	}
	if (!finder->is_only_listed)
		watch_tail_callees(&search);
	if (finder->messages && wants_any && (search.is_executable || list->sites.count > 0)) {
		warn_of_parts(&search);
		warn_of_inlined(&search, root_fd);
	}
	if (request->allocators)
		search_for_allocators(&search);
	code_map_free(&search.map);
	symbol_table_free(&search.symbols);
	name_table_free(&search.timed);
	int_map_free(&search.verdicts);
	name_table_free(&search.async_functions);
	int_map_free(&search.async_bodies);
	site_list_sort(list);
}

int function_request_add(struct function_request *request, const char *pattern, struct error *err)
{
	if (pattern_list_add(&request->patterns, "-f", pattern, err) != 0)
		return -1;
	request->finder.find = find_function_sites;
	request->finder.has_patterns = true;
	(void)VEC_ADD(request->findings);
	return 0;
}

void function_request_add_allocators(struct function_request *request)
{
	request->finder.find = find_function_sites;
	request->allocators = request->allocators ?: NEW(struct allocator_findings);
}
