#include "plan/functions.h"

#include <string.h>
#include <unistd.h>

#include "code/async_bodies.h"
#include "code/exits.h"
#include "elf/demangle.h"
#include "plan/function_names.h"
#include "plan/function_search.h"
#include "plan/unseen_calls.h"
#include "process/proc.h"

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

struct code_map *map_of(struct search *search)
{
	if (!search->map.file)
		code_map_open(&search->map, search->file, &search->symbols);
	return &search->map;
}

/* glibc binds these to the kernel's code, and keeps its own versions for kernels that have none. */
static bool is_in_vdso(const char *name)
{
	name += strspn(name, "_");
	return strcmp(name, "gettimeofday") == 0 || strcmp(name, "time") == 0;
}

/* With cgo, the rest of the file is C. */
static struct code_part find_go_code(const struct elf_file *file)
{
	struct code_part part = {0};

	if (elf_has_go_code(file) && !(elf_unique_symbol(file, "runtime.text", &part.start) &&
				       elf_unique_symbol(file, "runtime.etext", &part.end)))
		return (struct code_part){0, UINT64_MAX};
	return part;
}

/* An indirect function has all the versions among which it picks at start-up as its instances. */
static const char *add_function(struct search *search, struct symbol *symbol, const char *span)
{
	char *instance CLEANUP(free) =
		instance_name(symbol, *legacy_hash(symbol->raw)
					      ? symbol_name(symbol)
					      : namesakes_of_symbol(&search->namesakes, symbol));
	uint32_t label = name_table_add(&search->request->symbols, instance);
	const char *obstacle = NULL;
	address_list starts = {0};
	bool is_timed = false;

	map_of(search);
	if (part_holds(search->go_code, symbol->start))
		obstacle =
			"it is Go code, whose stacks move, and whose calls go from thread to thread";
	else if (symbol->is_indirect && is_in_vdso(symbol->raw))
		obstacle =
			"its calls go straight to the kernel's vDSO, which cannot be patched or probed";
	else if (symbol->is_indirect)
		obstacle = find_indirect_versions(&search->map, symbol->start, &starts);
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
	if (is_timed) {
		char *function CLEANUP(free) = namesakes_of_instances(&search->namesakes, symbol);

		*int_map_place(&search->timed, name_hash(function)) =
			name_table_add(&search->spans, span) + 1;
		namesakes_seek(&search->namesakes, symbol);
		*int_map_place(&search->timed_stems, name_stem(symbol_name(symbol))) = true;
	}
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
			const char *name = symbol_name(symbol);
			char *plain CLEANUP(free) = plain_name(name);
			char *brief CLEANUP(free) = short_name(name);

			pattern->is_literal |= strcmp(pattern->text, name) == 0 ||
					       strcmp(pattern->text, plain) == 0 ||
					       strcmp(pattern->text, brief) == 0 ||
					       is_spelt_as(symbol, pattern->text);
		}
	}
}

bool is_asked_for_by_name(const struct search *search, const char *name)
{
	VEC_FOR (pattern, search->request->patterns)
		if ((pattern->kind == PATTERN_NAME || pattern->is_literal) &&
		    pattern_accepts(pattern, name))
			return true;
	return false;
}

bool does_work(struct search *search, const char *plain)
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
		char *owner CLEANUP(free) = closure_owner(symbol_name(symbol));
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
static char *name_to_match(const struct search *search, struct symbol *symbol)
{
	if (is_cold_part(symbol->raw) || is_boilerplate(symbol))
		return NULL;

	const char *name = symbol_name(symbol);
	char *plain CLEANUP(free) = search->async_bodies.count ? plain_name(name) : NULL;

	if (int_map_get(&search->async_bodies, symbol->start))
		return closure_owner(name);
	return plain && name_table_find(&search->async_functions, plain) != NO_NAME
		       ? NULL
		       : copy_string(name);
}

/* A new string. A method that is asked for without its trait keeps that name, if it is enough. */
static char *span_of(struct search *search, const struct name_pattern *pattern,
		     struct symbol *symbol, const char *name)
{
	char *plain CLEANUP(free) = pattern->kind == PATTERN_NAME ? plain_name(name) : NULL;

	if (plain && strcmp(plain, pattern->text) == 0 && mangling_of(symbol->raw) != NOT_MANGLED &&
	    !namesakes_share_plain_name(&search->namesakes, symbol))
		return TAKE(plain);
	return int_map_get(&search->async_bodies, symbol->start)
		       ? short_name(name)
		       : namesakes_of_instances(&search->namesakes, symbol);
}

/* Whether the text is its name with a place, as in "compare@sort.c". */
static bool is_placed_as(struct search *search, struct symbol *symbol, const char *text)
{
	const char *place = strchr(text, '@');
	char *unplaced CLEANUP(free) = place ? copy_bytes(text, (size_t)(place - text)) : NULL;
	char *span CLEANUP(free) = place && name_stem(symbol_name(symbol)) == name_stem(unplaced)
					   ? namesakes_of_instances(&search->namesakes, symbol)
					   : NULL;

	return span && (strcmp(span, text) == 0 ||
			strcmp(namesakes_of_symbol(&search->namesakes, symbol), text) == 0);
}

/* A new string: the span's name if the pattern matches, or NULL. */
static char *match(struct search *search, struct name_pattern *pattern, struct symbol *symbol,
		   const char *name)
{
	if (pattern_try(pattern, name))
		return span_of(search, pattern, symbol, name);
	if (!is_spelt_as(symbol, pattern->text) && !is_placed_as(search, symbol, pattern->text))
		return NULL;
	pattern->has_matched = true;
	/* An overload or a version that is asked for alone has a span of its own. */
	return strpbrk(pattern->text, "(@") ? text_valid(pattern->text, strlen(pattern->text))
					    : span_of(search, pattern, symbol, name);
}

static void warn_of_twins(const struct search *search, struct symbol *first, struct symbol *end,
			  const char *span, struct symbol *chosen)
{
	char *own CLEANUP(free) = plain_name(symbol_name(chosen));

	for (struct symbol *symbol = first; search->request->finder.messages && symbol < end;
	     symbol++) {
		char *plain CLEANUP(free) = plain_name(symbol_name(symbol));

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
					? match(search, &request->patterns.items[i], symbol, name)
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
						       &search->map, has_sites},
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
	search.namesakes = (struct namesakes){file, path, root_fd, .symbols = &search.symbols};
	search.go_code = find_go_code(file);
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
		warn_of_unseen_calls(&search);
	}
	if (request->allocators)
		search_for_allocators(&search);
	code_map_free(&search.map);
	namesakes_free(&search.namesakes);
	symbol_table_free(&search.symbols);
	name_table_free(&search.spans);
	int_map_free(&search.timed);
	int_map_free(&search.timed_stems);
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
